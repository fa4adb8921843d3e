"""CUDA, its libraries and the runtime's wheel are chosen to fit the driver and the card."""

import re
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from matrix.catalogue import load_catalogue
from matrix.machine.gpu import JETSON, Gpu
from tests.simulated_gpu.machine import card, with_nvidia_smi

EXAMPLES = Path(__file__).parents[2] / "examples"
RTX_5090 = ("NVIDIA GeForce RTX 5090", "580.1", "12.0")


def example_text(name):
    return re.sub(r"(?m)^model:.*", "", (EXAMPLES / name).read_text())


@pytest.mark.parametrize(
    ("gpu", "text", "cuda"),
    [
        (("GeForce", "470.1", "7.5"), "", "11.4"),
        (("GeForce", "525.1", "8.6"), "", "12.0"),
        (("GeForce", "535.1", "8.6"), "", "12.2"),
        (("Tesla T4", "535.1", "7.5"), "", "12.2"),
        (("GeForce", "535.1", "8.6"), "launcher: venv", "12.8"),
        (("GeForce", "610.1", "8.6"), "", "12.8"),
        (("GeForce", "610.1", "8.6"), "onnxruntime: 1.26.0", "12.8"),
        (("GeForce", "610.1", "8.6"), "onnxruntime: 1.20.2", "12.4"),
        (("Tesla K80", "470.1", "3.7"), "engine: opencv", "11.4"),
        (RTX_5090, "", "12.8"),
        (RTX_5090, "engine: opencv", "12.8"),
        (RTX_5090, "onnxruntime: 1.32.0", "13.0"),
    ],
)
def test_the_default_follows_the_driver_and_the_card(build, gpu, text, cuda):
    assert build(f"device: cuda\n{text}", (Gpu(*gpu),)).install_plan.cuda.version == cuda


@pytest.mark.parametrize(
    ("text", "is_noted"),
    [("cuda: 12.4", True), ("cuda: 12.4\nonnxruntime: 1.20.2", False), ("cuda: 12.8", False)],
)
def test_a_cuda_older_than_the_wheel_supports_is_noted(build, text, is_noted):
    notes = " ".join(build(f"device: cuda\n{text}").install_plan.cuda.notes)
    assert ("supported only from CUDA 12.8" in notes) == is_noted


def test_written_dockerfiles_fit_the_machine_too(matrix, tmp_path):
    matrix.write("spec.yaml", "{model: 'builtin:stem', device: cuda}")
    env = with_nvidia_smi(tmp_path, [card("NVIDIA GeForce RTX 3060", "535.1", "8.6")])
    said = matrix("plan", "spec.yaml", "--dockerfiles", "out", env=env).stdout
    assert "CUDA 12.2, chosen automatically, comes with the newest cuDNN 9 and Ubuntu 22.04" in said
    assert "FROM nvidia/cuda:12.2.2-" in next(tmp_path.glob("out/*/Dockerfile")).read_text()


def test_only_a_data_centre_card_may_have_an_image_newer_than_its_driver(build):
    assert not build("cuda: 12.4", (Gpu("NVIDIA A100-SXM4-40GB", "535.1", "8.0"),)).conflict
    assert build("cuda: 12.4", (Gpu("NVIDIA RTX A4000", "535.1", "8.6"),)).conflict.endswith(
        "Smallest change that works: cuda: 12.2, or cuda.from: wheels."
    )


def test_a_display_card_that_is_not_used_blocks_nothing(plans):
    cards = (Gpu("display", "550.1", "3.5"), Gpu("compute", "550.1", "8.6"))
    planned = plans(
        "device: cuda\ncuda: 12.4\nengine: opencv\nmatrix: {gpus: [all, [1], [0]]}", cards
    )
    assert [bool(item.build.conflict) for item in planned] == [False, False, True]
    assert {"CUDA_ARCH_BIN=8.6", "CUDA_ARCH_PTX=8.6"} < set(
        planned[0].build.install_plan.compiles[0].command
    )


