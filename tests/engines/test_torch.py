"""PyTorch against exports that its own exporters made. The Python that runs the tests has torch."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from matrix.errors import MatrixError
from matrix.machine.gpu import Gpu
from matrix.provision import plan as planning
from matrix.spec.load import load_spec
from matrix.workload.work_files import WorkFilesBuilder

EXAMPLE = Path(__file__).parents[2] / "examples/torch"
HOST = "launcher: host\nthreads: 1\n"
SAVE = """
import net, torch
model, images = net.build(), torch.rand(2, 3, 224, 224)
batch = {0: torch.export.Dim("batch")}
torch.export.save(torch.export.export(model, (), {"images": images}, dynamic_shapes={"images": batch}), "net.pt2")
torch.jit.trace(model, images).save("net.pt")
torch.save(model.state_dict(), "weights.pth")
"""
FROM_WEIGHTS = """
import torch
from net import Net

def load():
    model = Net()
    model.load_state_dict(torch.load("weights.pth"))
    return model

def broken():
    return 3
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch")
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    (folder / "trained.py").write_text(FROM_WEIGHTS)
    subprocess.run([sys.executable, "-c", SAVE], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def models(saved, tmp_path):
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.fixture
def spec(models):
    def spec(text):
        (models / "spec.yaml").write_text(text)
        return load_spec(models / "spec.yaml", lambda: "docker")

    return spec


def test_every_kind_of_model_lines_up_with_its_export(models, one_launch):
    kinds = "[net.pt2, net.pt, 'trained.py:load']"
    text = f"matrix: {{model: {kinds}}}\nenvironments: {{onnx: {{model: net.onnx}}, t: {{engine: torch}}}}"
    _, summary = one_launch(HOST + text)
    assert [item.error for item in summary.environments] == [None] * 4
    for found in summary.comparisons:
        assert found.outputs == "match" and 0 < found.agreement.max_error < 1e-5
        lined_up = {
            layer.name for layer in found.layers if layer.baseline_ms and layer.candidate_ms
        }
        assert {"/stem/Conv", "/blocks/blocks.1/conv/Conv", "/head/Gemm"} < lined_up
        assert found.lined_up_share > 0.7


def test_faults_in_a_model_name_the_model(models, one_launch):
    text = """
engine: torch
environments:
  shape: {model: net.pt, inputs: 1x5x8x8}
  result: {model: 'trained.py:broken', inputs: 1x3x8x8}
  gpu: {model: net.pt2, device: cuda, env.CUDA_VISIBLE_DEVICES: ''}
  script: {model: 'train.py:build', inputs: 1x3x8x8}
  raises: {model: 'raises.py:build', inputs: 1x3x8x8}
"""
    (models / "train.py").write_text("def build(): pass\nraise SystemExit('give --data')")
    (models / "raises.py").write_text("def build():\n    raise ValueError('no config')")
    shape, result, gpu, script, raises = (
        item.error for item in one_launch(HOST + text)[1].environments
    )
    assert shape.startswith("model: net.pt") and "float32 [1, 5, 8, 8]: check `inputs`" in shape
    assert "to have 3 channels" in shape and "broken() returns int" in result
    assert script.startswith("model: train.py, line 2: the file exited (give --data)")
    assert raises == "model: raises.py:build, line 2: ValueError: no config."
    assert "without CUDA" in gpu or "no usable GPU" in gpu


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("model: weights.pth", "is a checkpoint"),
        ("model: cut.pt2", "cut short"),
        ("model: gone.pt2", "does not exist"),
        *((f"model: '{m}'", "Write net.py:build.") for m in ("net:build", "net.py::build()")),
        ("model: net.py", "needs a function"),
        ("model: 'net.py:biuld'", "Did you mean 'build'?"),
        ("model: 'bad.py:build'", "bad.py:2: not valid Python"),
        ("model: net.pt", "does not declare its inputs"),
        ("model: net.pt2\ninputs: 1x3x8x8", "takes [s"),
        ("model: net.onnx", "torch cannot read an ONNX model"),
        ("model: net.pt2\nprecision: int8", "only an ONNX model"),
        ("model: net.pt2\ncompile: cpu", "options: {compile: on}"),
        ("model: net.pt2\ncuda: 12.8\ncudnn: 9", "their own CUDA"),
        ("model: net.pt2\ncuda: 12.8\npackages: torch==2.8.0", "Give `torch` only a version"),
    ],
)
def test_what_can_be_known_is_refused_before_a_build(models, spec, text, said):
    (models / "cut.pt2").write_bytes((models / "net.pt2").read_bytes()[:9000])
    (models / "bad.py").write_text("import torch\ndef build(:\n")
    with pytest.raises(MatrixError) as caught:
        WorkFilesBuilder(0).make(spec(f"{text}\nengine: torch").environments[0])
    assert said in str(caught.value) and "spec.yaml:" in str(caught.value)


