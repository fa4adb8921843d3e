import csv
import io
from xml.etree import ElementTree

import pytest

from matrix.report.terminal import render_text
from matrix.report.view import Report
from matrix.summarize.run_summary import summarize
from tests.samples.synthetic import make_run

MIXED = {
    "old": {},
    "slow": {"ratio": 1.5},
    "wrong": {"output": 2.0},
    "same": {},
    "unclear": {"ratio": 1.0285},
    "broken": {"error": "it crashed."},
}


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_csv_has_a_row_for_each_environment(tmp_path, render):
    rows = {row["environment"]: row for row in rows_of(render(make_run(tmp_path, MIXED), "csv"))}
    assert list(rows) == list(MIXED)
    assert float(rows["slow"]["ratio"]) == pytest.approx(1.5, rel=0.01)
    assert float(rows["slow"]["mean_ms"]) == pytest.approx(15, rel=0.01)
    assert (rows["old"]["verdict"], rows["slow"]["verdict"]) == ("", "slower")
    assert (rows["broken"]["status"], rows["broken"]["error"]) == ("failed", "it crashed.")


@pytest.mark.parametrize(("kind", "column"), [("csv", "environment"), ("layers-csv", "name")])
def test_no_cell_is_a_formula(hostile_run, hostile_names, render, kind, column):
    rows = rows_of(render(hostile_run, kind))
    assert not any(cell.startswith(("=", "@")) for row in rows for cell in row.values())
    assert set(hostile_names) <= {row[column].removeprefix("'") for row in rows}


def test_junit_fails_what_the_check_fails(tmp_path, render):
    suite = ElementTree.fromstring(render(make_run(tmp_path / "run", MIXED), "junit"))[0]
    assert {case.get("name"): case[0].tag for case in suite} == {
        "slow against old": "failure",
        "wrong against old": "failure",
        "same against old": "system-out",
        "unclear against old": "skipped",
        "broken": "error",
    }
    assert [suite.get(k) for k in ("tests", "failures", "errors", "skipped")] == list("5211")


def test_junit_does_not_pass_a_run_that_compared_nothing(tmp_path, render):
    suite = ElementTree.fromstring(render(make_run(tmp_path, {"only": {}}), "junit"))[0]
    assert [case[0].tag for case in suite] == ["skipped"]


def test_junit_keeps_hostile_names(hostile_run, hostile_names, render):
    cases = ElementTree.fromstring(render(hostile_run, "junit")).iter("testcase")
    assert {f"{name} against old" for name in hostile_names} <= {c.get("name") for c in cases}


def test_text_holds_no_control_characters(hostile_run, hostile_names, render):
    text = render_text(Report(summarize(hostile_run)), everything=True)
    assert "\x1b" not in text + render(hostile_run, "text")
    assert all(name in text for name in hostile_names)
