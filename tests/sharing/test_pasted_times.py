"""What two pasted timings give: their releases' spellings, and pairs that are not alike."""

import re

import pytest

from matrix.errors import MatrixError
from matrix.share.pasted.parse import parse_pasted
from matrix.share.pasted.reader import LatencyStatistic
from matrix.share.single_samples import compare_single_samples


@pytest.fixture
def sample(samples):
    return lambda name: (samples / "tools" / name).read_text("utf-8")


def against(first, second):
    return compare_single_samples(("a", "b"), (parse_pasted(first, "a"), parse_pasted(second, "b")))


def perf_test(ms):
    return f"Total inference requests: 50\nAverage inference time cost: {ms} ms\nRuns:50\nP50 Latency: 0.001 s\n"


def summary(ms):
    return f"Count: {6000 // ms} iterations\nDuration: 6000 ms\nLatency: {ms} ms\nThroughput: {1000 / ms} FPS\n"


def printed(us, kernel="jit_avx2"):
    return (
        f"stem  EXECUTED layerType: Convolution realTime: {us} cpu: 7 execType: {kernel}\n"
        "act   NOT_RUN  layerType: Relu        realTime: 0 cpu: 0 execType: undef\n"
        "head  EXECUTED layerType: Convolution realTime: 100 cpu: 7 execType: jit_avx2\n"
        f"Total time: {us + 100} microseconds\n"
    )


def counters(ms):
    return (
        "layerName;execStatus;layerType;execType;realTime (ms);cpuTime (ms)\n"
        f"stem;EXECUTED;Convolution;jit;{ms};7\nhead;EXECUTED;Convolution;jit;0.1;7\nTotal;;;;{ms + 0.1};14\n"
    )


def profile(ms):
    share = 100 * ms / (ms + 0.1)
    rows = ["Time(ms) Avg.(ms) Median(ms) Time(%) Layer", f"{100 * ms:.2f} {ms:.4f} 0.0700 {share:.1f} stem + act", f"10.00 0.1000 0.0700 {100 - share:.1f} head"]  # fmt: skip
    return "".join(f"[03/04/2025-10:00:00] [I] {row}\n" for row in rows)


def torch_table(ms, calls=10):
    return (
        "Name  Self CPU %  Self CPU  CPU total  # of Calls\n"
        f"aten::conv2d  {100 * ms / (ms + 1):.2f}%  {ms:.3f}ms  77.000ms  {calls}\n"
        f"aten::relu  {100 / (ms + 1):.2f}%  1.000ms  1.000ms  {calls}\n"
    )


@pytest.mark.parametrize(
    ("first", "second", "measure", "times", "layer"),
    [
        (perf_test(10), perf_test(20), "mean latency", (10, 20), None),
        (summary(10), summary(20), "median latency", (10, 20), None),
        (printed(400), printed(900), "total", (0.5, 1), "stem"),
        (counters(0.4), counters(0.9), "total", (0.5, 1), "stem"),
        (profile(0.4), profile(0.9), "total", (0.5, 1), "stem + act"),
        (torch_table(4), torch_table(9), "Self CPU total", (5, 10), "aten::conv2d"),
        ("layer,type,time_ms\nc1,Conv,3.5\nnorm1,LRN,3.5", "time_ms,type,layer,Remarks\n3.5,Conv,c1,ok\n10.5,LRN,norm1,ok", "total", (7, 14), "norm1"),
    ],
    ids=["perf_test", "summary", "pc", "counters", "trtexec", "torch", "csv"],
)  # fmt: skip
def test_twice_the_time_and_where(first, second, measure, times, layer):
    summary = against(first, second)
    (found,) = summary.comparisons
    assert (found.measure, found.verdict, summary.warnings) == (measure, None, [])
    assert (found.baseline_ms, found.candidate_ms, found.ratio) == pytest.approx((*times, 2))
    assert [(i.name, round(i.share, 6)) for i in found.layers[:1]] == [(layer, 1)] * bool(layer)


def test_the_command_names_both_times(matrix, tmp_path):
    for name, ms in (("a", 10), ("b", 20)):
        (tmp_path / name).write_text(perf_test(ms))
    found = matrix.json("diff", tmp_path / "a", tmp_path / "b", "--check", code=4)
    assert [item["value"] for item in found["measurements"]] == [10, 20]


