from matrix.compare.summary import Difference
from matrix.investigate.findings.base import MeasuredRatio
from matrix.investigate.findings.explanation import Explanation
from matrix.investigate.findings.explanation import TestedSettings as Outcome
from matrix.report.terminal import render_text
from matrix.report.view import Report
from matrix.summarize.run_summary import summarize
from tests.samples.synthetic import make_run

GAP = {"verdict": "slower", "ratio": 2, "low": 1.9, "high": 2.1}
CAUSE = Outcome(settings=["env.APP_DEBUG"], **GAP)
OPEN = Outcome(settings=["env.TZ"], verdict="inconclusive", reason="too noisy")


def answer(tmp_path, **findings):
    run = make_run(tmp_path / "run", {".venv": {}, "app (c.yaml)": {"ratio": 2}}, launches=4)
    summary = summarize(run)
    option = Difference(key="program.net.onnx.threads", baseline="2", candidate="1")
    summary.comparisons[0].differences.append(option)
    found = Explanation(
        workload="net",
        metric="latency",
        folder="runs/why-3",
        baseline=".venv",
        candidate="app (c.yaml)",
        gap=MeasuredRatio(**GAP),
        **findings,
    )
    return render_text(Report(summary, found), is_brief=True)


def test_what_the_program_chose_stands_beside_the_cause(tmp_path):
    text = answer(tmp_path, causes=[CAUSE], unresolved=[OPEN])
    assert "the program's net.onnx.threads: 2 → 1" in text
    assert "matrix explain" not in text


def test_a_gap_that_is_left_comes_with_the_command_to_go_on(tmp_path):
    left = {"unexplained": 1.5, "unexplained_low": 1.2, "unexplained_high": 1.9}
    text = answer(tmp_path, causes=[CAUSE], unresolved=[OPEN], interrupted=True, **left)
    assert "matrix explain runs/why-3/spec.yaml .venv 'app (c.yaml)'" in text
    assert "--resume --out runs/why-3" in text
