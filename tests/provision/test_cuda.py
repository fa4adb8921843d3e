import pytest

from matrix.catalogue import load_catalogue
from matrix.machine.gpu import Gpu

ORT, OPENCV = "device: cuda\n", "device: cuda\nengine: opencv\n"


@pytest.mark.parametrize(
    ("text", "tag", "wheels"),
    [
        (ORT, "12.8.1-cudnn-runtime-ubuntu22.04", ()),
        ("cuda: 11.2", "11.2.2-cudnn8-runtime-ubuntu20.04", ()),
        ("cuda: 11.8", "11.8.0-cudnn8-runtime-ubuntu22.04", ()),
        ("cuda: 12.3", "12.3.2-cudnn9-runtime-ubuntu22.04", ()),
        ("cuda: 12.6.1", "12.6.1-cudnn-runtime-ubuntu22.04", ()),
        ("cuda: 13.0", "13.0.0-cudnn-runtime-ubuntu22.04", ()),
        ("cuda: 12.1", "12.1.1-runtime-ubuntu22.04", ("nvidia-cudnn-cu12==9.*",)),
        ("cuda: 12.4\ncudnn: 9.1", "12.4.1-runtime-ubuntu22.04", ("nvidia-cudnn-cu12==9.1.*",)),
        (ORT + "onnxruntime: 1.18.1", "11.8.0-cudnn8-runtime-ubuntu22.04", ()),
        (ORT + "packages: [onnxruntime-gpu==1.18.1]", "11.8.0-cudnn8-runtime-ubuntu22.04", ()),
        (OPENCV + "opencv: 4.6.0", "11.8.0-cudnn8-runtime-ubuntu22.04", ()),
    ],
)
def test_images(build, text, tag, wheels):
    recipe = build(text).install_plan
    assert (recipe.base, recipe.cuda.wheels) == (f"nvidia/cuda:{tag}", wheels)


def test_every_release_in_the_catalogue_compiles_in_devel_and_runs_in_runtime(plans):
    releases = list(load_catalogue()["cuda"]["images"])
    for release, item in zip(releases, plans(f"{OPENCV}matrix: {{cuda: {releases}}}"), strict=True):
        runtime, devel = item.build.context.bases
        assert runtime.startswith(f"nvidia/cuda:{release}.")
        assert devel == runtime.replace("-runtime-", "-devel-") != runtime
        assert f"FROM {devel} AS toolchain" in item.dockerfile


def test_a_newer_release_can_be_spelled_out(build):
    recipe = build(OPENCV + "cuda: {version: 14.0, runtime: 'c:14-cudnn-runtime-u'}").install_plan
    assert (recipe.base, recipe.cuda.devel) == ("c:14-cudnn-runtime-u", "c:14-cudnn-devel-u")


def test_without_an_image_cuda_comes_from_conda_or_wheels(build):
    assert build("cuda: 12.4\nbase: debian:12").install_plan.cuda.conda[:2] == (
        "cuda-version=12.4",
        "cudnn=9",
    )
    toolkit, cudnn = build("cuda: 12.4\nlauncher: venv").install_plan.cuda.wheels
    assert (toolkit.partition("==")[2], cudnn) == ("12.4.*", "nvidia-cudnn-cu12==9.*")


@pytest.mark.parametrize(
    ("cuda", "wheel"), [("11.8", "<1.19"), ("12.4", ">=1.19,<1.27"), ("13.0", ">=1.27")]
)
def test_the_gpu_wheel_follows_cuda(build, cuda, wheel):
    assert (
        build(f"cuda: {cuda}").install_plan.installs[0].requirements[0] == f"onnxruntime-gpu{wheel}"
    )