def test_a_changed_kernel_is_a_difference_and_its_spelling_is_not():
    (change,) = against(printed(400), printed(900, "ref_any")).comparisons[0].differences
    assert (change.key, change.baseline, change.candidate) == (
        "kernel of stem",
        "jit_avx2",
        "ref_any",
    )
    assert not against(printed(4, "jit_FP32"), printed(4, "jit_f32")).comparisons[0].differences


@pytest.mark.parametrize(
    "text",
    [
        "stem EXECUTED layerType: Convolution realTime: 1500 cpu: 7 execType: jit\nTotal time: 1500 microseconds",
        "stem Status.EXECUTEDlayerType: Convolution realTime: 0:00:00.001500 cpu: 0:00:00 execType: jit\nTotal time: 0:00:00.001500 microseconds",
        "stem Status.EXECUTEDlayerType: Convolution realTime: 0:00:00.001500cpu: 0:00:00.000007 execType: jit\nTotal time: 0:00:00.001500 microseconds",
        "stem Status.EXECUTEDlayerType: Convolution realTime: 1.5 cpu: 0.007 execType: jit\nTotal time: 1.5 seconds",
        "stem EXECUTED layerType: Convolution execType: jit realTime (ms): 1.500 cpuTime (ms): 0.007 proportion: 100.00%\nTotal time: 1.500 milliseconds",
        'layerName,execStatus,layerType,execType,realTime (ms),cpuTime (ms),"proportion (%)\n"\nstem,Status.EXECUTED,Convolution,jit,1.500,0.007,100.00%\n\nTotal time: 1.50 milliseconds',
    ],
    ids=["2021", "2022.1", "2022.1 joined", "2022.3", "2023", "sorted"],
)
def test_releases_of_benchmark_app_differ_in_their_units(text):
    pasted = parse_pasted(text, "a")
    assert (pasted.ms, pasted.total_ms) == (pytest.approx({"stem": 1.5}), pytest.approx(1.5))
    assert (pasted.operators, pasted.kernels) == ({"stem": "Convolution"}, {"stem": "jit"})


def test_one_release_writes_microseconds_under_a_title_in_ms():
    text = 'LayerName,ExecStatus,LayerType,ExecType,RealTime (ms),CPUTime (ms),"Proportion(%) \n"\nstem,Status.EXECUTED,Convolution,jit,1500,7,100.00%\n'
    assert parse_pasted(text, "a").ms == {"stem": 1.5}


def test_requests_are_averaged_without_those_that_never_ran():
    idle = re.sub(r"\d{3}", "0", printed(400))
    pasted = parse_pasted(
        printed(400) + printed(600) + idle + printed(900)[:80].rpartition("\n")[0], "a"
    )
    assert (pasted.ms["stem"], pasted.total_ms) == pytest.approx((0.5, 0.6))


def test_a_profile_padded_to_a_very_long_name(sample):
    padded = sample("trtexec_profile_8.txt").replace("[I] ", "[I] " + " " * 3000)
    pasted = parse_pasted(padded.replace("head...", "node + " * 400), "a")
    assert (len(pasted.ms), pasted.total_ms, pasted.complete) == (3, 0.5, True)


def test_an_old_profile_keeps_its_small_layers():
    text = (
        "=== Profile (2000 iterations ) ===\nLayer   Time (ms)   Avg. Time (ms)   Time %\n"
        "stem  8.00  0.00  20.0\nhead  32.00  0.02  80.0\nTotal  40.00  0.02  100.0\n"
    )
    assert parse_pasted(text, "a").ms == {"stem": 0.004, "head": 0.016}


def test_cut_names_line_up_with_whole_ones(sample):
    summary = against(sample("benchmark_app_pc.txt"), sample("benchmark_app_counters.csv"))
    layers = summary.comparisons[0].layers
    assert len(layers) == 4 and all(i.baseline_ms == i.candidate_ms for i in layers)


def test_several_requests_at_once_are_compared_by_throughput(sample):
    old = sample("benchmark_app_report.csv")
    new = old.replace("requests;4", "requests;8").replace("9.95", "19.9")
    (found,) = against(old, new).comparisons
    assert (found.measure, found.ratio) == (LatencyStatistic.THROUGHPUT, 1)


