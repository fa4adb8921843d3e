"""Results from under an emulator say so, and get no verdict."""

import pytest

from matrix.errors import ExitCode
from matrix.report.files import write_reports
from matrix.summarize.run_summary import summarize
from tests.samples.synthetic import grid, make_run

EMULATED = {"facts": {"emulator": "Rosetta"}}


@pytest.mark.parametrize("side", ["old", "new"])
@pytest.mark.parametrize(("ratio", "verdict"), [(1, "same"), (2, "slower"), (0.5, "faster")])
def test_an_emulated_side_gets_no_verdict_and_passes_no_gate(tmp_path, side, ratio, verdict):
    sides = {"old": {}, "new": {"ratio": ratio}}
    assert summarize(make_run(tmp_path / "real", sides)).comparisons[0].verdict == verdict
    run = make_run(tmp_path / "emulated", {**sides, side: sides[side] | EMULATED})
    run.manifest.not_slower = True
    summary = summarize(run)
    [found] = summary.comparisons
    assert (found.verdict, found.not_slower, found.other_gaps) == ("inconclusive", None, [])
    assert found.emulated
    assert found.ratio == pytest.approx(ratio, rel=0.02)
    assert "under emulation (Rosetta) prove nothing" in found.to_settle
    assert summary.warnings[0].startswith(f"{side} ran under emulation (Rosetta)")
    assert summary.exit_code(check=True) == ExitCode.UNDECIDED


def test_outputs_are_still_compared(tmp_path):
    summary = summarize(make_run(tmp_path, {"old": {}, "new": {"output": 2.0, **EMULATED}}))
    assert summary.exit_code(check=True) == ExitCode.REGRESSION


def test_no_axis_has_an_effect(tmp_path):
    cells = grid(2, 2)
    assert summarize(make_run(tmp_path / "real", cells)).effects
    emulated = {name: about | EMULATED for name, about in cells.items()}
    assert not summarize(make_run(tmp_path / "emulated", emulated)).effects


def test_the_reports_of_a_lone_environment_say_so(tmp_path):
    run = make_run(tmp_path, {"only": EMULATED})
    write_reports(run, summarize(run))
    for name in ("report.html", "report.md", "summary.json"):
        assert "under emulation (Rosetta)" in (tmp_path / name).read_text("utf-8")


def test_diff_gives_no_verdict_either(matrix):
    make_run(matrix.folder / "a", {"one": {}})
    make_run(matrix.folder / "b", {"one": {"ratio": 5, **EMULATED}})
    assert "(Rosetta)" in matrix("diff", "a", "b", "--check", code=ExitCode.UNDECIDED).stdout
