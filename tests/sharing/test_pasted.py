import json

import cv2
import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matrix.errors import MatrixError
from matrix.report.terminal import render_text
from matrix.report.view import Report
from matrix.share.pasted.parse import MAX_BYTES, parse_pasted, read_pasted_file
from matrix.share.single_samples import compare_single_samples

LAYOUTS = [
    "{ms} :{name}",
    "{name}: {ms} ms",
    "  {name}\t{ms}",
    '"{name}",{ms}',
    "{name};{ms}",
    "| {name} | {ms} |",
    "> {name} - {ms}ms",
    "{name} Convolution {ms}",
]
NAMES = st.builds(
    "{}{}_{}".format,
    st.sampled_from(["", "onnx_node!", "/model.0/", "onnx_node!/é/"]),
    st.sampled_from(["Conv", "Slice", "total"]),
    st.integers(0, 9),
)
TIMES = st.dictionaries(NAMES, st.integers(1, 10**6).map(lambda n: n / 1e4), min_size=2, max_size=9)
SAVED = st.tuples(
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(["", "Times on my laptop, try 2\n", "```text\n"]),
)


def saved(lines, style):
    return style[1] + style[0].join(lines) + style[0]


def against(first, second):
    return compare_single_samples(("a", "b"), (parse_pasted(first, "a"), parse_pasted(second, "b")))


def test_cut_off_lists_give_shares_and_no_verdict(matrix, samples):
    files = [samples / f"pasted/layers-{side}.txt" for side in ("before", "after")]
    summary = matrix.json("diff", *files, "--check", code=4)
    (found,) = summary["comparisons"]
    assert [item["mean_ms"] for item in summary["measurements"]] == [20, 30]
    assert (found["verdict"], found["low"], found["ratio"]) == (None, None, 1.5)
    assert [
        (i["name"], i["baseline_ms"], i["candidate_ms"], i["share"]) for i in found["layers"]
    ] == [
        ("Slice_1", 6, 10, 0.4),
        ("Slice_2", 4, 7.5, 0.35),
        ("Conv_3", 1.5, 2, 0.05),
        ("Mul_4", 0.5, None, None),
        ("Add_5", None, 0.6, None),
    ]
    text = render_text(Report(against(*(file.read_text() for file in files))))
    assert "75% of the difference in 2 Slice layers. One sample gives no verdict." in " ".join(
        text.split()
    )


@given(TIMES, st.sampled_from(LAYOUTS), SAVED, st.booleans())
def test_a_layer_list_reads_the_same_however_it_is_laid_out(times, layout, style, is_cut):
    total = sum(times.values()) + 5 * is_cut
    lines = [layout.format(name=name, ms=ms) for name, ms in times.items()]
    pasted = parse_pasted(saved([*lines, *["..."] * is_cut, f"TOTAL: {total:.4f}"], style), "a")
    assert pasted.ms == times
    assert pasted.total_ms == pytest.approx(total)
    assert pasted.complete != is_cut


@given(TIMES, TIMES)
def test_shares_and_the_unexplained_add_up_and_absent_layers_are_unknown(old, new):
    texts = ["".join(f"{ms} :{n}\n" for n, ms in side.items()) + "..." for side in (old, new)]
    (found,) = against(texts[0] + "\nTotal: 1000", texts[1] + "\nTotal: 2000").comparisons
    assert sum(
        layer.share or 0 for layer in found.layers
    ) + found.unexplained_share == pytest.approx(1)
    for layer in found.layers:
        assert 0 not in (layer.baseline_ms, layer.candidate_ms)
        assert (layer.share is None) == (None in (layer.baseline_ms, layer.candidate_ms))


def test_a_layer_absent_from_a_whole_list_took_no_time():
    (found,) = against("a: 1\nb: 2\nTotal: 3", "a: 1\nb: 2\nc: 3\nTotal: 6").comparisons
    assert (found.layers[0].name, found.layers[0].baseline_ms, found.layers[0].share) == ("c", 0, 1)


