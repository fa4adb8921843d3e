"""Which of a run's findings `extract` follows."""

import pytest

from matrix.compare.summary import Agreement, Comparison, LayerGap
from matrix.errors import MatrixError
from matrix.investigate.extract import choose_comparison
from matrix.investigate.findings.base import MeasuredRatio
from matrix.investigate.findings.bisection import Bisection
from matrix.report.findings.kinds import stored_investigation
from matrix.results.run_setup import create_run
from matrix.spec.load import load_spec


def compared(name, ratio, error=None):
    return Comparison.model_construct(
        workload="stem",
        baseline="a",
        candidate=name,
        ratio=ratio,
        outputs="differ" if error else "match",
        agreement=Agreement(outputs="differ", max_error=error) if error else None,
        layers=[LayerGap.model_construct(share=1)] if ratio != 1 else [],
    )


@pytest.fixture
def choose(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "model: builtin:stem\nenvironments: {a: {}, b: {threads: 1}, c: {threads: 2}, half: {precision: fp16}}"
    )
    spec = load_spec(tmp_path / "s.yaml", lambda: "venv")
    run = create_run(tmp_path / "run", spec, [])

    def choose(*comparisons, followed=None):
        comparison, kind = choose_comparison(
            run, spec, list(comparisons), followed, stored_investigation(run)
        )
        return comparison.candidate, kind

    return choose


def test_changed_outputs_come_before_any_gap(choose):
    assert choose(compared("b", 0.94, 0.4)) == ("b", "outputs")
    assert choose(compared("b", 3), compared("c", 1, 0.4)) == ("c", "outputs")
    assert choose(compared("b", 1, 0.1), compared("c", 1, 0.4)) == ("c", "outputs")
    assert choose(compared("b", 1.1), compared("c", 0.5)) == ("c", "speed")
    assert choose(compared("b", 3), compared("half", 1, 0.4)) == ("b", "speed")


def test_the_user_can_choose(choose):
    assert choose(compared("b", 0.94, 0.4), followed="speed") == ("b", "speed")
    with pytest.raises(MatrixError, match=r"nothing to extract: no differing outputs\."):
        choose(compared("b", 3), followed="outputs")


def test_a_bisection_of_speed_is_followed_as_it_was(choose, tmp_path):
    ends = {"package": "p", "good": "1", "bad": "2", "gap": MeasuredRatio()}
    found = Bisection(workload="stem", metric="latency", folder=".", change="slower", **ends)
    (tmp_path / "run/bisect.json").write_text(found.model_dump_json())
    assert choose(compared("b", 2, 0.4)) == ("b", "speed")
