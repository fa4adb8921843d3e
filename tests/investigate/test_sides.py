"""What `matrix why` makes of the things that a user names."""

import sys

import pytest

from matrix.errors import MatrixError
from matrix.investigate.why import why_spec

FILES = {
    "app.py": "",
    ".venv/bin/python": "",
    "prod/Dockerfile": "FROM x",
    "Dockerfile.gpu": "FROM x",
    "requirements.txt": "pillow==11.0.0",
    "environment.yml": "dependencies: [numpy]",
}
PROGRAM = {"program": ["python", "app.py"]}


@pytest.fixture
def sides(matrix, monkeypatch):
    for name, text in FILES.items():
        matrix.write(name, text)
    monkeypatch.chdir(matrix.folder)

    def sides(fast, slow, shared=PROGRAM):
        spec = why_spec(fast, slow, shared, lambda *_: "docker")
        return {
            e.name: {k: v for k, v in e.flat_settings.items() if k not in shared}
            for e in spec.environments
        }

    return sides


@pytest.mark.parametrize(
    ("text", "name", "leaves"),
    [
        (".venv/", ".venv", {"launcher": "host", "interpreter": ".venv/bin/python"}),
        ("prod", "prod/Dockerfile", {"launcher": "docker", "dockerfile": "prod/Dockerfile"}),
        (
            "Dockerfile.gpu",
            "Dockerfile.gpu",
            {"launcher": "docker", "dockerfile": "Dockerfile.gpu"},
        ),
        ("requirements.txt", "requirements.txt", {"launcher": "venv", "packages.pillow": "11.0.0"}),
        (
            "environment.yml",
            "environment.yml",
            {"launcher": "venv", "python.from": "conda-forge", "packages.conda:numpy": "*"},
        ),
        ("team/app:1.4", "team/app:1.4", {"launcher": "docker", "image": "team/app:1.4"}),
        (
            "docker run --cpus 2 team/app",
            "app",
            {"launcher": "docker", "image": "team/app", "cpus": "2"},
        ),
    ],
)
def test_each_kind_is_recognised(sides, text, name, leaves):
    assert sides(sys.executable, text)[name] == leaves


def test_settings_change_the_other_side(sides):
    found = sides(
        "docker run --cpus 1 app", "cpus=null onnxruntime=1.21.0 API_TOKEN=hunter2hunter2"
    )
    assert found["cpus=null,onnxruntime=1.21.0,API_TOKEN=<hidden>"] == {
        "launcher": "docker",
        "image": "app",
        "overlay.onnxruntime": "1.21.0",
        "env.API_TOKEN": "hunter2hunter2",
    }


def test_two_settings_run_a_program_where_its_packages_are_and_a_model_anywhere(sides):
    assert (
        sides("OMP_NUM_THREADS=1", "OMP_NUM_THREADS=2")["OMP_NUM_THREADS=2"]["interpreter"]
        == ".venv/bin/python"
    )
    found = sides("threads=1", "threads=2", {"model": "builtin:stem"})
    assert found["threads=1"] == {"threads": "1", "launcher": "docker"}


@pytest.mark.parametrize(
    ("slow", "said"),
    [
        (".venv", "are the same"),
        ("requirement.txt", "Did you mean 'requirements.txt'?"),
        ("app.py", "The file belongs after --"),
        (".venv/bin", "holds no Python"),
        ("cpu=2", "Did you mean 'cpus'?"),
    ],
)
def test_anything_else_is_refused_with_the_fix(sides, slow, said):
    with pytest.raises(MatrixError) as error:
        sides(".venv", slow)
    assert said in str(error.value)
