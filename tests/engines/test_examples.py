import subprocess
import sys
from pathlib import Path

import pytest

from matrix.provision.plan import resolve_environments
from matrix.spec.load import load_spec

EXAMPLES = Path(__file__).parents[2] / "examples"
NAMES = "browser energy engines fusion int8-dynamic int8-static provider tfjs torch"


@pytest.mark.parametrize("launcher", ["docker", "venv"])
@pytest.mark.parametrize("name", NAMES.split())
def test_it_plans(name, launcher):
    planned = resolve_environments(
        load_spec(EXAMPLES / f"{name}.yaml", lambda: launcher).environments
    )
    assert len(planned) > 1 and not any(item.build.conflict for item in planned)


def test_nobody_else_pays_for_them():
    [first, _] = resolve_environments(
        load_spec(EXAMPLES / "quickstart.yaml", lambda: "docker").environments
    )
    assert not any(word in first.dockerfile for word in ("openvino", "chromium"))
    code = "import sys, matrix.cli.main, matrix.measure.session; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"onnxruntime", "onnx", "openvino", "torch"} & set(loaded)