@pytest.mark.parametrize(
    ("text", "gpu", "reason", "fixes"),
    [
        (
            "cuda: 11.8\nonnxruntime: 1.20.1",
            None,
            "built for CUDA 12",
            ["onnxruntime: 1.18.1", "cuda: 12.4"],
        ),
        (
            "cuda: 12.4\npackages: [onnxruntime-gpu==1.17.0]",
            None,
            "built for CUDA 11",
            ["onnxruntime: 1.19.2", "cuda: 11.8"],
        ),
        ("cuda: 12.4\ncudnn: 8", None, "built for cuDNN 9", ["cudnn: 9"]),
        ("cuda: 12.7", None, "no image", ["cuda: 12.6"]),
        ("cuda: 10.2", None, "older than", ["cuda: 11.2"]),
        ("cuda: 12.4\nopencv: 4.8.0", None, "against CUDA 12.4", ["opencv: 4.10.0", "cuda: 12.1"]),
        ("cuda: 12.2\nopencv: 4.8.0", None, "against CUDA 12.2", ["opencv: 4.9.0", "cuda: 12.1"]),
        (
            "cuda: 11.8\ncudnn: 9\nopencv: 4.8.0",
            None,
            "against cuDNN 9",
            ["opencv: 4.10.0", "cudnn: 8"],
        ),
        (OPENCV + "cuda: 13.0\ncudnn: 8", None, "no cuDNN 8", ["cudnn: 9"]),
        ("cuda: 12.4", ("470.1", "7.5"), "needs driver 525", ["cuda: 11.4"]),
        ("cuda: 13.0", ("580.1", "6.1"), "capability 6.1", ["cuda: 12.4"]),
        (OPENCV + "cuda: 11.7", ("550.1", "9.0"), "cannot compile for", ["cuda: 11.8"]),
        (
            "cuda: {version: 12.4, from: image}\nbase: debian",
            None,
            "only when that image is the Docker base image",
            ["cuda.from: conda-forge"],
        ),
        (
            OPENCV + "cuda: {version: 12.4, from: wheels}",
            None,
            "cannot compile",
            ["cuda.from: conda-forge"],
        ),
        (
            OPENCV + "cuda: {version: 11.8, from: conda-forge}",
            None,
            "no compiler",
            ["cuda.from: image"],
        ),
        (OPENCV + "launcher: venv", None, "must be compiled", ["launcher: docker"]),
        (ORT + "onnxruntime.variant: cpu", None, "has no CUDA", ["onnxruntime.variant: gpu"]),
        (ORT + "packages: [onnxruntime==1.20.1]", None, "has no CUDA", ["onnxruntime: 1.20.1"]),
        (OPENCV + "packages: [opencv-python]", None, "has no CUDA", ["opencv: latest"]),
        ("opencv.flags: -DWITH_CUDA=ON", None, "no CUDA is chosen", ["cuda: 12.4"]),
        ("onnxruntime: 1.21.0\npython: 3.8", None, "no wheel for Python 3.8", ["python: 3.10"]),
        (
            "onnxruntime: 1.18.1\nopencv: 4.12.0\nstages: yolo",
            None,
            "needs numpy<2",
            ["opencv: 4.11.0"],
        ),
    ],
)
def test_a_conflict_offers_fixes_that_work(plans, text, gpu, reason, fixes):
    gpus = (Gpu("card", *gpu),) if gpu else ()
    entries = "".join(f"\n  fix{number}: {{{fix}}}" for number, fix in enumerate(fixes))
    broken, *fixed = plans(f"{text}\nenvironments:\n  broken:{entries}", gpus)
    cause, nearest = broken.build.conflict.split("Smallest change that works: ")
    assert reason in cause
    assert [fix for fix in fixes if fix in nearest] == fixes
    assert [item.build.conflict for item in fixed] == [None] * len(fixes)


def test_opencv_4_10_compiles_against_cuda_12_6(build):
    assert build("cuda: 12.6\nopencv: 4.10.0").conflict is None


def test_opencv_without_cuda_is_not_held_to_its_releases(build):
    assert (
        build(
            "cuda: 12.4\nopencv: {version: 4.8.0, flags: -DWITH_CUDA=OFF}"
        ).install_plan.cuda.version
        == "12.4"
    )
