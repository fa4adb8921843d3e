import pytest

from matrix.errors import MatrixError
from matrix.provision import plan as planning
from matrix.provision.versions import listed_packages, markers
from matrix.spec.load import load_spec

LINUX = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("MATRIX_CACHE", str(tmp_path / "cache"))

    def load(text, files=None, work="model: builtin:stem"):
        for name, data in {"spec.yaml": f"{text}\n{work}\n", **(files or {})}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return load_spec(tmp_path / "spec.yaml", lambda *_: "docker")

    return load


@pytest.fixture
def settings(load):
    return lambda *args: load(*args).environments[0].settings


@pytest.fixture
def target(monkeypatch):
    """Where the environment is built, whichever machine runs the tests."""
    variables = {**LINUX, "platform_machine": "x86_64"}
    for module in (markers, listed_packages):
        monkeypatch.setattr(module, "marker_variables", lambda _: variables)
    return variables


@pytest.fixture
def planned(load, target, monkeypatch):
    monkeypatch.setattr(planning, "machine_gpus", lambda _: ())
    return lambda *args, **more: planning.resolve_environments(load(*args, **more).environments)[0]


@pytest.fixture
def refusal(load, tmp_path):
    def refusal(*args):
        with pytest.raises(MatrixError) as caught:
            load(*args)
        return str(caught.value).replace(str(tmp_path / "_")[:-1], "")

    return refusal
