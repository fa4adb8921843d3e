"""What every engine must do, on one convolution whose answer NumPy works out."""

import json

import numpy as np
import pytest

from matrix.compare.outputs import relative_error
from matrix.engines import ENGINES

TORCH_TWIN = """
import numpy, torch

def build():
    conv = torch.nn.Conv2d(16, 32, 3, padding=1, bias=False)
    conv.weight.data = torch.from_numpy(numpy.load("weights.npy"))
    return torch.nn.Sequential(conv, torch.nn.ReLU())
"""


def convolved(images, weights):
    padded = np.pad(images[0], ((0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    return np.einsum("chwij,ocij->ohw", windows, weights, optimize=True)[None].clip(0)


def write_tfjs_twin(folder, weights):
    def attribute(text):
        return {"s": list(text.encode())}

    shape = {"shape": {"dim": [{"size": size} for size in (1, 64, 64, 16)]}}
    ones = {"list": {"i": [1, 1, 1, 1]}}
    conv = {
        "strides": ones,
        "dilations": ones,
        "padding": attribute("SAME"),
        "data_format": attribute("NHWC"),
    }
    nodes = [
        {
            "name": "images",
            "op": "Placeholder",
            "attr": {"dtype": {"type": "DT_FLOAT"}, "shape": shape},
        },
        {"name": "weights", "op": "Const"},
        {"name": "conv", "op": "Conv2D", "input": ["images", "weights"], "attr": conv},
        {"name": "output", "op": "Relu", "input": ["conv"]},
    ]
    listed = [{"name": "weights", "shape": [3, 3, 16, 32], "dtype": "float32"}]
    document = {
        "modelTopology": {"node": nodes, "versions": {}},
        "weightsManifest": [{"paths": ["small weights.bin"], "weights": listed}],
    }
    (folder / "small.json").write_text(json.dumps(document))
    (folder / "small weights.bin").write_bytes(weights.transpose(2, 3, 1, 0).tobytes())


@pytest.mark.parametrize("engine", ENGINES)
def test_the_contract(engine, request, matrix, small_model, one_launch):
    if ENGINES[engine].in_browser:
        request.getfixturevalue("browser")
    feeds = np.random.RandomState(1).rand(2, 1, 16, 64, 64).astype(np.float32)
    expected = [convolved(images, small_model) for images in feeds]
    own = "model: small.onnx"
    if engine == "tfjs":
        write_tfjs_twin(matrix.folder, small_model)
        feeds, expected = ([t.transpose(0, 2, 3, 1) for t in side] for side in (feeds, expected))
        own = "model: small.json\ndevice: wasm"
    if engine == "torch":
        np.save(matrix.folder / "weights.npy", small_model)
        matrix.write("small.py", TORCH_TWIN)
        own = "model: small.py:build\nlauncher: host"
    for name, images in zip("ab", feeds, strict=True):
        np.save(matrix.folder / f"{name}.npy", images)

    run, summary = one_launch(
        f"{own}\nengine: {engine}\nthreads: 1\nprecision: fp32\ninputs: [a.npy, b.npy]"
    )

    [status] = summary.environments
    assert (status.status, status.error, status.notes) == ("ok", None, [])
    description = run.fingerprint("small", "default")
    for wanted, found in zip(expected, run.outputs(description).values(), strict=True):
        assert found.shape == wanted.shape
        assert relative_error(wanted, found) < 1e-4
    assert description.facts["runtime"].split()[0] == engine
    assert description.facts["threads.runtime"] == "1"
    [measured] = summary.measurements
    assert measured.provider and measured.samples >= 32
    assert min(measured.cpu_ms, measured.load_ms, measured.peak_memory_mb) > 0
    # A Python file has no graph to count.
    assert engine == "torch" or sum(measured.operators.before.values()) == 2
    profile = run.launches.completed("small", "default")[0].profile
    # On some processors, changing the layout of its output takes longer than the convolution.
    convolving = sum(min(layer.ms) for layer in profile.layers if "conv" in layer.op.lower())
    assert convolving > 0.1 * sum(min(layer.ms) for layer in profile.layers)
    assert 0.1 < sum(min(layer.ms) for layer in profile.layers) / min(profile.wall_ms) < 1.5