def test_wheels_are_held_to_the_card(build):
    b200, maxwell = (Gpu("B200", "580.1", "10.0"),), (Gpu("GTX 970", "550.1", "5.2"),)
    assert (
        build("cuda: 13.0", b200).install_plan.installs[0].requirements[0].endswith(">=1.27,<1.29")
    )
    assert (
        "no kernels for compute capability 10.0"
        in build("cuda: 13.0\nonnxruntime: 1.32.0", b200).conflict
    )
    old = build("cuda: {version: 12.4, from: wheels}", maxwell).install_plan
    assert old.installs[0].requirements[0].endswith(">=1.19,<1.21")
    assert old.cuda.wheels[-1] == "nvidia-cudnn-cu12==9.10.*"
    assert (
        "compiles them at the first load"
        in build("cuda: 12.8", (Gpu(*RTX_5090),)).install_plan.notes[1]
    )


@pytest.mark.parametrize("gpu", [RTX_5090, ("RTX 3060", "580.1", "8.6"), ("H100", "580.1", "9.0")])
@pytest.mark.parametrize("launcher", ["docker", "venv"])
def test_the_upgrade_example_plans_on_current_cards_with_no_compiler(plans, gpu, launcher):
    planned = plans(f"{example_text('cuda.yaml')}launcher: {launcher}", (Gpu(*gpu),))
    assert [item.build.conflict or item.build.install_plan.compiles for item in planned] == [()] * 3


def test_on_an_old_driver_the_example_says_what_works(plans):
    planned = plans(example_text("cuda.yaml"), (Gpu("GTX 1080", "470.1", "6.1"),))
    assert {item.build.conflict.partition("works: ")[2] for item in planned} == {
        "cuda: 11.8 with onnxruntime: 1.18.1."
    }


def test_plan_says_what_is_compiled_and_what_moves_with_cuda(matrix):
    said = matrix(
        "plan", EXAMPLES / "cuda-opencv.yaml", env={"MATRIX_LAUNCHER": "docker", "PATH": ""}
    ).stdout
    assert re.search(r"to compile: OpenCV 4.10.0 with CUDA 12.4, about \d+ min on \d+ cores", said)
    assert "CUDA 11.8 comes with cuDNN 8.9" in said and "CUDA 12.4 comes with cuDNN 9.1" in said


@pytest.mark.parametrize(
    ("text", "gpu", "wanted"),
    [
        ("", None, "tensorrt-cu12-libs==10.*"),
        ("tensorrt: 10.8", None, "tensorrt-cu12-libs==10.8.*"),
        ("cuda: 13.0", None, "tensorrt-cu13-libs==10.*"),
        ("", ("V100", "550.1", "7.0"), "tensorrt-cu12-libs==10.4.*"),
        ("cuda: {version: 12.4, runtime: mine}", None, None),
    ],
)
def test_tensorrt_is_installed(build, text, gpu, wanted):
    built = build(f"device: tensorrt\n{text}", (Gpu(*gpu),) if gpu else ())
    assert built.install_plan.cuda.tensorrt == wanted
    assert ("tensorrt_libs" in built.context.dockerfile) == bool(wanted)


def test_a_jetson_is_pointed_to_its_own_cuda(plans):
    spec = "device: cuda\nenvironments: {built: {}, host: {launcher: host}, own: {image: l4t}}"
    built, *others = plans(spec, (JETSON,))
    assert "launcher: host, or an `image`" in built.build.conflict
    assert [item.build.conflict for item in others] == [None, None]


def maybe(*values):
    return st.sampled_from([None, *values])


