import os

import pytest
from onnx import TensorProto, helper

from matrix.provision import network
from matrix.provision import plan as planning
from matrix.spec.load import load_spec
from matrix.workload.model import load_model
from matrix.workload.work_files import WorkFilesBuilder


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MATRIX_CACHE", str(tmp_path / "cache"))
    load_model.cache_clear()
    yield
    load_model.cache_clear()


@pytest.fixture
def plain_machine(monkeypatch):
    """No base, index or proxy of this machine's own."""
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_", "MATRIX_BASE")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(network, "_pip_configuration", dict)


@pytest.fixture
def load(tmp_path):
    def load(text, model="builtin:stem"):
        (tmp_path / "spec.yaml").write_text(f"{text}\nmodel: {model}\n", "utf-8")
        return load_spec(tmp_path / "spec.yaml", lambda: "docker")

    return load


@pytest.fixture
def plans(load, monkeypatch, plain_machine):
    def plans(text, gpus=()):
        monkeypatch.setattr(planning, "machine_gpus", lambda _: gpus)
        return planning.resolve_environments(load(text).environments)

    return plans


@pytest.fixture
def build(plans):
    return lambda *args: plans(*args)[0].build


@pytest.fixture
def work(load):
    def work(text="", model="m.onnx", seed=0):
        return WorkFilesBuilder(seed).make(load(text, model).environments[0])

    return work


@pytest.fixture
def save_model(tmp_path):
    """Writes m.onnx. Each input is `name=(type, shape)`."""

    def save_model(nodes=(), weights=(), **inputs):
        values = [
            helper.make_tensor_value_info(name, getattr(TensorProto, kind), shape)
            for name, (kind, shape) in inputs.items()
        ]
        nodes = nodes or [helper.make_node("Identity", [values[0].name], ["y"])]
        output = helper.make_empty_tensor_value_info("y")
        model = helper.make_model(helper.make_graph(nodes, "m", values, [output], weights))
        (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
        return model

    return save_model