def test_a_python_file_takes_its_modules_and_weights_along(spec):
    text = "model: 'trained.py:load'\nengine: torch\ninputs: {b: 1x3x8x8, a: [2]}"
    [lane] = WorkFilesBuilder(0).make(spec(text).environments[0]).streams
    assert lane.model.companion_files == ["net.onnx", "net.py", "weights.pth"]
    assert lane.inputs.descriptions == ("b 1x3x8x8 float32, a 2 float32",)


def test_an_export_of_another_model_lends_no_inputs(spec):
    loaded = spec("environments: {a: {model: 'builtin:stem'}, b: {model: net.pt2, engine: torch}}")
    [lane] = WorkFilesBuilder(0, loaded.export).make(loaded.environments[1]).streams
    assert lane.inputs.descriptions == ("images 1x3x224x224 float32",) and not lane.model.original


@pytest.mark.parametrize(
    ("text", "gpu", "arguments"),
    [
        ("torch: 2.6.0", None, ["torch==2.6.0.*"]),
        ("torch: 2.2.2", None, ["torch==2.2.2.*", "numpy<2"]),
        ("torch.variant: cpu", None, ["torch", "--torch-backend=cpu"]),
        ("cuda: 12.8", None, ["torch>=2.8,<2.11"]),
        ("cuda: 11.8", None, ["torch>=2.0,<2.8", "--torch-backend=cu118"]),
        ("cuda: 12.6\ntorch: 2.10.0", None, ["torch==2.10.0.*", "--torch-backend=cu126"]),
        ("device: cuda", ("RTX 5090", "575.1", "12.0"), ["torch>=2.8,<2.11"]),
        ("device: cuda", ("GTX 1080", "580.1", "6.1"), ["torch>=2.7,<2.8"]),
        ("device: cuda\ntorch: 2.5.1", ("T4", "470.1", "7.5"), ["--torch-backend=cu118"]),
    ],
)
def test_the_build_fits_the_cuda(spec, monkeypatch, text, gpu, arguments):
    monkeypatch.setattr(planning, "machine_gpus", lambda _: (Gpu(*gpu),) if gpu else ())
    [planned] = planning.resolve_environments(
        spec(f"{text}\nengine: torch\nmodel: net.pt2").environments
    )
    [install] = planned.build.install_plan.installs
    assert set(arguments) - {"numpy"} <= set(install.requirements)
    assert ("backend" in str(install)) == ("backend" in str(arguments))
    assert "nvidia/cuda" not in planned.dockerfile


def test_a_release_without_that_cuda_is_told_what_works(spec):
    [planned] = planning.resolve_environments(
        spec("torch: 2.8.0\ncuda: 12.4\nmodel: net.pt2").environments
    )
    assert planned.build.conflict == (
        "torch 2.8.0 has no build for CUDA 12.4. Smallest change that works: cuda: 12.6, or torch: 2.6.0."
    )


@pytest.mark.slow
def test_the_example_gives_a_verdict_and_a_bundle_that_holds_the_model(matrix):
    shutil.copytree(EXAMPLE, matrix.folder / "torch")
    summary = matrix.run(EXAMPLE.with_suffix(".yaml").read_text() + "launcher: host")
    [found] = summary["comparisons"]
    assert (found["verdict"], found["outputs"]) == ("faster", "match")
    assert "Conv" in found["layers"][0]["op"]
    matrix("bundle", summary["folder"], "--with-model", "--out", "b.zip")
    assert "files/1/net.py" in zipfile.ZipFile(matrix.folder / "b.zip").namelist()
    shown = matrix("replay", "b.zip", "--dry-run").stdout
    assert "files/1/net.py:build" in shown and "def build" in shown


@pytest.mark.slow
def test_options_take_effect_and_compute_the_same(models, one_launch):
    options = "{plain: {}, compiled: {options.compile: on}, last: {options.channels_last: on}, half: {precision: fp16}}"
    run, summary = one_launch(f"{HOST}engine: torch\nmodel: net.pt2\nenvironments: {options}")
    assert [found.outputs for found in summary.comparisons] == ["match"] * 3
    assert summary.comparisons[2].agreement.max_error > 1e-6
    layers = run.launches.completed("net", "compiled")[0].profile.layers
    assert "compiled code" in {layer.name for layer in layers}
    assert "BatchNormalization" not in {layer.op for layer in layers}


def test_tf32_is_read_and_set_whichever_switch_the_model_used():
    code = """
import torch
from matrix.runner.engines import torch_tf32
torch.backends.fp32_precision = "tf32"
torch.backends.cudnn.conv.fp32_precision = "ieee"
print(torch_tf32.allowed())
for allowed in (False, True):
    torch_tf32.allow(allowed)
    print({*torch_tf32.allowed(), torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32})
"""
    said = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert said.splitlines() == ["[True, False, True]", "{False}", "{True}"]