@pytest.mark.parametrize(
    "text",
    [
        "layer,time (us)\na,1500\nb,250",
        "in ms\na: 1,5\nb: 0,25",
        "a 0.0015 s\nb 2.5e2 µs",
        "Layers\n\x1b[32ma\x1b[0m,,1.5\nb,,0.25",
    ],
)
def test_units_and_decimal_commas(text):
    assert parse_pasted(text, "a").ms == pytest.approx({"a": 1.5, "b": 0.25})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("It got slower in version 4", "is not a run"),
        ("fc1: 1\nfc2: 2\nfc1: 3", "x:3: fc1 is listed twice"),
        ("fc1: 1\nfc2: 2.x\nfc3: 3", "x:2: .* is not like the layers"),
        ("fc1: 1\nfc2: -2\nfc3: 3", "x:2: .* is not like the layers"),
        ("fc1: 1,234\nfc2: 2", "x:1: 1,234 may be a decimal or thousands"),
        ("a: 100\nb: 200\nTotal: 0.3", "x:3: the total, 0.3 ms, is less"),
        ("numpy==1.26.4\nnumpy==2.0.0", "x:2: numpy has two versions"),
        ("ID name count thr min max\n1 main#a.cpp:6 1 1 8.0 ...", "x:2: .* cut or wrapped"),
        ('[{"cat": "Session", "name": "model_loading_uri"}]', "has no node times"),
        ('[\n{"cat": "Node", oops},\n{"cat": "Node"}\n]', "x:2: this is not a profile event"),
        ("\n" * 50_001, "limit of 50,000 lines"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_read_is_refused_with_its_line(text, cause):
    with pytest.raises(MatrixError, match=cause):
        parse_pasted(text, "x")


def test_a_damaged_first_row_is_not_dropped_in_silence():
    notes = parse_pasted("conv1: n/a\nb: 2\nc: 3\nTotal: 9", "x").notes
    assert notes[-1] == "x: line 1 was not used."


def test_encodings_and_size(tmp_path):
    path = tmp_path / "freeze.txt"
    path.write_text("numpy==2.0.0", "utf-8-sig")
    assert read_pasted_file(path) == "numpy==2.0.0"
    path.write_text("numpy==2.0.0", "utf-16")
    with pytest.raises(MatrixError, match="Save the file as UTF-8"):
        read_pasted_file(path)
    with path.open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(MatrixError, match="larger than the limit"):
        read_pasted_file(path)


def test_trace_tables_line_up_across_releases(samples):
    old = (samples / "pasted/trace.txt").read_text()
    new = old.replace("160.000", "260.000").replace(
        "cpp:570|cv::dnn::Net::", "cpp:1001|cv::dnn::Net:"
    )
    summary = against(old, new)
    first = summary.comparisons[0].layers[0]
    assert (first.op, first.baseline_ms, first.candidate_ms, first.share) == ("Slice", 160, 260, 1)
    assert not summary.warnings
    assert "call counts differ" in against(old, new.replace("  80 ", " 800 ")).warnings[0]


def test_a_real_onnxruntime_profile(tiny_model):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tiny_model.with_name("p"))
    session = onnxruntime.InferenceSession(tiny_model, options)
    for _ in range(4):
        session.run(None, {"x": np.ones((64, 64), np.float32)})
    text = read_pasted_file(tiny_model.parent / session.end_profiling())
    pasted = parse_pasted(text, "a")
    warm = [e["dur"] for e in json.loads(text) if e["name"] == "product_kernel_time"][1:]
    assert pasted.operators == {"product": "MatMul", "scores": "Softmax"}
    assert pasted.ms["product"] == np.median(warm) / 1e3
    assert pasted.complete


@given(st.lists(st.integers(1, 999), min_size=1, max_size=5), st.sampled_from([None, 2]), st.data())
def test_a_profile_cut_anywhere_never_gives_a_wrong_time(durations, indent, data):
    events = []
    for began in (0, 10_000, 20_000):
        events += [
            {"cat": "Node", "name": f"n{i}_kernel_time", "ts": began + 1000 * i, "dur": duration}
            for i, duration in enumerate(durations)
        ]
        events.append({"cat": "Session", "name": "model_run", "ts": began, "dur": 9000})
    text = json.dumps(events, indent=indent)
    whole = {f"n{i}": duration / 1e3 for i, duration in enumerate(durations)}
    assert parse_pasted(text, "a").ms == whole
    first_run_ends = text.index("}", text.index("model_run")) + 1
    end = data.draw(st.integers(20, len(text)))
    try:
        cut = parse_pasted(text[:end], "a")
    except MatrixError:
        assert end < first_run_ends
    else:
        assert cut.ms.items() <= whole.items()
        assert cut.ms == whole or not cut.complete


def test_build_information_and_packages_in_one_paste(samples):
    freeze, build = (samples / "pasted/freeze.txt").read_text(), cv2.getBuildInformation()
    listed = "Package Version\n------- ---\nnumpy 2.0.0\nonnxruntime 1.20.1\nopencv-python 4.6.0.66"
    (found,) = against(build + freeze, listed + build.replace("Release", "Debug")).comparisons
    changes = {item.key: (item.baseline, item.candidate) for item in found.differences}
    assert changes["build.Platform.Configuration"] == ("Release", "Debug")
    assert changes["packages.numpy"] == ("1.26.4", "2.0.0")
    assert {key for key in changes if key.startswith("pack")} == {
        "packages.numpy",
        "packages.tools",
    }
    assert found.differences[0].likely
    assert not found.layers
    assert not against(build, repr(build)).comparisons[0].differences


@given(
    st.dictionaries(
        st.sampled_from(["numpy", "opencv-python", "ml-dtypes", "e3nn"]),
        st.integers(0, 99),
        min_size=1,
    ),
    SAVED,
)
def test_a_package_list_reads_the_same_however_it_is_saved(versions, style):
    lines = [f"{name.upper().replace('-', '_')}==1.{minor}" for name, minor in versions.items()]
    expected = {f"packages.{name}": f"1.{minor}" for name, minor in versions.items()}
    assert parse_pasted(saved(lines, style), "a").facts == expected


def test_text_against_a_capture_compares_only_what_both_have(samples, compared):
    summary = compared(samples / "pasted/freeze.txt", samples / "format-1/stem.capture.json")
    keys = {item.key for item in summary.comparisons[0].differences}
    assert "packages.onnxruntime" in keys
    assert all(key.startswith("packages.") for key in keys)
    with pytest.raises(MatrixError, match="nothing to compare"):
        compared(samples / "pasted/freeze.txt", samples / "pasted/trace.txt")
