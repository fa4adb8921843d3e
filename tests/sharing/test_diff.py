import pytest

from matrix.errors import MatrixError
from matrix.report.terminal import render_text
from matrix.report.view import Report
from tests.samples.synthetic import make_run

UPGRADED = {"facts": {"packages.onnxruntime": "1.21.0"}}


@pytest.fixture
def apart(tmp_path, compared):
    def summary(**about):
        make_run(tmp_path / "a", {"default": {}})
        make_run(tmp_path / "b", {"default": about})
        return compared(tmp_path / "a", tmp_path / "b")

    return summary


def test_a_large_gap_is_found_with_a_wide_interval(apart):
    summary = apart(ratio=2, **UPGRADED)
    (found,) = summary.comparisons
    assert (found.baseline, found.candidate, found.verdict) == ("a", "b", "slower")
    assert found.low < 2 / 1.25 < 2 * 1.25 < found.high
    assert found.layers[0].name == "norm1"
    assert "Not paired" in render_text(Report(summary))
    assert not summary.warnings


@pytest.mark.parametrize(
    ("about", "reason"),
    [
        ({"ratio": 1.2, **UPGRADED}, "of drift widen the interval"),
        ({"ratio": 1, **UPGRADED}, "of drift widen the interval"),
        ({"ratio": 3}, "Nothing that was recorded differs"),
        ({"ratio": 0.4}, "Nothing that was recorded differs"),
        ({"ratio": 2, "cores": 0.5, "facts": {"cpu.count": "8"}}, "got less of the processor"),
        ({"ratio": 2, "cores": 0.5, **UPGRADED}, "got less of the processor"),
    ],
)
def test_drift_and_a_busy_machine_are_never_a_verdict(apart, about, reason):
    (found,) = apart(**about).comparisons
    assert found.verdict == "inconclusive"
    assert reason in found.to_settle
    assert found.low < 1 < found.high
    assert not any(layer.share for layer in found.layers)


def test_a_cpu_quota_explains_getting_less_of_the_processor(apart):
    assert (
        apart(ratio=2, cores=0.5, facts={"cgroup.cpus": "0.5"}).comparisons[0].verdict == "slower"
    )


@pytest.mark.parametrize(
    ("about", "warning"),
    [
        ({"model": "c" * 64}, "The models differ"),
        ({"cores": 0.6}, "b got 40% less of the processor than a"),
        ({"inputs": "x 8x4 float32"}, "The inputs differ (x 1x4 float32 against x 8x4 float32)"),
        (
            {"facts": {"cpu.model": "Other"}},
            "The hardware differs (cpu.model Some CPU against Other",
        ),
    ],
)
def test_other_work_or_hardware_is_warned_of(apart, about, warning):
    assert f"Warning  {warning}" in render_text(Report(apart(**about)))


def test_environments_of_one_run_stay_paired(tmp_path, compared):
    run = make_run(tmp_path, {"old": {}, "a:b": {"ratio": 1.1}}).folder
    (found,) = compared(f"{run}:old", f"{run}:a:b").comparisons
    assert (found.candidate, found.paired, found.verdict) == ("a:b", True, "slower")
    assert compared(f"{run}:old", f"{run}:a:b", tolerance=0.2).comparisons[0].verdict == "same"


def test_two_runs_are_compared_environment_by_environment(tmp_path, matrix):
    make_run(tmp_path / "a", {"x": {}, "y": {}, "z": {}})
    make_run(tmp_path / "b", {"y": {"ratio": 2, **UPGRADED}, "x": {}})
    summary = matrix.json("diff", "a", "b", "--check", code=1)
    assert [(c["baseline"], c["candidate"], c["verdict"]) for c in summary["comparisons"]] == [
        ("a:x", "b:x", "inconclusive"),
        ("a:y", "b:y", "slower"),
    ]
    assert summary["notes"] == ["z on net has results on one side only."]


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("a", "a", "hold the same samples"),
        ("a", "b", "a has several environments. Name one, as in .*a:old"),
        ("a:olt", "b", "Did you mean 'old'"),
        ("a:broken", "b", "has no results for broken"),
        ("nowhere", "b", "does not exist"),
    ],
)
def test_an_unclear_choice_is_refused(tmp_path, compared, first, second, cause):
    make_run(tmp_path / "a", {"old": {}, "new": {}, "broken": {"error": "no."}}, launches=1)
    make_run(tmp_path / "b", {"other": {}}, launches=1)
    with pytest.raises(MatrixError, match=cause):
        compared(tmp_path / first, tmp_path / second)


def test_counters_name_a_mechanism_between_two_sittings(tmp_path, compared):
    make_run(tmp_path / "a", {"default": {"faults": 10}})
    make_run(tmp_path / "b", {"default": {"faults": 9410, "ratio": 2, **UPGRADED}})
    summary = compared(tmp_path / "a", tmp_path / "b")
    assert [own.kind for own in summary.comparisons[0].mechanisms] == ["page_faults"]
    assert "How      9,400 more page faults" in render_text(Report(summary))
