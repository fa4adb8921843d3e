"""Real installs from a small index of made-up packages, and plans that must not surprise."""

import functools
import io
import json
import os
import subprocess
import sys
import tarfile
import threading
import zipfile
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import uv

from matrix.progress import Progress
from matrix.provision.build import provision
from matrix.provision.building.context import read_build_script
from matrix.provision.plan import resolve_environments


def publish(index, name, file, data):
    (index / name).mkdir(parents=True)
    (index / name / file).write_bytes(data)
    (index / name / "index.html").write_text(f'<a href="{file}">{file}</a>')


def publish_wheel(index, name, module, requires=()):
    stem, data = f"{name.replace('-', '_')}-99", io.BytesIO()
    about = [
        f"Metadata-Version: 2.1\nName: {name}\nVersion: 99",
        *(f"Requires-Dist: {r}" for r in requires),
    ]
    with zipfile.ZipFile(data, "w") as wheel:
        wheel.writestr(f"{module}.py", f"print('{name}')")
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(about))
        wheel.writestr(
            f"{stem}.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        )
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    publish(index, name, f"{stem}-py3-none-any.whl", data.getvalue())


@pytest.fixture
def index(tmp_path):
    index = tmp_path / "index"
    publish_wheel(index, "trainer", "trainer", ["opencv-python", "helper"])
    for name, module in (
        ("opencv-python", "cv2"),
        ("opencv-python-headless", "cv2"),
        ("helper", "helper"),
        ("numpy", "numpy"),
    ):
        publish_wheel(index, name, module)
    return index


def installed(folder):
    return sorted(path.name.partition("-")[0] for path in folder.rglob("*.dist-info"))


def test_a_dependency_does_not_replace_the_runtime_in_a_virtualenv(load, index):
    spec = load(f"launcher: venv\nengine: opencv\npackages: [trainer]\nindexes: {index.as_uri()}")
    planned = resolve_environments(spec.environments)
    provision(planned, Progress())
    wanted = ["helper", "numpy", "opencv_python_headless", "trainer"]
    assert installed(planned[0].build.virtualenv.folder) == wanted


@pytest.fixture
def step(tmp_path):
    """Runs step.sh on this machine, with its folders moved under tmp_path."""
    home = tmp_path / "home"
    (home / "tools/bin").mkdir(parents=True)
    (home / "system-python").write_text(sys.executable)
    text = (
        read_build_script("step.sh")
        .replace("/opt/matrix", str(home))
        .replace(" /src", f" {tmp_path}/src")
    )
    (home / "step.sh").write_text(text.replace("/tmp/matrix-cache", str(tmp_path / "xdg")))

    def step(*arguments, **variables):
        return subprocess.run(
            ["sh", home / "step.sh", *arguments], env={**os.environ, **variables}
        ).returncode

    return step


def test_nor_in_an_image(build, step, index, tmp_path):
    dockerfile = build("opencv: {build: true}\npackages: [trainer]").context.dockerfile
    [line] = (line for line in dockerfile.splitlines() if '"trainer"' in line)
    (tmp_path / "home/tools/bin/uv").symlink_to(uv.find_uv_bin())
    assert step("python", "any", "") == 0
    assert step(*json.loads(line[4:])[2:], UV_DEFAULT_INDEX=index.as_uri()) == 0
    assert installed(tmp_path / "home/env") == ["helper", "numpy", "trainer"]


def test_only_the_other_distributions_are_excluded(build):
    on_gpu = build("device: cuda\npackages: [ultralytics]").install_plan.excluded
    assert "onnxruntime" in on_gpu and not {"onnxruntime-gpu", "opencv-python"} & set(on_gpu)
    listed = build("engine: opencv\npackages: [opencv-python, a]").install_plan.excluded
    assert "opencv-python-headless" in listed and "opencv-python" not in listed


@pytest.fixture
def served(tmp_path):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_sources_come_from_the_first_index_that_has_them(step, served, tmp_path):
    stand_in = tmp_path / "home/tools/bin/uv"
    stand_in.write_text(f'#!/bin/sh\nshift 9\nexec "{sys.executable}" -m unearth "$@"')
    stand_in.chmod(0o755)
    for name, release in (("own", 1), ("main", 2)):
        data = io.BytesIO()
        with tarfile.open(fileobj=data, mode="w:gz") as archive:
            archive.addfile(tarfile.TarInfo(f"tree/from-{name}"))
        publish(tmp_path / name, "sources", f"sources-{release}.tar.gz", data.getvalue())
    empty, own, main = (f"{served}/{name}" for name in ("empty", "own", "main"))
    indexes = {"UV_INDEX": f"{empty} {own}", "UV_DEFAULT_INDEX": main}
    assert step("source_release", "sources", **indexes) == 0
    assert os.listdir(tmp_path / "src") == ["from-own"]
    assert step("source_release", "sources==2", **indexes) == 0
    assert (tmp_path / "src/from-main").exists()
    assert step("source_release", "sources==3", **indexes) == 1


def test_stages_and_commands_share_one_opencv_build(plans):
    planned = plans(
        "opencv: {build: true}\nenvironments: {a: , b: {stages: yolo}, c: {command: ls}}"
    )
    assert len({item.build for item in planned}) == 1


@pytest.mark.parametrize(
    ("suffix", "cudnn", "from_wheel"),
    [
        ("cudnn9", "8", True),
        ("cudnn", "8", True),
        ("cudnn8", "8", False),
        ("cudnn8", "null", False),
        ("base", "null", True),
    ],
)
def test_cudnn_on_an_image_named_by_hand(build, suffix, cudnn, from_wheel):
    text = f"engine: opencv\ncuda: {{version: 12.2, runtime: 'mine:12.2-{suffix}'}}\ncudnn: {cudnn}"
    assert build(text).install_plan.cuda.wheels == ("nvidia-cudnn-cu12==8.*",) * from_wheel


def test_cuda_13_needs_a_python_that_its_onnxruntime_has_wheels_for(build):
    assert build("cuda: 13.0\npython: 3.10").conflict.endswith("python: 3.11.")
    assert not build("cuda: 13.0").conflict


def test_what_each_engine_installs(build):
    assert build("openvino: 2025.4").install_plan.installs[0].requirements == (
        "openvino==2025.4.*",
        "numpy",
    )
    assert "intel-opencl-icd" in build("engine: openvino\ndevice: gpu").install_plan.apt
    in_browser = build("engine: onnxruntime-web").install_plan
    assert (in_browser.apt, in_browser.installs, in_browser.numpy) == (("chromium",), (), "numpy")
