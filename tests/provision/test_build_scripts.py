import ctypes
import hashlib
import importlib
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from matrix.images import link_nvrtc


def test_nvrtc_can_be_opened_by_its_bare_name(needs, tmp_path):
    needs(shutil.which("cc"), "a C compiler")
    folder = tmp_path / "nvidia/cuda_nvrtc/lib"
    folder.mkdir(parents=True)
    command = ["cc", "-shared", "-xc", "-", "-o", folder / "libnvrtc.so.11.2"]
    subprocess.run(command, input=b"int answer() { return 7; }", check=True)
    for _ in range(2):
        link_nvrtc.link([str(tmp_path / "absent"), str(tmp_path / "nvidia/*/lib")])
    assert ctypes.CDLL(folder / "libnvrtc.so").answer() == 7


@pytest.fixture
def build_onnxruntime(monkeypatch):
    monkeypatch.syspath_prepend(Path(link_nvrtc.__file__).parent)
    return importlib.import_module("build_onnxruntime")


def test_eigen_is_fetched_by_commit_and_not_by_a_stale_hash(build_onnxruntime, tmp_path):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *identity, *words], cwd=tmp_path, text=True).strip()

    git("init", "-q")
    (tmp_path / "Core").write_text("header")
    git("add", "Core")
    git("commit", "-qm", "Add a header")
    commit, listing = git("rev-parse", "HEAD"), tmp_path / "ort/cmake/deps.txt"
    listing.parent.mkdir(parents=True)
    url = f"file://{tmp_path}/-/archive/{commit}/eigen-{commit}.zip"
    listing.write_text(f"date;https://example.com/d.zip;aa\neigen;{url};{'0' * 40}\n")
    build_onnxruntime.fetch_eigen_by_commit(tmp_path / "ort", tmp_path)
    other, eigen = listing.read_text().split()
    _, archive, digest = eigen.split(";")
    assert other.startswith("date;") and zipfile.ZipFile(archive).read("eigen/Core") == b"header"
    assert hashlib.sha1(Path(archive).read_bytes()).hexdigest() == digest


def test_the_linker_finds_the_cudnn_of_a_wheel(build_onnxruntime, tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libcudnn.so.8").write_text("cudnn")
    monkeypatch.setenv("CUDNN_HOME", str(tmp_path))
    for _ in range(2):
        found = build_onnxruntime.link_cudnn()
        assert (found.name, found.read_text()) == ("libcudnn.so", "cudnn")
