"""What the first screen says of a run with several workloads."""

import re

import pytest

from matrix.compare.summary import SideGap
from matrix.report.overview import workload_summary_table
from matrix.report.terminal import render_text
from matrix.report.view import Report
from matrix.summarize.run_summary import summarize
from tests.samples.synthetic import grid, make_run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("several") / "run"
    return make_run(folder, grid(2, 2), workloads=("small", "small 2", "large"), launches=4)


def said(summary, label):
    [point] = [own for own in Report(summary).first_screen(None).sections if own.label == label]
    return [" ".join([line.text, *line.cells]) for line in point.lines]


def test_the_largest_gap_is_the_largest_ratio_however_wide_its_interval(run):
    summary = summarize(run)
    found = next(i for i in summary.comparisons if (i.workload, i.verdict) == ("large", "slower"))
    found.ratio, found.low, found.high = 4, 1.1, 14
    rows = {row[0]: row[2] for row in workload_summary_table(summary).rows}
    assert rows[found.candidate] == "4.00× slower on large"


@pytest.mark.parametrize(
    ("unclear", "expected"),
    [
        (["small", "small 2"], r"threads=2 1.10× faster \[.*\] on large"),
        (["small", "small 2", "large"], "No clear effect: threads"),
    ],
)
def test_an_axis_is_idle_only_if_it_is_on_every_workload(run, unclear, expected):
    summary = summarize(run)
    for effect in summary.effects:
        if "threads" in effect.settings and effect.workload in unclear:
            effect.verdict = "inconclusive"
    release, threads = said(summary, "Effect")
    assert release.startswith("onnxruntime=1.13 1.60× slower") and release.endswith("on small")
    assert re.fullmatch(expected, threads)


def test_a_gap_in_another_metric_is_said_once_and_names_its_workload(run):
    summary = summarize(run)
    figures = {"baseline": 1, "candidate": 3, "ratio": 3, "low": 2.9, "high": 3.1}
    for item in summary.comparisons:
        item.other_gaps = [SideGap(metric="cpu", verdict="slower", **figures)]
    lines = said(summary, "Metrics")
    assert len(lines) == 3
    assert re.fullmatch(
        r"\S+ on small: CPU time 1.00 → 3.00 ms, .*; also on 2 more workloads", lines[0]
    )


def test_a_note_about_every_workload_is_said_once(run):
    summary = summarize(run)
    summary.notes = ["Shard 1.", *(f"{name} has one shape." for name in run.manifest.workloads)]
    assert Report(summary).notes == [
        "Shard 1.",
        "small has one shape. This also applies to 2 more workloads.",
    ]


def test_one_environment_shows_the_figure_of_every_workload(tmp_path):
    run = make_run(tmp_path, {"only": {}}, workloads=("small", "large"), launches=4)
    screen = render_text(Report(summarize(run)))
    assert re.search(r"small +only +[\d.]+ ms\nlarge +only +[\d.]+ ms", screen)
