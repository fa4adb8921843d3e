"""Starting from what the user has: a model on the command line, a project's files, or Python."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import matrix as package
from tests.applications import convolutions

ROOT = Path(__file__).parents[2]


def test_a_model_and_its_axes_run_and_leave_a_spec_that_does(matrix):
    convolutions(matrix.folder / "net.onnx", 2)
    settings = ("launcher=host", "threads=1", "metric=first", "budget=1ms", "TZ=UTC")
    summary = matrix.json("run", "net.onnx", "inputs=[1,8,8,8],1x8x256x256", *settings)
    assert [item["name"] for item in summary["environments"]] == [
        "inputs=[1,8,8,8]",
        "inputs=1x8x256x256",
    ]
    assert summary["comparisons"][0]["ratio"] > 2 and summary["folder"] == "runs/net-1"
    kept = matrix.json("plan", "runs/net-1/spec.yaml")["environments"]
    assert kept[1]["settings"]["env.TZ"] == "UTC"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["run", "builtin:stem", "treads=1,2"], "Did you mean 'threads'?"),
        (["run", "builtin:stem", "threads"], "is not KEY=VALUE"),
        (["run", "spec.yaml", "threads=1,2"], "Put the setting in the spec"),
        (["run", "compose.yaml"], "`matrix init compose.yaml`"),
        (["why", "TZ=UTC", "TZ=CET"], "one thing to run"),
        (["init", "requirements.txt"], "does not say what to run"),
        (["init", "absent.py"], "does not exist"),
    ],
)
def test_a_slip_is_named(matrix, arguments, said):
    matrix.write("compose.yaml", "services: {a: {image: x}}")
    matrix.write("requirements.txt", "numpy")
    assert said in matrix.json(*arguments, code=2)["error"]


@pytest.mark.parametrize(
    ("arguments", "program", "names"),
    [
        (["ocr.py", "--", "a b.png"], "python ocr.py 'a b.png'", ["here", "deployed"]),
        (["compose.yaml"], "python -m reader --port 80", ["here", "reader"]),
        (["requirements.txt", "--", "python", "ocr.py"], "python ocr.py", ["pinned", "newest"]),
    ],
)
def test_init_starts_from_a_projects_own_files(matrix, compose, arguments, program, names):
    matrix.write("ocr.py", "")
    matrix.write("requirements.txt", "opencv-python-headless==4.10.0.84")
    matrix.write(
        "Dockerfile", 'FROM x\r\nCMD ["python3", "-m", "reader", \\\r\n "--port", "80"]\r\n'
    )
    matrix.write(
        "compose.yaml", "services: {reader: {build: ., environment: {TOKEN: hunter2hunter2}}}"
    )
    matrix("init", "--out", "specs/own.yaml", *arguments)
    planned = matrix.json("plan", "specs/own.yaml")["environments"]
    assert [(item["name"], item["settings"]["program"]) for item in planned] == [
        (n, program) for n in names
    ]
    assert "hunter2" not in (matrix.folder / "specs/own.yaml").read_text()


def test_python_gets_the_typed_summary(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = {"run": "echo $MS", "time": r"(\d+)"}
    summary = package.run(
        {"launcher": "host", "command": command, "energy": None, "matrix": {"env.MS": [2, 3]}}
    )
    assert isinstance(summary, package.Summary) and isinstance(
        summary.comparisons[0], package.Comparison
    )
    assert (summary.comparisons[0].verdict, summary.comparisons[0].ratio) == (
        "slower",
        pytest.approx(1.5),
    )
    assert Path(summary.folder, "report.html").is_file()
    for bad, said in (
        ({"model": "builtin:stem", "treads": 1}, "'threads'"),
        ("absent.yaml", "absent"),
    ):
        with pytest.raises(package.MatrixError, match=said):
            package.run(bad)


def test_every_type_of_the_summary_is_public():
    nested = set(package.Summary.model_json_schema()["$defs"])
    assert set(package.__all__) == {*nested, "Summary", "MatrixError", "run"}
    assert all(getattr(package, name) for name in package.__all__)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("current", "proposed", "passes"),
    [("1.20.1", "1.21.0", False), ("1.21.0", "1.20.1", True)],
)
def test_the_manuals_pytest_gate(matrix, monkeypatch, current, proposed, passes):
    from matrix.workload.model import load_model

    monkeypatch.setenv("MATRIX_LAUNCHER", "venv")
    [recipe] = re.findall(
        r"(?s)```python\n(# test_upgrade.py.*?)```", (ROOT / "docs/python.md").read_text("utf-8")
    )
    matrix.write("test_upgrade.py", recipe)
    (matrix.folder / "detector.onnx").write_bytes(
        load_model("builtin:stem").files.path.read_bytes()
    )
    matrix.write("requirements.txt", f"onnxruntime=={current}")
    matrix.write("requirements-next.txt", f"onnxruntime=={proposed}")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=matrix.folder, capture_output=True, text=True
    )
    assert ("1 passed" if passes else "AssertionError: slower, ") in done.stdout
