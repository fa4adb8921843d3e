"""A name that is not UTF-8 is refused by name where it must be written down, and else harms nothing."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from matrix.errors import MatrixError
from matrix.measure.session import run_spec
from matrix.progress import Progress
from matrix.spec.load import load_spec

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
LATIN_1 = os.fsdecode(b"caf\xe9")
RELEASED = Path(__file__).parents[1] / "samples/format-1/run"


@pytest.mark.parametrize(
    "command",
    [
        ("init", f"{LATIN_1}.py"),
        ("init", "app.py", "--", f"{LATIN_1}.jpg"),
        ("run", f"{LATIN_1}.onnx", "launcher=host"),
        ("report", LATIN_1, "--json"),
    ],
)
def test_a_command_names_it(matrix, command):
    for name in ("app.py", f"{LATIN_1}.py", f"{LATIN_1}.onnx"):
        matrix.write(name, "import onnxruntime")
    shutil.copytree(RELEASED, matrix.folder / LATIN_1)
    said = matrix(*command, code=2).stderr
    assert "'caf\\xe9" in said and "Rename the file" in said
    assert not (matrix.folder / "matrix.yaml").exists()


@pytest.mark.parametrize(("spec", "out"), [(f"{LATIN_1}/s.yaml", "out"), ("s.yaml", LATIN_1)])
def test_a_run_is_refused_before_it_measures(matrix, spec, out):
    loaded = load_spec(matrix.write(spec, "command: 'true'"), lambda: "host")
    with pytest.raises(MatrixError, match=r"caf\\xe9.* is not valid UTF-8"):
        run_spec(loaded, "s", matrix.folder / out, Progress())
    assert not (matrix.folder / out).exists()


def test_one_among_a_commands_files_or_in_a_variable_is_measured(matrix, one_launch, monkeypatch):
    matrix.write(f"data/{LATIN_1}", "7")
    monkeypatch.setenv("OMP_PLACE_NAME", LATIN_1)
    run, summary = one_launch(
        "{launcher: host, command: {run: cat data/*, files: data, time: (7)}}"
    )
    assert summary.measurements[0].mean_ms == 7
    assert run.fingerprint("command", "default").facts["env.OMP_PLACE_NAME"] == "caf\\xe9"
