"""`matrix init` on the files of a project."""

import pytest
import yaml

from matrix.errors import MatrixError
from matrix.workload.project_spec import render_project_spec


@pytest.fixture
def started(matrix, monkeypatch):
    monkeypatch.chdir(matrix.folder)
    return lambda source, model=None, folder=".": yaml.safe_load(
        render_project_spec(source, model, [], matrix.folder / folder)
    )


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("listed", "model", "engine"),
    [
        (["opencv-python-headless", "onnxruntime==1.20.1"], "builtin:stem", "onnxruntime"),
        (["opencv-python", "torch", "openvino", "onnxruntime-gpu"], "builtin:stem", "onnxruntime"),
        (["opencv-python", "openvino"], "builtin:stem", "openvino"),
        (["opencv-python", "torch"], "builtin:stem", "opencv"),
        (["torch", "numpy"], "builtin:stem", "onnxruntime"),
        (["onnxruntime", "torch"], "net.pt2", "torch"),
        (["opencv-python", "torch"], None, "torch"),
    ],
)
def test_the_runtime_does_not_depend_on_the_order_of_lines(matrix, started, listed, model, engine, order):  # fmt: skip
    for name, text in {"requirements.txt": "\n".join(listed[::order]), "app.py": "", "net.pt2": ""}.items():  # fmt: skip
        matrix.write(name, text)
    newest = started("requirements.txt", model)["environments"]["newest"]
    assert (newest["engine"], newest[engine]) == (engine, "latest")


def test_the_choice_of_a_runtime_is_told(matrix):
    matrix.write("requirements.txt", "opencv-python-headless\nonnxruntime==1.20.1")
    said = " ".join(matrix("init", "requirements.txt", "--model", "builtin:stem").stdout.split())
    assert "upgrade of onnxruntime. requirements.txt also lists opencv" in said


@pytest.mark.parametrize("source", ["app/Dockerfile", "app/gpu.Dockerfile", "app"])
def test_a_dockerfile_or_its_folder(matrix, started, source):
    file = "app/Dockerfile" if source == "app" else source
    matrix.write(file, 'FROM x\nCMD ["python", "-m", "reader"]')
    found = started(source)
    assert found["environments"]["deployed"] == {"launcher": "docker", "dockerfile": file}
    assert found["program"] == {"run": "python -m reader", "folder": "app"}
    assert started(source, "builtin:stem")["model"] == "builtin:stem"


def test_a_docker_run_line(matrix, started):
    matrix.write("app.py", "")
    line = "$ sudo docker run -v $PWD:/app my/app:1 python app.py"
    matrix("init", line, "--out", "specs/own.yaml")
    deployed = matrix.json("plan", "specs/own.yaml")["environments"][1]["settings"]
    assert (deployed["program"], deployed["mounts./app"]) == ("python app.py", str(matrix.folder))
    with pytest.raises(MatrixError, match="holds a credential"):
        started("docker run -e API_TOKEN=hunter2hunter2 app", "builtin:stem")


def test_other_text_is_not_called_a_damaged_model(matrix):
    matrix.write("Pipfile", "[packages]\nonnxruntime = '*'")
    said = matrix.json("init", "Pipfile", "--model", "builtin:stem", code=2)["error"]
    assert "Pipfile is text of a kind that `init` does not read" in said


def test_the_program_of_a_docker_run_line_is_found_in_its_mounted_working_folder(matrix, started):
    matrix.write("app/app.py", "")
    spec = started("docker run -v $PWD/app:/app -w /app my/app:1 python app.py")
    assert spec["program"] == {"run": "python app.py", "folder": "app"}


def test_an_unquoted_docker_run_line_is_told_to_add_quotes(matrix):
    done = matrix("init", "sudo", "-E", "docker", "run", "--rm", "my/app:1", code=2)
    assert "Put quotes around the whole `docker run` line" in done.stderr
