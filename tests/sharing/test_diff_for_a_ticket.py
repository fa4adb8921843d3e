"""What a diff of pasted text must say first, and what it must not say at all."""

import re

import pytest

from matrix.errors import MatrixError
from matrix.report.formats import FORMATS, make_renderer
from matrix.share.diff import open_and_diff
from matrix.share.pasted.parse import parse_pasted

READ_BY_PEOPLE = ("text", "md", "html", "junit")


def reports(first, second):
    with open_and_diff(str(first), str(second), None, None, None) as (summary, run):
        return summary, {name: make_renderer(summary, run, True)(name) for name in FORMATS}


def layers(*times, unit=""):
    return "\n".join(f"{time}{unit} :onnx_node!Conv_{n}" for n, time in enumerate(times))


@pytest.mark.parametrize(
    ("old", "new", "unknown"),
    [
        (layers(1, 2, 4), layers(1, 8, 4), "old.txt and new.txt"),
        (layers(10, 20, 3), layers(30, 2, 3), "old.txt and new.txt"),
        (layers(1, 2, 4, unit=" ms"), layers(1000, 8000, 3000), "new.txt"),
    ],
)
def test_an_unknown_unit_is_said_first_and_never_called_ms(matrix, old, new, unknown):
    summary, said = reports(matrix.write("old.txt", old), matrix.write("new.txt", new))
    assert summary.comparisons[0].without_unit == unknown.split(" and ")
    for name in READ_BY_PEOPLE:
        text = re.sub(
            r"(?s)<(script|style|title).*?</\1>|first line .{0,12}in ms|[`*]", "", said[name]
        )
        text = " ".join(text.split())
        assert not re.search(r"\bms\b", text), name
        assert text.index(f"The unit of time in {unknown} is unknown") < text.index("One sample"), (
            name
        )
    assert said["text"].index("unit") < said["text"].index("against")


def test_a_known_unit_is_stated(matrix):
    files = (matrix.write(f"{n}.txt", layers(1, n, 4, unit=" ms")) for n in (2, 8))
    assert "totals 13.0 ms against 7.00 ms" in reports(*files)[1]["text"]


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        ("ada/tickets/old.txt", "ada/tickets/new.txt", ["old.txt", "new.txt"]),
        ("ada/tickets/old/log.txt", "ada/tickets/new/log.txt", ["old/log.txt", "new/log.txt"]),
        ("ada/log.txt", "ada/new/log.txt", ["~/log.txt", "new/log.txt"]),
    ],
)
def test_no_home_folder_reaches_any_format(matrix, monkeypatch, first, second, names):
    monkeypatch.setenv("HOME", str(matrix.folder / "ada"))
    built = (
        "General configuration for OpenCV 4.10.0 ====\n  C++ Compiler:   {}/opencv\n----------\n"
    )
    old = matrix.write(first, f"unread line\n{layers(1, 2, 4)}\n{built.format('/home/grace')}")
    new = matrix.write(second, f"{layers(1, 8, 4)}\n{built.format('/Users/edsger/v2')}")
    summary, said = reports(old, new)
    assert [item.name for item in summary.environments] == names
    assert any(note.startswith(names[0]) for note in summary.notes)
    assert "~/v2/opencv" in said["json"]
    for name, text in said.items():
        assert not re.search(rf"\bada\b|grace|edsger|{matrix.folder}", text), name


def test_a_trtexec_log_that_is_cut_off_gives_its_averages(matrix):
    line = "[01/02/2025-10:00:00] [I] Average on 10 runs - GPU latency: {} ms - Host latency: 9 ms (enqueue 0.5 ms)\n"
    old, new = (
        matrix.write("a.log", line.format(1.5) + line.format(2.5)),
        matrix.write("b.log", line.format(3)),
    )
    summary, _ = reports(old, new)
    [found] = summary.comparisons
    assert (found.measure, found.baseline_ms, found.candidate_ms) == ("mean GPU time", 2, 3)
    assert "a.log is cut off before trtexec's summary" in summary.notes[0]


@pytest.mark.parametrize(
    ("name", "lines", "tool"),
    [
        ("trtexec_profile.txt", slice(-3, None), "trtexec"),
        ("benchmark_app.txt", slice(-3, None), "benchmark_app"),
        ("benchmark_app_report.csv", slice(4), "benchmark_app"),
        ("perf_test.txt", slice(3), "onnxruntime_perf_test"),
        ("torch.txt", slice(3, None), "the PyTorch profiler"),
    ],
)
def test_an_excerpt_of_a_known_tool_is_called_cut_off(samples, name, lines, tool):
    text = "\n".join((samples / "tools" / name).read_text("utf-8").splitlines()[lines])
    with pytest.raises(MatrixError, match=f"part of {tool}'s output, cut off"):
        parse_pasted(text, "a")
