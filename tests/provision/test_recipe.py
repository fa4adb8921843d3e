import pytest

from matrix.machine.gpu import Gpu


@pytest.mark.parametrize(
    ("text", "requirements"),
    [
        ("", ("onnxruntime", "numpy")),
        ("opencv: 4.6.0", ("opencv-python-headless==4.6.0.*", "numpy<2")),
        ("opencv.contrib: true", ("opencv-contrib-python-headless", "numpy")),
        ("device: openvino", ("onnxruntime-openvino", "numpy")),
        ("onnxruntime: 1.18.1\npackages: [numpy]", ("onnxruntime==1.18.1.*", "numpy<2")),
        ("onnxruntime: 1.18.1\npackages: [numpy>=1.2]", ("onnxruntime==1.18.1.*", "numpy>=1.2,<2")),
        ("packages: [numpy==1.24.4]", ("onnxruntime", "numpy==1.24.4.*")),
        ("packages: [onnxruntime==1.16.3]", ("onnxruntime==1.16.3.*", "numpy<2")),
        (
            "onnxruntime: 1.21.0\npackages: [onnxruntime-gpu, a]",
            ("a", "onnxruntime==1.21.0.*", "numpy"),
        ),
    ],
)
def test_what_is_installed(build, text, requirements):
    assert build(text).install_plan.installs[-1].requirements == requirements


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ("onnxruntime: 1.18.1\npackages: [numpy==2.1.0]", "numpy==1.26.4."),
        ("onnxruntime: 1.18.1\npackages: [numpy>=2]", "numpy==1.26.4."),
        ("packages: ['numpy>=1.2,<2']\npython: 3.13", "python: 3.12."),
        ("onnxruntime: 1.21.0\nopencv: 4.5.1", "a newer opencv."),
        ("device: cuda\nopencv.flags: -DWITH_CUDA=OFF", "WITH_CUDA: ON."),
        (
            "opencv.flags: -DCUDA_ARCH_BIN=${ARCH}",
            "`opencv.flags.CUDA_ARCH_BIN: VALUE` in the spec.",
        ),
    ],
)
def test_conflicts(build, text, ending):
    assert build(text).conflict.endswith(f"Smallest change that works: {ending}")


@pytest.mark.parametrize(
    ("text", "base", "python"),
    [
        ("", "python:3.11-slim-bookworm", None),
        ("python: 3.10", "python:3.10-slim-bookworm", "3.10"),
        ("python: 3.10.12", "python:3.10.12-slim-bookworm", "3.10.12"),
        ("python: 3.10.6", "python:3.11-slim-bookworm", "3.10.6"),
        ("python: 3.8.10", "python:3.11-slim-bookworm", "3.8.10"),
        ("python: {version: 3.11.3, from: system}", "python:3.11.3-slim", "3.11.3"),
        ("opencv: 4.5.1", "python:3.9-slim-bookworm", "3.9"),
        ("python: 3.12\nbase: ubuntu:22.04", "ubuntu:22.04", "3.12"),
    ],
)
def test_base_and_python(build, text, base, python):
    recipe = build(text).install_plan
    assert (recipe.base, recipe.python) == (base, python)


def test_the_machines_base_yields_to_the_specs(build, monkeypatch):
    monkeypatch.setenv("MATRIX_BASE", "mine:1")
    assert [build(text).install_plan.base for text in ("", "base: own")] == ["mine:1", "own"]


def test_a_conda_file_can_always_reach_conda_forge(build, tmp_path):
    (tmp_path / "e.yml").write_text("channels: [pytorch]\ndependencies: [python=3.10, mkl 2024]")
    recipe = build("packages: e.yml").install_plan
    assert (recipe.channels, recipe.conda) == (
        ("pytorch", "conda-forge"),
        ("python=3.10", "mkl=2024"),
    )


def test_pasted_opencv_flags(build):
    flags = "-DWITH_TBB=ON -DCMAKE_INSTALL_PREFIX=$HOME -DBUILD_opencv_python3=NO"
    text = f"device: cuda\nopencv:\n  version: 4.10.0\n  flags: {flags}"
    (opencv,) = build(text, (Gpu("card", "550.1", "8.6"),)).install_plan.compiles
    assert opencv.command[-2:] == ("--", "WITH_TBB=ON")
    assert {"CUDA_ARCH_BIN=8.6", "OPENCV_DNN_CUDA=ON"} <= set(opencv.command)
    assert "libtbb-dev" in opencv.toolchain
    assert [note.split(":")[0] for note in opencv.notes] == [
        "CMAKE_INSTALL_PREFIX",
        "BUILD_opencv_python3",
        "Added to your build flags",
    ]


def test_onnxruntime_from_source(build):
    (source,) = build(
        "onnxruntime: {version: 1.21.0, compiler: gcc-12, flags: {A: 1}}"
    ).install_plan.compiles
    assert source.repositories["onnxruntime"][1] == "v1.21.0"
    assert source.command[:3] == ("env", "CC=gcc-12", "CXX=g++-12")
    assert source.command[-2:] == ("--cmake_extra_defines", "A=1")
