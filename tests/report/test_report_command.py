from typing import get_args

import pytest

from matrix.cli.output import FormatOption, ReportDestination
from matrix.errors import MatrixError
from matrix.report.formats import FORMATS
from tests.samples.synthetic import make_run


@pytest.fixture
def run(tmp_path):
    return make_run(tmp_path / "run", {"old": {}, "new": {"ratio": 2}})


def test_another_baseline_turns_the_verdict_round_and_changes_no_file(matrix, run):
    before = sorted(run.folder.rglob("*"))
    found = matrix.json("report", "run", "--baseline", "new", "--check")["comparisons"][0]
    assert (found["candidate"], found["verdict"]) == ("old", "faster")
    assert found["ratio"] == pytest.approx(0.5, rel=0.01)
    assert sorted(run.folder.rglob("*")) == before


def test_the_step_summary_is_added_to_and_the_check_fails(matrix, run):
    summary = matrix.write("summary.md", "earlier\n")
    variables = {"GITHUB_STEP_SUMMARY": str(summary)}
    matrix("report", "run", "--format", "github", "--check", env=variables, code=1)
    assert summary.read_text("utf-8").startswith("earlier\n### new is 2.00× slower")


def test_the_suffix_picks_the_format_and_nothing_is_overwritten(matrix, run):
    matrix("report", "run", "--out", "out/results.xml")
    assert "--force" in matrix("report", "run", "--out", "out/results.xml", code=2).stderr
    assert "<failure" in (matrix.folder / "out/results.xml").read_text("utf-8")


@pytest.mark.parametrize(
    ("kind", "as_json", "cause"),
    [("github", False, "GITHUB_STEP_SUMMARY is not set"), ("md", True, "both print")],
)
def test_an_impossible_choice_is_refused(monkeypatch, kind, as_json, cause):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    with pytest.raises(MatrixError, match=cause):
        ReportDestination(kind, None, force=False, as_json=as_json)


def test_the_command_offers_every_format():
    assert set(get_args(get_args(get_args(FormatOption)[0])[0])) == set(FORMATS)


def test_the_shell_completes_a_runs_environments(matrix, run):
    assert "_MATRIX_COMPLETE=complete_bash" in matrix("completion", "bash").stdout
    typed = {"COMP_WORDS": "matrix report run --baseline n", "COMP_CWORD": "4"}
    assert matrix(env={"_MATRIX_COMPLETE": "complete_bash", **typed}).stdout.split() == ["new"]
