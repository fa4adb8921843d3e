"""A program that cannot be timed is told why, and what to do."""

import pytest

from tests.applications import OPEN

CHILD = "import multiprocessing as m\ndef work():\n    %s\nchild = m.get_context('fork').Process(target=work)\nchild.start(); child.join()"


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("x = 1\nraise ValueError('no receipt')", "crashed at app.py:2: ValueError: no receipt."),
        ("import absent", "No module named 'absent'. Install that package in this environment"),
        ("input()", "Pipe the program's input into `matrix why`"),
        (
            "import argparse; argparse.ArgumentParser().error('x')",
            "exited with code 2. Check its arguments",
        ),
        (OPEN + "for _ in range(30): frame()\n1 / 0", "ZeroDivisionError"),
        ("import time; time.sleep(99)", "began no inference in 3 s, and has not ended"),
    ],
    ids=[
        "crash",
        "import",
        "input",
        "usage",
        "later",
        "server",
    ],
)
def test_the_message_names_the_cause(program, script, said):
    _, summary = program(script, "timeout: 4s" if "sleep(99)" in script else "")
    assert said in summary.environments[0].error


@pytest.mark.slow
def test_a_child_that_never_ends_is_found_before_the_timeout(program):
    run, summary = program(OPEN + CHILD % "while True: frame()")
    assert [model.name for model in summary.measurements[0].models] == ["det.onnx", "rec.onnx"]
    assert run.manifest.seconds < 30


@pytest.mark.slow
@pytest.mark.parametrize("script", ["print('hello')", OPEN], ids=["no model", "no inference"])
def test_a_program_without_an_inference_is_timed_as_a_whole(program, script):
    _, summary = program(script)
    assert summary.environments[0].error is None and summary.measurements[0].value > 0


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ("program: ./ap.py", "Did you mean 'app.py'?"),
        ("program: X=1", "names no command"),
        ("program: {run: python app.py, frame: step}", "MODULE:FUNCTION"),
        ("program: python", "names no script"),
        ("program: python app.py > log", "no shell runs the program"),
        ("program: python ap.py", "Did you mean 'app.py'?"),
        ("program: python app.py\nthreads: 1", "your own program decides this"),
        ("program: python app.py\nmodel: builtin:stem", "your own program decides this"),
        ("program: python app.py\nmetric: energy", "needs a model"),
    ],
)
def test_a_spec_that_cannot_run_a_program_is_refused(matrix, spec, said):
    matrix.write("app.py", "")
    matrix.write("spec.yaml", f"launcher: host\n{spec}")
    error = matrix("plan", "spec.yaml", code=2).stderr
    assert said in error and "spec.yaml:" in error
