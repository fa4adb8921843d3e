"""However large a run, each format keeps to its size and still gives the answer."""

import re

import pytest

from matrix.report.html_page import render_html
from matrix.report.markdown import render_markdown
from matrix.report.run_details import read_run_details
from matrix.report.screen import table_part
from matrix.report.sections import ReportTable
from matrix.report.terminal import render_text
from matrix.report.view import Report
from matrix.summarize.run_summary import summarize
from tests.report import kinds
from tests.samples.synthetic import grid, make_run


def screen(summary, spec="spec.yaml"):
    """Less the line with the page's path, which the command adds."""
    lines = render_text(Report(summary), spec).splitlines()
    assert len(lines) <= 39 and max(map(len, lines)) <= 100
    return " ".join(" ".join(lines).split())


@pytest.fixture(scope="module")
def dozen(tmp_path_factory):
    run = kinds.dozen(tmp_path_factory.mktemp("dozen"), shapes=100)
    return run, summarize(run)


def test_a_dozen_environments_over_100_shapes_fit_a_screen(dozen):
    _, summary = dozen
    said = screen(summary)
    assert all(f"{item.name} " in said for item in summary.environments)
    assert all(f" {label} " in said for label in ("Upgrade", "Effect", "Where", "Next"))
    assert said.endswith("--all")
    assert "x 1x57 float32" in render_text(Report(summary), everything=True)


def test_a_screen_with_everything_wrong_still_fits_and_leads_with_that(dozen):
    summary = dozen[1].model_copy(deep=True)
    summary.interrupted, summary.warnings = True, [f"Warning {n}. " * 30 for n in range(9)]
    for number, item in enumerate(summary.environments):
        item.notes = [f"note {number} " * 40]
        item.status, item.error = ("ok", "failed", "skipped")[number % 3], f"{number} " + "x" * 600
    for number, item in enumerate(summary.comparisons):
        item.outputs, item.twins_differ = "differ", True
        item.agreement.detail = f"output_{number} is off by 9%"
    said = screen(summary)
    order = [
        said.index(word) for word in ("Stopped", "Warning", "The outputs of", "slower", "Failed")
    ]
    assert order == sorted(order)


def test_long_names_are_shortened_once(run_of):
    summary = summarize(run_of("long_names"))
    said = screen(summary, spec=None)
    assert "registry.example.org" not in said and "image=…cuda12.4…,…level=extended 15.0 ms" in said
    assert summary.environments[3].name in render_text(Report(summary), everything=True)


def test_a_larger_matrix_is_summed_up_by_axis(tmp_path):
    said = screen(summarize(make_run(tmp_path / "run", grid(14, 2), launches=4)))
    assert "onnxruntime=1.19 to 1.25 1.4" in said and " 14 slower " in said
    assert "Effect onnxruntime=1.19 1.60× slower" in said


def test_thousands_of_layers_and_many_workloads_fit_a_page_and_a_comment(dozen):
    run, small = dozen
    layer = small.comparisons[0].layers[0]
    layers = [
        layer.model_copy(
            update={"name": f"/encoder/block.{n}/attention/MatMul", "baseline_ms": n / 7}
        )
        for n in range(3000)
    ]

    def for_each_workload(records, **more):
        names = ["net", *(f"shape-{n}" for n in range(29))]
        return [own.model_copy(update={"workload": w, **more}) for w in names for own in records]

    summary = small.model_copy(
        update={
            "measurements": for_each_workload(small.measurements),
            "comparisons": [
                *(own.model_copy(update={"layers": layers}) for own in small.comparisons),
                *for_each_workload(small.comparisons)[11:],
            ],
        }
    )
    report, details = Report(summary), read_run_details(run, small)
    page = render_html(report, details)
    assert len(page.encode()) <= 1_000_000 and "did not fit this page" in page
    assert len(render_markdown(report, details).encode()) <= 60_000
    assert "30 slower" in screen(summary)


def test_the_flag_prints_what_a_screen_leaves_out(matrix, dozen):
    assert len(matrix("report", dozen[0].folder, "--all").stdout.splitlines()) > 200


def test_where_no_axis_sums_them_up_the_worst_come_first(tmp_path):
    environments = {f"e{number}": {} for number in range(40)} | {"last": {"ratio": 2}}
    said = screen(summarize(make_run(tmp_path / "run", environments, launches=4)))
    assert re.search(r"ms baseline last \S+ ms \S+ slower", said)


def test_a_narrowed_table_keeps_its_intervals_whole():
    headers = ["settings", "result", "added to .venv", "removed from app (compose.yaml)"]
    settings = ", ".join(f"env.A_LONG_NAME_{number}" for number in range(9))
    rows = [
        ["cpus", "cause", "1.88× [1.39, 2.54]", "0.52× [0.40, 0.67]"],
        [settings, "cleared", "0.99× [0.87, 1.13]", "-"],
    ]
    lines = table_part(ReportTable("", headers, rows)).draw(2)
    assert max(map(len, lines)) <= 100
    assert "1.88× [1.39, 2.54]" in lines[1] and "0.99× [0.87, 1.13]" in lines[2]
