import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import uv

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    return subprocess.run(
        list(map(str, command)), cwd=cwd, check=True, stdout=subprocess.PIPE
    ).stdout


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installed_outside_the_checkout_it_runs(tmp_path, origin):
    tool = uv.find_uv_bin()
    source = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        run(tool, "build", "--out-dir", tmp_path, ROOT, cwd=tmp_path)
        [source] = tmp_path.glob("*.whl")
        assert "matrix/runner/engines/web/page.js" in zipfile.ZipFile(source).namelist()
        tops = {name.partition("/")[0] for name in zipfile.ZipFile(source).namelist()}
        assert {top for top in tops if not top.endswith(".dist-info")} == {"matrix"}
    run(tool, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(tool, "pip", "install", "--python", "env", source, cwd=tmp_path)
    (tmp_path / "spec.yaml").write_text("model: builtin:stem\nonnxruntime: 1.21.0\nmetric: first")
    summary = json.loads(
        run(tmp_path / "env/bin/matrix", "run", "spec.yaml", "--json", cwd=tmp_path)
    )
    assert summary["measurements"][0]["runtime"] == "onnxruntime 1.21.0"
