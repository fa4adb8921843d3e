import json
import os
import subprocess
import sys

import numpy as np
import pytest

from matrix.errors import MatrixError
from matrix.share.stored_results import require_stored

# Stands in for a Python that has only NumPy and the runtime.
BARE = "import sys\nsys.modules.update(dict.fromkeys(['matrix', 'onnx', 'pydantic', 'yaml', 'scipy']))\n"


def run_script(folder, *arguments, env=None):
    return subprocess.run(
        [sys.executable, "capture.py", *map(str, arguments)],
        cwd=folder,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        check=False,
    )


def test_a_capture_here_and_one_by_the_script_compare(matrix, tiny_model, compared):
    common = ("capture", tiny_model, "--threads", 1, "--launches", 4)
    assert matrix.json(*common)["measurements"][0]["launches"] == 4
    matrix(*common, "--engine", "opencv", "--script", "sent/capture.py")
    tiny_model.unlink()
    script = matrix.folder / "sent/capture.py"
    script.write_bytes(script.read_bytes().replace(b"\n", b"\r\n"))
    variables = {
        "PYTHONPATH": str(matrix.write("bare/sitecustomize.py", BARE).parent),
        "HOME": "/home/planted",
        "OMP_PLANTED_PATH": "/home/planted/lib",
        "ORT_API_KEY": "planted-credential",
    }
    done = run_script(script.parent, env=variables)
    assert done.returncode == 0, done.stderr
    theirs = script.with_name("tiny-1.capture.json")
    assert "planted" not in theirs.read_text()
    summary = compared(matrix.folder / "tiny-1.capture.json", theirs)
    (found,) = summary.comparisons
    assert (found.paired, found.outputs) == (False, "match")
    assert all(item.counters.user_ms + item.counters.system_ms for item in summary.measurements)
    assert not [warning for warning in summary.warnings if "differ" in warning]
    assert {"product", "scores"} <= {layer.name for layer in found.layers}
    assert ("engine", "opencv") in {(item.key, item.candidate) for item in found.differences}


def test_a_script_without_the_model_checks_what_it_is_given(matrix, tiny_model):
    np.save(matrix.folder / "private.npy", np.ones((64, 64), np.float32))
    options = ("--without-model", "--inputs", "private.npy", "--launches", 4)
    matrix("capture", tiny_model, "--script", "capture.py", *options)
    for arguments, cause in (
        ([], "Give the path of tiny.onnx"),
        (["capture.py"], "is not the tiny.onnx that this script was made for"),
        ([tiny_model, "--out", "capture.py"], "nothing is overwritten"),
    ):
        done = run_script(matrix.folder, *arguments)
        assert done.returncode == 3
        assert cause in done.stderr
    assert run_script(matrix.folder, "--unpack", "inside").returncode == 0
    assert not list(matrix.folder.glob("inside/**/*.onnx"))
    assert not json.loads((matrix.folder / "inside/plan.json").read_text())["keep_outputs"]


def test_a_failed_capture_says_why_and_leaves_no_file(matrix, tiny_model):
    failed = matrix("capture", tiny_model, "--device", "abacus", code=3)
    assert "device 'abacus' is not in this onnxruntime" in failed.stderr
    assert not list(matrix.folder.glob("*.json"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:5000], "damaged or cut short"),
        (lambda text: text.replace('"format":1', '"format":2'), "format 2, newer than"),
        (lambda text: text.replace('"wall_ns":', '"wall_ns":-'), "damaged: launches.0.blocks.0"),
    ],
)
def test_a_bad_capture_is_refused_with_the_cause(samples, tmp_path, change, cause):
    path = tmp_path / "bad.json"
    path.write_text(change((samples / "format-1/stem.capture.json").read_text()))
    with pytest.raises(MatrixError, match=cause):
        require_stored(path, tmp_path)


def test_a_script_hides_what_matrix_hides(matrix):
    matrix("capture", "builtin:focus", "--threads", "1", "--launches", "4", "--script", "c.py")
    variables = {"ORT_PAT": "Zq81hhTw", "ORT_CACHE_KEY": "default", "OMP_BYPASS": "Yes-please"}
    command = [sys.executable, "c.py", "--out", "c.json"]
    subprocess.run(command, cwd=matrix.folder, env={**os.environ, **variables}, check=True)
    facts = json.loads((matrix.folder / "c.json").read_text())["description"]["facts"]
    assert [facts[f"env.{name}"] for name in variables] == ["<hidden>", "default", "Yes-please"]
