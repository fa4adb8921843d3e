"""Each reader on a sample of its format: clean, in what people paste it in, and damaged."""

import json
import math
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matrix.errors import MatrixError
from matrix.share.pasted.parse import READERS, parse_pasted, read_pasted_file
from matrix.share.pasted.reader import LatencyStatistic
from matrix.share.single_samples import compare_single_samples

FOLDER = Path(__file__).parents[1] / "samples"
TENSORRT = {
    "Reformatting CopyNode for Input Tensor 0 to stem + act": 0.0625,
    "stem + act": 0.3125,
    "{ForeignNode[head...(Unnamed Layer* 7) [Shuffle]]}": 0.125,
    "total": 0.5,
}
LATENCIES = {
    LatencyStatistic.MEAN: 1.75,
    LatencyStatistic.MEDIAN: 1.72,
    LatencyStatistic.GPU: 1.5,
    LatencyStatistic.THROUGHPUT: 1.6,
}
L4 = {"gpu.name": "NVIDIA L4", "gpu.count": "1", "gpu.driver": "550.54.15", "gpu.memory_mb": "23034", "gpu.power_limit_w": "72.00"}  # fmt: skip
# For each sample: its reader, all of its times in ms, and all of its facts.
SAMPLES = {
    "tools/perf_test.txt": (
        "onnxruntime_perf_test",
        {LatencyStatistic.MEAN: 12.5, LatencyStatistic.MEDIAN: 12.25, LatencyStatistic.THROUGHPUT: 12.6},
        {"onnxruntime.intra_op_num_threads": "2"},
    ),
    "tools/profile.json": (
        "onnxruntime profile",
        {"stem conv": 0.4, "prob": 0.05, "total": 0.47},
        {"profile.providers": "CPUExecutionProvider"},
    ),
    "tools/benchmark_app.txt": (
        "benchmark_app summary",
        {LatencyStatistic.MEAN: 0.78, LatencyStatistic.MEDIAN: 0.74, LatencyStatistic.THROUGHPUT: 0.8},
        {
            "benchmark_app.OpenVINO": "2024.6.0-17404-4c0f47d2335-releases/2024/6",
            "benchmark_app.INFERENCE_NUM_THREADS": "2",
            "benchmark_app.PERFORMANCE_HINT": "LATENCY",
            "benchmark_app.EXECUTION_DEVICES": "CPU",
        },
    ),
    "tools/benchmark_app_pc.txt": (
        "benchmark_app counters",
        {"stem conv": 0.4, "act": 0, "/backbone/stage.... MaxPool": 0.125, "/backbone/stage.... Convolution": 0.75, "total": 1.275},
        {},
    ),
    "tools/benchmark_app_counters.csv": (
        "benchmark_app counters",
        {"stem conv": 0.4, "act": 0, "/backbone/stage.1/MaxPool": 0.125, "/backbone/stage.1/Conv": 0.75, "total": 1.275},
        {},
    ),
    "tools/benchmark_app_report.csv": (
        "benchmark_app report",
        {LatencyStatistic.MEAN: 9.95, LatencyStatistic.MEDIAN: 9.75, LatencyStatistic.THROUGHPUT: 2.5},
        {"benchmark_app.target device": "CPU", "benchmark_app.api": "async"},
    ),
    "tools/trtexec.txt": (
        "trtexec summary",
        LATENCIES,
        {"trtexec.Precision": "FP32+FP16", "trtexec.Selected Device": "NVIDIA L4", "trtexec.TensorRT version": "10.3.0"},
    ),
    "tools/trtexec_7.txt": ("trtexec summary", LATENCIES, {}),
    "tools/trtexec_profile.txt": ("trtexec profile", TENSORRT, {}),
    "tools/trtexec_profile_8.txt": ("trtexec profile", TENSORRT, {}),
    "tools/trtexec_profile.json": ("trtexec JSON", TENSORRT, {}),
    "tools/trtexec_times.json": ("trtexec JSON", {LatencyStatistic.MEAN: 1.75, LatencyStatistic.MEDIAN: 1.75, LatencyStatistic.GPU: 1.5}, {}),
    "tools/torch.txt": (
        "PyTorch profiler",
        {"model inference": 0.75, "aten::mkldnn_convolution": 1200, "aten::clamp_min": 25, "total": 1250},
        {},
    ),
    "tools/torch_cuda.txt": ("PyTorch profiler", {"aten::cudnn_convolution": 6, "aten::clamp_min": 2, "total": 8}, {}),
    "pasted/trace.txt": (
        "trace table",
        {"cv::dnn::ConvolutionLayerImpl::forward": 420, "cv::dnn::SliceLayerImpl::forward": 160, "cv::resize": 12.5},
        {},
    ),
    "tools/layers.csv": ("layer table", {"stem conv": 1.2505, "norm1": 3.50025, "pool 1": 0.24925, "total": 5}, {}),
    "tools/layers.txt": ("layer list", {"stem conv": 1.25, "norm1": 3.5, "pool 1": 0.25, "total": 5}, {}),
    "tools/conda_list.txt": (
        "conda list",
        {},
        {
            "packages.conda:_openmp_mutex": "4.5=2_gnu",
            "packages.conda:libblas": "3.9.0=20_linux64_openblas",
            "packages.conda:python": "3.11.9=h955ad1f_0",
            "packages.typing-extensions": "4.12.2",
        },
    ),
    "tools/pip_list.txt": (
        "package list",
        {},
        {"packages.app": "0.1.0", "packages.numpy": "1.26.4", "packages.opencv-python": "4.6.0.66"},
    ),
    "tools/collect_env.txt": (
        "collect_env",
        {},
        {
            "collect_env.PyTorch version": "2.2.0+cu121",
            "collect_env.Is debug build": "False",
            "collect_env.OS": "Ubuntu 22.04.4 LTS (x86_64)",
            "collect_env.cuDNN version": "libcudnn.so.8.9.6",
            "python.version": "3.10.12",
            "gpu.name": "NVIDIA L4",
            "gpu.count": "2",
            "gpu.driver": "535.104.05",
            "packages.numpy": "1.26.4",
            "packages.onnxruntime-gpu": "1.18.1",
            "packages.conda:mkl": "2023.1.0=h213fc3f_46344",
        },
    ),
    "tools/lscpu.txt": (
        "lscpu",
        {},
        {
            "cpu.architecture": "x86_64",
            "cpu.count": "8",
            "cpu.model": "Intel(R) Xeon(R) CPU @ 2.20GHz",
            "cpu.features": "avx avx2 f16c sse4_2",
            "lscpu.Other flags": "aes fpu ht hypervisor popcnt rdrand ssbd sse2 xsave",
            "lscpu.Byte Order": "Little Endian",
            "lscpu.Vendor ID": "GenuineIntel",
            "lscpu.Thread(s) per core": "2",
            "lscpu.L2 cache": "1 MiB (4 instances)",
            "lscpu.Vulnerability Meltdown": "Not affected",
        },
    ),
    "tools/docker_info.txt": (
        "docker info",
        {},
        {
            "docker.Context": "desktop-linux",
            "docker.Server Version": "27.3.1",
            "docker.Storage Driver": "overlay2",
            "docker.Cgroup Version": "2",
            "docker.Runtimes": "io.containerd.runc.v2 nvidia runc",
            "docker.Security Options": "cgroupns, profile=unconfined, seccomp",
            "docker.Kernel Version": "5.15.153.1-microsoft-standard-WSL2",
            "docker.Architecture": "x86_64",
            "docker.CPUs": "12",
            "docker.Total Memory": "15.47GiB",
            "docker.Warnings": "No swap limit support",
        },
    ),
    "tools/nvidia_smi.txt": ("nvidia-smi", {}, L4 | {"gpu.cuda": "12.4", "gpu.persistence": "Off"}),
    "tools/nvidia_smi_q.txt": ("nvidia-smi", {}, L4 | {"gpu.cuda": "12.4", "gpu.persistence": "Off"}),
    "tools/nvidia_smi.csv": ("nvidia-smi", {}, L4),
    "tools/build_information.txt": (
        "build information",
        {},
        {
            "build.version": "4.9.0",
            "build.Platform.Host": "Linux 6.5.0-generic x86_64",
            "build.CPU/HW features.Dispatched code generation": "AVX AVX2 FP16 SSE4_1",
            "build.Dispatched code generation.AVX": "+ AVX SSE4_1 SSSE3",
            "build.C/C++.C++ flags (Release)": "-O3 -O2",
        },
    ),
}  # fmt: skip
SAMPLES["tools/conda_export.yml"] = ("conda export", *SAMPLES["tools/conda_list.txt"][1:])
SAMPLES["tools/pip_list.json"] = ("package JSON", *SAMPLES["tools/pip_list.txt"][1:])
PREFIXES = [
    "> ",
    "    ",
    "2025-03-04T10:00:00.1234567Z ",
    "2025-03-04 10:00:00,123 - app.bench - INFO - ",
    "[2025-03-04 10:00:00] ",
    "[ INFO ] ",
    "INFO:root:",
    "I0304 10:00:00.123456   17 main.cc:42] ",
    "Mar  4 10:00:00 box app[17]: ",
    "app-1  | ",
    "#12 0.345 ",
]
PROMPTS = ["$ ./run -r 50", "(venv) me@box:~/app$ run 2", r"PS C:\Users\me> run -x 4"]
every_sample = pytest.mark.parametrize("name", SAMPLES)