MEDIAN_ONLY = "P50 Latency: 0.02 s\nP90 Latency: 0.03 s"


@pytest.mark.parametrize(
    ("first", "second", "named"),
    [
        ("Average inference time cost: 10 ms", MEDIAN_ONLY, "mean latency.*median latency"),
        (summary(10).rpartition("Thr")[0], "Count: 9 iterations\nThroughput: 50 FPS", "median latency.*throughput"),
        (torch_table(4), profile(0.4), "sums over calls.*layer times"),
    ],
    ids=["statistic", "throughput", "sums"],
)  # fmt: skip
def test_different_figures_are_never_compared(first, second, named):
    with pytest.raises(MatrixError, match=f"{named}.*nothing to compare"):
        against(first, second)
    summary = against(f"{first}\nnumpy==1.26.4", f"{second}\nnumpy==2.0.0")
    assert (summary.comparisons[0].ratio, summary.measurements) == (None, [])
    assert re.search(named, summary.warnings[0])


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (perf_test(10), summary(20), "by onnxruntime_perf_test and b by benchmark_app"),
        (printed(400), profile(0.9), "by benchmark_app and b by trtexec"),
        (summary(10), summary(20).replace("300 it", "1200 it"), r"at once \(one against several"),
        ("Model batch size: 1\n" + summary(10), "Model batch size: 8\n" + summary(20), "batch size"),
        (torch_table(4), torch_table(9, calls=20), "call counts"),
        ("layer,mean_ms\nx,1\ny,2", "layer,median_ms\nx,2\ny,2", "mean times and b has median"),
        ("layer,time_ms\nx,1\ny,2", "layer,total_ms\nx,20\ny,20", "plain times and b has sum"),
        ("layer,cpu_ms\nx,1\ny,2", "layer,gpu_ms\nx,2\ny,2", "CPU times and b has GPU"),
        ("conv1: 1 ms\nconv2: 2 ms", "conv1: 1000\nconv2: 2000", "b gives no unit"),
    ],
    ids=lambda value: value[:12],
)  # fmt: skip
def test_times_that_are_not_alike_have_no_ratio_and_no_shares(first, second, reason):
    summary = against(first, second)
    (found,) = summary.comparisons
    assert found.baseline_ms and found.candidate_ms and found.ratio is None
    assert all(layer.share is None for layer in found.layers)
    assert re.search(reason, summary.warnings[0])


def test_trtexec_with_and_without_transfers_or_on_other_shapes(sample):
    old = sample("trtexec.txt")
    for new in (old.replace("mean = 0.22", "mean = 0"), old.replace("1x3x", "8x3x")):
        assert against(old, new).comparisons[0].ratio is None
    assert against(old, sample("trtexec_times.json")).comparisons[0].ratio == 1


def test_a_tools_latency_against_a_capture_has_no_ratio(compared, samples):
    summary = compared(samples / "tools/perf_test.txt", samples / "format-1/stem.capture.json")
    assert summary.comparisons[0].ratio is None and len(summary.measurements) == 2
    assert "by matrix" in summary.warnings[0]


def test_a_list_with_no_total_that_lacks_layers_has_no_ratio():
    (found,) = against("x: 1 ms\ny: 2 ms\nz: 9 ms", "x: 1 ms\ny: 2 ms").comparisons
    assert (found.baseline_ms, found.candidate_ms, found.ratio) == (12, None, None)


@pytest.mark.parametrize(
    "text",
    [
        "stem conv: 1.5 ms\nhead 2: 0.25 ms",
        "stem conv 1.5 ms\nhead 2 250 us",
        "Results for OpenCV 4.8\nin ms\nstem conv\t1.5\nhead 2\t0.25",
        "1.5 ms - stem conv\n0.25 ms - head 2\nFPS - 30",
        "Node;Calls;Total (ms);Avg (ms);Std (ms)\nstem conv;10;15;1,5;0,1\nhead 2;10;2,5;0,25;0,1",
        "| Layer | Time |\n|:--|--:|\n| `stem conv` | **1.5 ms** |\n| head 2 | 250 µs |",
        "name,start_us,duration,unit\nstem conv,0,0.0015,s\nhead 2,1500,250,us",
        'op\ttimeUs\tmemory MB\nstem conv\t"1,500.0"\t3\nhead 2\t250\t4',
        "Layer;Time \uff08us\uff09\nstem conv;1\u202f500,0\nhead 2;250",
        "Layer      Time [ms]   Note\nstem conv  1.5\nhead 2     0.25        new",
    ],
)
def test_names_with_spaces_and_units_wherever_they_stand(text):
    pasted = parse_pasted(text, "a")
    assert pasted.ms == pytest.approx({"stem conv": 1.5, "head 2": 0.25}) and pasted.has_unit