MACHINES = [
    *(("GeForce", f"{driver}.1", "8.6") for driver in (470, 525, 535, 550, 570, 580)),
    *(("GeForce", "580.1", card) for card in ("5.0", "6.1", "7.0", "10.0", "10.3", "12.0")),
    ("GeForce", "570.1", "12.0"),
    ("Tesla K80", "470.1", "3.7"),
    ("Tesla T4", "535.1", "7.5"),
]
WHEELS = [name for row in load_catalogue()["onnxruntime"]["gpu"] for name in row["suggest"]]
SPECS = st.fixed_dictionaries(
    {
        "cuda": maybe(*load_catalogue()["cuda"]["images"], "10.2", "12.7"),
        "cuda.from": maybe("image", "wheels", "conda-forge"),
        "cudnn": maybe(None, "8", "8.7", "9", "9.1"),
        "launcher": maybe(None, "venv"),
        "python": maybe(None, None, "3.9", "3.13"),
    }
)
RUNTIMES = st.one_of(
    st.fixed_dictionaries({"device": st.just("cuda"), "onnxruntime": maybe(*WHEELS)}),
    st.fixed_dictionaries(
        {
            "device": st.just("tensorrt"),
            "onnxruntime": maybe(*WHEELS),
            "tensorrt": maybe("8.6", "10.0", "10.7", "10.16", "11.0"),
        }
    ),
    st.fixed_dictionaries(
        {
            "device": st.just("cuda"),
            "engine": st.just("opencv"),
            "opencv": maybe("4.5.5", "4.8.0", *load_catalogue()["opencv"]["suggest"]),
        }
    ),
)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(SPECS, RUNTIMES, st.sampled_from(MACHINES))
@example({"cuda": "12.4"}, {"device": "cuda", "engine": "opencv", "opencv": "4.10.0"}, RTX_5090)
@example({}, {"device": "cuda", "engine": "opencv", "opencv": "4.6.0"}, RTX_5090)
def test_whatever_a_refusal_advises_plans(plans, spec, runtime, gpu):
    def conflict_of(changes):
        leaves = {k: v for k, v in {**spec, **runtime, **changes}.items() if v and v != "null"}
        if "cuda" not in leaves:
            leaves = {k: v for k, v in leaves.items() if k not in ("cuda.from", "cudnn")}
        return plans(yaml.safe_dump(leaves), (Gpu(*gpu),))[0].build.conflict

    if not spec.get("cuda"):
        spec = {**spec, "cuda.from": None, "cudnn": None}
    if not (conflict := conflict_of({})):
        return
    options = conflict.partition("Smallest change that works: ")[2].removesuffix(".").split(", or ")
    if ": " not in options[0]:
        # Only a card that no wheel was ever built for may be left without a setting to try.
        assert float(gpu[2]) < 5.2, conflict
        return
    for option in options:
        assert not conflict_of(
            dict(pair.split(": ") for pair in re.split(" with | and ", option))
        ), conflict


GTX_1080 = Gpu("GTX 1080", "535.1", "6.1")


def test_the_parts_of_cuda_need_no_version(build):
    on_old_driver = (Gpu("GTX 1080", "470.1"),)
    unknown = build("engine: opencv\ndevice: cuda", on_old_driver).install_plan
    assert any("set cuda.arch" in note for note in unknown.notes)
    told = build("engine: opencv\ndevice: cuda\ncuda.arch: 6.1", on_old_driver).install_plan
    assert told.cuda.version == "11.4" and "CUDA_ARCH_BIN=6.1" in told.compiles[0].command
    assert build("device: cuda\ncuda.from: wheels").install_plan.cuda.wheels


def test_plan_says_what_this_card_cannot_do(build):
    assert (
        "asks for GPU 1, but GPUs are numbered from 0 and the environment can see only 1"
        in build("device: cuda:1", (GTX_1080,)).conflict
    )
    text = "engine: opencv\ncuda: {version: 12.2, arch: 8.6}"
    assert any(
        "cannot run on this GPU" in note for note in build(text, (GTX_1080,)).install_plan.notes
    )
    assert build("device: tensorrt", (GTX_1080,)).conflict.startswith("TensorRT")
    old = build("device: cuda\ncuda: 12.2\ncudnn: 9.12", (GTX_1080,))
    assert old.conflict.endswith("cudnn: 9.10.")