def text_of(name):
    return (FOLDER / name).read_text("utf-8")


def times_of(pasted):
    return pasted.figures | pasted.ms | ({"total": pasted.total_ms} if pasted.total_ms else {})


def test_every_reader_has_a_sample_and_a_row_in_the_manual():
    assert {kind for kind, _, _ in SAMPLES.values()} == set(READERS)
    page = (FOLDER.parents[1] / "docs/diff.md").read_text("utf-8")
    assert [kind for kind in READERS if f"\n| {kind} |" not in page] == []


@every_sample
def test_a_sample_gives_its_values_and_every_line_is_known(name):
    kind, times, facts = SAMPLES[name]
    pasted = parse_pasted(text_of(name), "a")
    assert (pasted.kinds, pasted.facts) == ([kind], facts)
    assert times_of(pasted) == pytest.approx(times)
    assert not [note for note in pasted.notes if "not used" in note]


@every_sample
def test_a_sample_reads_the_same_wherever_it_was_pasted_from(name, tmp_path):
    text = text_of(name)
    forms = [
        text.rstrip("\n"),
        f"```text\n{text}```\n",
        *(f"{prompt}\n{text}{prompt}" for prompt in PROMPTS),
        *(re.sub(r"(?m)^(?=.*\n)", prefix, text) for prefix in PREFIXES),
    ]
    clean = parse_pasted(text, "a")
    for form in forms:
        assert parse_pasted(form, "a") == clean, form
    saved = tmp_path / "saved.txt"
    saved.write_text(f"```\n{PROMPTS[2]}\n{forms[-2]}```", "utf-8-sig", newline="\r\n")
    assert parse_pasted(read_pasted_file(saved), "a") == clean


