"""What `why` and `bisect` tell a user who compares commits."""

import statistics
from pathlib import Path

import pytest

from matrix.cli.why_advice import command_line_advice
from matrix.cli.work_options import WorkArguments
from matrix.compare.run_parts import launch_weights
from matrix.errors import MatrixError
from matrix.investigate.findings.base import MeasuredRatio
from matrix.investigate.findings.explanation import Explanation
from matrix.investigate.why import why_spec
from matrix.investigate.why_arguments import parse_why_argument
from matrix.results.run_setup import create_next_run_folder


@pytest.fixture
def two_commits(project):
    project.commit({"app.py": "1"}, tag="v1")
    project.commit({"app.py": "2"})
    return project


def test_a_ref_without_its_prefix_gets_a_hint(two_commits):
    with pytest.raises(MatrixError, match="write git:v1"):
        parse_why_argument("v1")
    with pytest.raises(MatrixError, match="Name a Python"):
        parse_why_argument("v9")


def test_git_ignores_only_a_runs_folder_that_matrix_created(two_commits):
    (create_next_run_folder("why") / "run.json").touch()
    assert not two_commits.git("status", "--short", "runs")
    Path("runs/.gitignore").unlink()
    create_next_run_folder("why")
    assert two_commits.git("status", "--short", "runs") == "?? runs/"


@pytest.mark.parametrize(
    ("sides", "verdict"), [(("git:v1", "git:main"), "slower"), (("git:main", "git:v1"), "faster")]
)
def test_the_next_step_is_a_whole_bisect_command(two_commits, sides, verdict):
    work = WorkArguments(["python", "app.py", "a b"], None, None, None, None, False, True, "app:f")
    spec = why_spec(*sides, {"program": "python app.py"}, lambda: "venv")
    found = Explanation(
        workload="app",
        metric="latency",
        folder="",
        baseline=sides[0],
        candidate=sides[1],
        gap=MeasuredRatio(verdict=verdict),
        causes=[{"settings": ["git"], "verdict": verdict}],
    )
    bisect, *others = command_line_advice(found, spec, sides, work, ["threads=1"])
    assert bisect.code == (
        "matrix bisect --git v1..main --set threads=1 --frame app:f --allow-network "
        "-- python app.py 'a b'"
    )
    assert ["Swap" in line.text for line in others] == [True] * (verdict == "faster")


def test_the_bisect_command_holds_no_credential_of_a_request(two_commits):
    request = "curl -H 'Authorization: Bearer gooseberry123' -u ann:damson456 localhost:8123"
    sides, work = ("git:v1", "git:main"), WorkArguments(["python", "app.py"], requests=[request])
    spec = why_spec(*sides, work.settings({}), lambda: "venv")
    found = Explanation(
        **dict.fromkeys(("workload", "metric", "folder", "baseline", "candidate"), ""),
        gap=MeasuredRatio(),
        unresolved=[{"settings": ["git"]}],
    )
    [line] = command_line_advice(found, spec, sides, work, [])
    assert "--request" in line.code and "gooseberry" not in line.code and "damson" not in line.code


@pytest.mark.parametrize("times", [[400, 420, 1290, 380], [500, 500], [7]])
def test_the_parts_of_a_run_add_up_to_its_geometric_mean(times):
    weights = launch_weights(times)
    imports = statistics.fmean([3] * len(times), weights)
    rest = statistics.fmean([time - 3 for time in times], weights)
    assert (imports, imports + rest) == pytest.approx((3, statistics.geometric_mean(times)))


@pytest.mark.slow
def test_two_commits_that_differ_only_in_code_need_one_measurement(project, matrix):
    script = "import time\ndef step(): time.sleep({})\nfor _ in range(12): step()\n"
    project.commit({"app.py": script.format(0.002)}, tag="v1")
    project.commit({"app.py": script.format(0.03)})
    work = (
        "--set",
        "env.API_TOKEN=gooseberry-123",
        "--frame",
        "app:step",
        "--",
        "python",
        "app.py",
    )
    text = " ".join(matrix("why", "git:v1", "git:main", *work).stdout.split())
    assert "which differs in app.py" in text and "Untested" not in text
    assert "matrix bisect --git v1..main" in text and "gooseberry" not in text
    assert "from one call of app:step to the next" in text
    folder = matrix.folder / "runs/why-1"
    ticket = (folder / "report.md").read_text()
    assert "1 measurement in" in ticket and "Layers" not in ticket and "engine:" not in ticket
    assert "Single frames" in (folder / "report.html").read_text()
