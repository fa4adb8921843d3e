"""`extract` follows what a run found, and offers only a script that was seen to reproduce it."""

import json
import re
import subprocess
import sys

import onnx
import pytest

from matrix.workload.builtin import GraphBuilder
from tests.diverging_models import APPROXIMATE, GELU, growing_error

MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"
HERE = "model: m.onnx\nlauncher: host\nthreads: 1\n"


@pytest.mark.slow
def test_changed_outputs_are_followed_unasked_to_a_script_that_shows_them(matrix, one_launch):
    onnx.save(growing_error(), matrix.folder / "m.onnx")
    one_launch(f"{HERE}matrix: {{options.{APPROXIMATE}: [0, 1]}}", layers=False)
    said = matrix("extract", "run", "--out", "out").stdout
    found = json.loads((matrix.folder / "out/extract.json").read_text())
    assert (found["change"], found["first_divergence"]) == ("outputs", "wave")
    assert found["nodes"] == [*GELU, "stretch", "wave"]
    assert "For a ticket" in said and "reproduces the finding" in said
    printed = [found["script_check"][side] for side in ("baseline", "candidate")]
    old, new = (float(re.search(r": (\S+) at \[", text)[1]) for text in printed)
    assert abs(old - new) > 1e-3 and "The outputs differ" in printed[1]
    assert {path.name for path in (matrix.folder / "out/extract").iterdir()} == {
        *("model.onnx", "inputs.npz", "repro.py")
    }


def test_a_script_that_does_not_reproduce_is_not_offered(matrix, one_launch):
    """repro.py runs no `setup` file, and here that is what changes the outputs."""
    graph = GraphBuilder()
    graph.node("Neg", "images")
    onnx.save(graph.model("m", [4], [4]), matrix.folder / "m.onnx")
    matrix.write(
        "double.py",
        "import onnxruntime\nrun = onnxruntime.InferenceSession.run\n"
        "onnxruntime.InferenceSession.run = lambda *given: [2 * own for own in run(*given)]\n",
    )
    one_launch(HERE + "environments: {a: {}, b: {setup: double.py}}", layers=False)
    said = " ".join(matrix("extract", "run", code=4).stdout.split())
    assert "not fit for a ticket: the script's outputs match on the two sides" in said
    assert "matrix bundle" not in said and "python extract/repro.py" not in said


@pytest.mark.slow
def test_a_slowdown_is_reproduced_by_the_script(matrix, launcher):
    axes = "onnxruntime=1.20.1,1.21.0", "threads=1", f"launcher={launcher}"
    matrix("run", "builtin:stem", *axes, "--out", "run")
    assert "no differing outputs" in matrix("extract", "run", "--outputs", code=2).stderr
    found = matrix.json("extract", "run")
    assert (found["change"], found["nodes"]) == ("slower", ["norm1"])
    old, new = (
        float(found["script_check"][side].split()[-2]) for side in ("baseline", "candidate")
    )
    assert found["script_check"]["reproduces"] and new > 1.5 * old


@pytest.mark.slow
def test_a_quantised_transformer_is_cut_to_a_few_layers_that_still_differ(matrix):
    releases = {"baseline": "1.18.1", "candidate": "1.32.0"}
    axes = f"onnxruntime={','.join(releases.values())}", "threads=1", "launcher=venv"
    [compared] = matrix.json("run", MINILM, *axes, "--budget", "5s", "--out", "run")["comparisons"]
    assert compared["outputs"] == "differ"
    found = matrix.json("extract", "run")
    assert found["change"] == "outputs" and found["script_check"]["reproduces"]
    assert len(found["nodes"]) < 100 and found["model_bytes"] < 3e6
    for side, release in releases.items():
        tool = [sys.executable, "-m", "uv", "run", "--no-project", "--isolated"]
        packages = [
            "--with",
            f"onnxruntime=={release}",
            *["--with", "numpy<2"] * (side == "baseline"),
        ]
        script = [*tool, *packages, "python", found["script"], side, "--any-version"]
        printed = subprocess.check_output(script, cwd=matrix.folder, text=True)
        assert printed.startswith(f"onnxruntime {release}")
    assert "The outputs differ" in printed