@every_sample
def test_other_lines_are_listed_as_not_used(name):
    text = text_of(name)
    pasted = parse_pasted(f"This is run 2 of 3\n\n{text}\nThanks for 1 more look\n", "a")
    assert (times_of(pasted), pasted.facts) == (pytest.approx(SAMPLES[name][1]), SAMPLES[name][2])
    assert pasted.notes[-1] == f"a: lines 1, {len(text.splitlines()) + 4} were not used."


def test_all_descriptions_and_one_tools_times_share_a_file():
    names = [name for name, (_, times, _) in SAMPLES.items() if not times and "smi" not in name]
    names += ["tools/nvidia_smi.txt", "tools/layers.csv"]
    for order in (names, names[::-1]):
        pasted = parse_pasted("\n".join(map(text_of, order)), "a")
        assert pasted.facts.keys() == {key for name in names for key in SAMPLES[name][2]}
        assert (times_of(pasted), pasted.notes) == (pytest.approx(SAMPLES[names[-1]][1]), [])


@st.composite
def damaged(draw, text):
    """What a terminal, an editor or a careless selection does. None of it types another number."""
    lines = text.splitlines(keepends=True)
    line, at = draw(st.integers(0, len(lines) - 1)), draw(st.integers(0, len(text)))
    junk = draw(st.sampled_from(["?", "\x00", "nan", "'\"", "é", "#!"]))
    return draw(
        st.sampled_from(
            [
                text[:at],
                "".join(lines[line:]),
                "".join(lines[:line] + lines[line + 1 :]),
                "".join(lines[: line + 1] + lines[line:]),
                "".join([*lines[:line], "...\n", *lines[line + 2 :]]),
                text[:at] + junk + text[at:],
                text[:at] + junk + text[at + 1 :],
                "\n".join(re.findall(rf".{{1,{40 + at % 80}}}", text)),
                text + text,
            ]
        )
    )


def words(text):
    return set(re.findall(r"[^\W_]+", text))


@every_sample
@settings(max_examples=30)
@given(data=st.data())
def test_damage_gives_no_traceback_and_no_made_up_number(name, data):
    whole = text_of(name)
    text, (_, times, facts) = data.draw(damaged(whole)), SAMPLES[name]
    try:
        pasted = parse_pasted(text, "a")
    except MatrixError as refusal:
        assert str(refusal).startswith(("a:", "a is ", "a has ", "a seems to be "))
        return
    clean = parse_pasted(whole, "whole")
    # With a title damaged, it may read another column or no unit. It then says so, and has no ratio.
    is_alike = pasted.has_unit and pasted.statistic in ("", clean.statistic)
    for key, ms in times_of(pasted).items() if is_alike else ():
        if key == "total" and pasted.is_summed:
            assert ms == pytest.approx(sum(pasted.ms.values()))
        elif not any("mean of the `Average on` lines" in note for note in pasted.notes):
            # A layer whose name is damaged keeps its time.
            allowed = [times[key]] if key in times else times.values()
            assert any(math.isclose(ms, value) for value in allowed), (key, ms)
    # A fact may be cut short, but it is what the text says.
    for key, value in pasted.facts.items():
        assert key == "gpu.count" or words(value) <= words(f"{text} {facts.get(key)} 00") | words(re.sub(r"\n *", "", text)), key  # fmt: skip
    try:
        summary = compare_single_samples(("a", "b"), (clean, pasted))
    except MatrixError as refusal:
        assert "nothing to compare" in str(refusal)
        return
    assert summary.comparisons[0].ratio in (None, pytest.approx(1))
    assert json.loads(summary.model_dump_json())["comparisons"][0]["verdict"] is None
