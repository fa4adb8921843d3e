"""`matrix why` on a program in this Python."""

import json
import subprocess
import sys

import onnx
import pytest

from tests.applications import OPEN, convolutions, write_application

HERE = ("--set", f"interpreter={sys.executable}", "--set", "launcher=host")


def test_piped_input_reaches_every_launch_and_harmless_differences_are_cleared(matrix):
    script = OPEN + "for line in sys.stdin: print('got', line.strip()); frame(); time.sleep(0.1)"
    write_application(matrix.folder, script)
    arguments = ("why", "TZ=UTC", "TZ=GMT", *HERE, "--set", "tolerance=90%", "--json")
    process = matrix.start(*arguments, "--", "python", "app.py", stdin=subprocess.PIPE)
    found = json.loads(process.communicate("one\ntwo\nthree\n")[0])
    [compared] = found["comparisons"]
    assert compared["verdict"] == "same" and "whole runs of 3 frames" in compared["scope"]
    assert [own["settings"] for own in found["cleared"]] == [["env.TZ"]]
    for log in matrix.folder.glob("runs/why-1/environments/*/run.log"):
        assert log.read_text() == "got one\ngot two\ngot three\n" * compared["launches"]


def test_the_flags_reach_the_program_and_say_what_they_allow(matrix):
    write_application(matrix.folder, "open('wrote', 'w'); raise SystemExit(1)")
    done = matrix("why", "AA=1", "AA=2", *HERE, "--allow-writes", "--", "python", "app.py", code=3)
    assert (matrix.folder / "wrote").exists() and "can change your real files" in done.stderr


def test_a_budget_is_the_comparisons_to_use(matrix, monkeypatch):
    from matrix.investigate import experimenter
    from matrix.investigate.why import explain_why, why_spec
    from matrix.progress import Progress

    def stop(prepared, run, progress, effort, supervisors):
        raise LookupError(effort.budget)

    monkeypatch.chdir(matrix.folder)
    monkeypatch.setattr(experimenter, "build_and_measure", stop)
    spec = why_spec("threads=1", "threads=2", {"model": "builtin:stem"}, lambda: "host")
    with pytest.raises(LookupError, match=r"^600"):
        explain_why(spec.with_budget(600), None, Progress(), False, False)


def odd_model(path):
    convolutions(path, 2, (1, 8, 32, 32))
    model = onnx.load(path)
    model.graph.node.append(onnx.helper.make_node("Erf", ["y"], ["z"], 'say "hi" \\d'))
    model.graph.output[0].name = "z"
    onnx.save(model, path)


@pytest.mark.slow
def test_a_quote_in_a_nodes_name_is_read_from_an_old_profile(matrix, one_launch):
    odd_model(matrix.folder / "odd.onnx")
    run, _ = one_launch("model: odd.onnx\nonnxruntime: 1.22.0")
    [launch] = run.launches.completed("odd", "default")
    assert 'say "hi" \\d' in {layer.name for layer in launch.profile.layers}


@pytest.mark.parametrize("fault", ["raise ValueError('no profile')", "os.abort()"])
def test_a_failed_layer_pass_keeps_the_verdict(matrix, one_launch, fault):
    odd_model(matrix.folder / "odd.onnx")
    matrix.write(
        "setup.py",
        f"import os, onnxruntime\ndef fail(self): {fault}\nonnxruntime.InferenceSession.end_profiling = fail",
    )
    _, summary = one_launch(
        "launcher: host\nmodel: odd.onnx\nsetup: setup.py\nmatrix: {threads: [1, 2]}"
    )
    assert summary.comparisons[0].ratio and not summary.comparisons[0].layers
    for environment in summary.environments:
        assert environment.status == "ok" and "layers could not be timed" in environment.notes[-1]


def test_why_itself_writes_nothing_to_the_home_folder(matrix, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    write_application(matrix.folder)
    variables = {"HOME": str(home), "MATRIX_CACHE": str(matrix.folder / "cache")}
    done = matrix(
        "why", "AA=1", "AA=2", *HERE, "--budget", "1s", "--", "python", "app.py", env=variables
    )
    assert "too few launches" in done.stdout and "Run again with --budget" in " ".join(
        done.stdout.split()
    )
    assert not list(home.iterdir())


@pytest.mark.slow
def test_following_the_advice_on_a_short_budget_ends_with_the_cause(matrix):
    write_application(matrix.folder, OPEN + "for _ in range(50): frame()")
    why = ("why", "NAP=0", "NAP=0.02", *HERE)
    found = matrix.json(*why, "--budget", "2s", "python", "app.py")
    for _ in range(3):
        if not found["causes"]:
            found = matrix.json(
                *why, "--budget", f"{found['advice']['budget']}s", "python", "app.py"
            )
    assert [cause["settings"] for cause in found["causes"]] == [["env.NAP"]]
