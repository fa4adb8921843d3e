"""A command that names an image's paths runs on the files in the user's folder."""

import sys

import pytest

from runner.command_line import with_local_paths
from tests.applications import convolutions

PROGRAM = """
import sys, numpy as np, onnxruntime as ort
session = ort.InferenceSession(sys.argv[1])
for _ in range(200):
    session.run(None, {"x": np.ones((1, 8, 32, 32), "f")})
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs the sandbox")
def test_a_program_with_the_paths_of_an_image_runs_in_the_folder(matrix, one_launch):
    matrix.write("main.py", PROGRAM)
    convolutions(matrix.folder / "det.onnx", 2, (1, 8, 32, 32))
    _, summary = one_launch(
        f"launcher: host\ninterpreter: {sys.executable}\n"
        "program: python /in-image/main.py /in-image/det.onnx\n",
        layers=False,
    )
    assert [model.name for model in summary.measurements[0].models] == ["det.onnx"]


def test_a_file_that_the_command_may_create_is_not_mapped_to_a_file_of_the_user(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    (tmp_path / "result.txt").write_text("earlier results")
    words = [str(tmp_path / "out" / "result.txt")]
    assert with_local_paths({"image_folder": None}, words) == words
