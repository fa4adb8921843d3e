"""What a paste leaves out, or says without meaning it, makes no difference and no ratio."""

import json

import pytest

from matrix.errors import MatrixError
from matrix.share.pasted.parse import parse_pasted
from matrix.share.pasted.reader import LatencyStatistic
from matrix.share.single_samples import compare_single_samples

LATENCY = "Latency: min = 1 ms, max = 3 ms, mean = 2 ms, median = 2 ms\n"
PERF_TEST = "Average inference time cost: 5 ms\n"
BENCHMARK_APP = "Count: 10 iterations\nDuration: 50 ms\nLatency: 5 ms\nThroughput: 200 FPS\n"


def diff(first, second):
    return compare_single_samples(("a", "b"), (parse_pasted(first, "a"), parse_pasted(second, "b")))


def changed(first, second):
    return {item.key for item in diff(first, second).comparisons[0].differences}


@pytest.mark.parametrize("title", ["total_ms,calls", "time_ms,count", "Total Time (ms),Instances"])
def test_twice_the_calls_are_not_twice_as_slow(title):
    table = f"name,{title}\nconv,{{}},{{n}}\nrelu,{{}},{{n}}\n".format
    summary = diff(table(100, 20, n=10), table(200, 40, n=20))
    assert summary.comparisons[0].ratio is None and "call counts differ" in summary.warnings[0]
    assert diff(table(100, 20, n=10), table(200, 40, n=10)).comparisons[0].ratio == 2


@pytest.mark.parametrize("sure", ["8,000,000", "8,000,000.0"])
def test_one_sure_number_tells_that_commas_are_thousands(sure):
    text = f'Name,Total Time (ns)\ngemm,"{sure}"\nrelu,"250,000"\n'
    assert parse_pasted(text, "a").ms == {"gemm": 8, "relu": 0.25}


def test_means_are_added_up_only_if_every_row_ran_as_often():
    table = "name,calls,avg_ms{}\ngemm,10,1{}\nrelu,{},0.5{}\n".format
    assert parse_pasted(table(",total_ms", ",10", 10, ",5"), "a").total_ms == 1.5
    assert parse_pasted(table(",total_ms", ",10", 200, ",100"), "a").total_ms == 110
    means = parse_pasted(table("", "", 200, ""), "a")
    assert (means.ms, means.total_ms) == ({"gemm": 1, "relu": 0.5}, None)
    assert means.notes == ["a: some rows ran more often, so the rows are not summed."]


@pytest.mark.parametrize(
    "loaded", ["Load engine: m.plan", "&&&& PASSED TensorRT.trtexec # trtexec --loadEngine=m.plan"]
)
def test_the_precision_of_a_loaded_engine_is_not_known(loaded):
    built = f"Precision: FP32+FP16\nLoad engine: \n{LATENCY}"
    assert changed(built, f"Precision: FP32\n{loaded}\n{LATENCY}") == set()
    assert changed(built, f"Precision: FP32\n{LATENCY}") == {"trtexec.Precision"}


def test_trtexecs_batch_sizes_must_agree():
    assert diff(f"Batch: 1\n{LATENCY}", f"Batch: 8\n{LATENCY}").comparisons[0].ratio is None


@pytest.mark.parametrize(
    ("setting", "summary"),
    [("Selected Device: NVIDIA L4", LATENCY), ("Execution Devices:['CPU']", BENCHMARK_APP)],
)
def test_a_setting_that_was_not_pasted_is_no_difference(setting, summary):
    assert parse_pasted(f"{setting}\n{summary}", "a").facts
    assert changed(f"{setting}\n{summary}", summary) == set()


@pytest.mark.parametrize(
    ("command", "summary"),
    [
        ("$ ./onnxruntime_perf_test -r 9 models/{}", PERF_TEST),
        ('C:\\ort>onnxruntime_perf_test.exe "D:\\models\\{}" out.txt', PERF_TEST),
        ("$ benchmark_app -m {} -hint latency", BENCHMARK_APP),
        ("&&&& PASSED TensorRT.trtexec # trtexec --saveEngine=e.plan --onnx=/m/{}", LATENCY),
    ],
)
def test_commands_that_name_different_models_get_a_warning(command, summary):
    text = f"{command}\n{summary}".format
    assert diff(text("gate.onnx"), text("door.onnx")).warnings == [
        "The models may differ: gate.onnx against door.onnx."
    ]
    assert diff(text("gate.onnx"), text("gate.ort")).warnings == []
    assert diff(text("gate.onnx"), summary).warnings == []


def test_the_labels_of_early_releases_of_perf_test():
    text = "Total time cost:2.5\nTotal iterations:100\nAverage time cost:25 ms\n"
    pasted = parse_pasted(f"{text}Min Latency is 0.02sec\nP50 Latency is 0.024sec", "a")
    assert (pasted.figures, pasted.notes) == (
        {LatencyStatistic.MEAN: 25, LatencyStatistic.MEDIAN: 24},
        [],
    )


def test_a_list_that_went_through_grep(samples):
    cpu, gpu = "numpy        2.0.0\nonnxruntime  1.20.1\n", "numpy  2.0.0\nonnxruntime-gpu 1.20.1\n"
    assert changed(cpu, gpu) == {"packages.onnxruntime", "packages.onnxruntime-gpu"}
    pip, conda = ((samples / f"tools/{tool}_list.txt").read_text() for tool in ("pip", "conda"))
    assert changed(pip, cpu) == {"packages.numpy"}
    assert changed(conda, "python  3.12.1  h955ad1f_0") == {"packages.conda:python"}
    assert parse_pasted("conv1  1.25\nconv2  2.5", "a").kinds == ["layer list"]


def test_an_export_without_builds_differs_only_in_versions(samples):
    export = "dependencies:\n  - libblas=3.9.0\n  - python=3.12.1\n"
    assert changed((samples / "tools/conda_list.txt").read_text(), export) == {"packages.python"}


@pytest.mark.parametrize("text", ["Python 3.11.9\nCUDA 12.4.1", json.dumps({"lscpu": [{"field": "Layer:", "data": "2"}, {"field": "L2:", "data": "4"}]}, indent=2)])  # fmt: skip
def test_other_text_is_neither_packages_nor_layers(text):
    with pytest.raises(MatrixError, match="text of a known kind"):
        parse_pasted(text, "a")