def test_a_row_that_may_be_the_total_is_not_counted_twice():
    pasted = parse_pasted("x: 1.25 ms\ny: 2.5 ms\nforward: 3.75 ms", "a")
    assert (pasted.ms, pasted.total_ms) == ({"x": 1.25, "y": 2.5}, None)
    assert pasted.notes[0].startswith("a:3: forward is the sum of the other rows")


def test_a_missing_unit_is_said():
    for text in ("conv1: 1\nconv2: 2", "layer,time\nx,1\ny,2", "x: 1\ny: 2\nTotal: 900 ms"):
        assert against(text, text).comparisons[0].without_unit == ["a", "b"], text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Width: 640\nHeight: 480\nChannels: 3", "known kind: .*trtexec.*lscpu"),
        ("Duration: 900 ms\nLatency: 10 ms", "known kind"),
        ("mean: 10 ms\nmin: 8 ms\nmax: 15 ms", "known kind"),
        ("Load time: 800 ms\nFirst run time: 90 ms", "known kind"),
        ("name,age\nx,31\ny,45", "known kind"),
        (perf_test(10) + perf_test(20), "a:6: this is a second result"),
        (perf_test(10) + summary(10), "both onnxruntime_perf_test and benchmark_app"),
        (perf_test("nan").replace("P50", "P90"), "both missing or damaged"),
        (printed(400).rpartition("Total")[0], "a:1: realTime has no unit"),
        ("&&&& FAILED TensorRT.trtexec # trtexec", "from a run that passed"),
        ("layer,before_ms,after_ms\nx,1,2", "a:1: 'before_ms' and 'after_ms' could each"),
        ("layer,ms\nx,1\ny,2,5\nz,3", "a:3: this row has no time"),
        ("id,ms,n,layer,note\n1,2,3,x,\n2 4,5,y,ok\n3,6,7,z,", "a:3: this row has no time"),
        ('[{"cat": "Node", "name": "x_kernel_time", "ts": 1}]', "a:1: this is not a profile event"),
        ("layer,ms\nx,n/a\ny,2", "a:2: this row has no time"),
        ("layer,ms\nx,1\ny,#REF!", "a:3: this row has no time"),
        ("layer,ms\nx,1\nx,2", "a:3: x is listed twice"),
        ("layer,time\nx,1 ms\ny,2", "a:3: this time has no known unit"),
        ("x: 1 ms\ny: 2\nz: 3 us", "a:2: this time has no unit"),
    ],
    ids=lambda value: value[:24],
)
def test_what_would_be_a_guess_is_refused(text, cause):
    with pytest.raises(MatrixError, match=cause):
        parse_pasted(text, "a")


def test_json_of_another_tool_is_no_damaged_capture(compared, tmp_path, sample):
    (tmp_path / "other.json").write_text('{"execution_results": {"latency": "3.95"}}')
    with pytest.raises(MatrixError, match="known kind"):
        compared(tmp_path / "other.json", tmp_path / "other.json")
    (tmp_path / "trace.json").write_text(f'{{"traceEvents": {sample("profile.json")}}}')
    assert compared(tmp_path / "trace.json", tmp_path / "trace.json").comparisons[0].ratio == 1


def test_batch_norm_and_average_pool_are_layers_and_no_summary():
    pasted = parse_pasted(
        "conv 1: 1 ms\nbatch norm 1: 5 ms\navg pool: 7 ms\nfc: 2 ms\nAvg: 9 ms", "a"
    )
    assert pasted.ms == {"conv 1": 1, "batch norm 1": 5, "avg pool": 7, "fc": 2}
    assert pasted.total_ms == 15
