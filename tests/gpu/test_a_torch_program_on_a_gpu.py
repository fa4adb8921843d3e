"""A PyTorch program's GPU time goes to the right model, and measuring does not slow the program."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.gpu
PROGRAM = "launcher: host\nprogram: python app.py\n"
APP = """
import json, os, statistics, sys, time, torch
from torch import nn

torch.manual_seed(0)
ROWS = int(os.environ.get("MATRIX_TEST_GPU_ROWS", 8192))

class Chain(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(2048, 2048, bias=False) for _ in range(count)))

    def forward(self, row):
        return self.layers(row.expand(ROWS, 2048).contiguous())[:1]

class Long(Chain): pass
class Short(Chain): pass

torch.set_grad_enabled(False)
long, short, row = Long(12).cuda().eval(), Short(4).cuda().eval(), torch.rand(1, 2048).cuda()
stream = torch.cuda.Stream()
torch.cuda.synchronize()

def plain():
    short(long(row)).cpu()

def on_a_stream():
    with torch.cuda.stream(stream):
        short(long(row)).cpu()

def beside_the_cpu():
    result = short(long(row))
    time.sleep(0.005)
    result.cpu()

def graphs():
    if not captured:
        on_a_stream()
        for model in (long, short):
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                captured.append((graph, model(row)))
    for graph, _ in captured:
        graph.replay()
    captured[-1][1].cpu()

def median_ms(action):
    times = []
    for _ in range(40):
        began = time.perf_counter()
        action()
        times.append((time.perf_counter() - began) * 1e3)
    return statistics.median(times[10:])

captured, frame = [], globals()[SHAPE]
if sys.argv[1:]:
    print(json.dumps({"frame": median_ms(frame), "Long": median_ms(lambda: long(row).cpu()), "Short": median_ms(lambda: short(row).cpu())}))
else:
    while True:
        frame()
"""


@pytest.fixture(autouse=True)
def torch_with_cuda(has):
    has("import torch; assert torch.cuda.is_available()", "PyTorch with CUDA")


@pytest.mark.parametrize("shape", ["plain", "on_a_stream", "beside_the_cpu", "graphs"])
def test_each_model_gets_its_own_gpu_time(matrix, one_launch, figures, shape):
    script = matrix.write("app.py", f"SHAPE = {shape!r}\n{APP}")
    bare = json.loads(subprocess.check_output([sys.executable, script, "bare"]))
    _, summary = one_launch(PROGRAM, layers=False, frames=200)
    [measured] = summary.measurements
    models = {model.name: model.ms for model in measured.models}
    figures[f"a PyTorch program, {shape}"] = {
        "matrix": {"frame": measured.median_ms, **models},
        "bare": bare,
    }
    assert (measured.provider, summary.warnings) == ("CUDA", [])
    # Queueing the kernels alone would take a small part of these times.
    assert models == pytest.approx({name: bare[name] for name in ("Long", "Short")}, rel=0.25)
    # Waiting for the GPU after each call would add the 5 ms of `beside_the_cpu` to its frame.
    assert measured.median_ms == pytest.approx(bare["frame"], rel=0.1)


def test_layers_and_outputs_come_from_the_gpu(matrix, one_launch):
    matrix.write("app.py", f"SHAPE = 'plain'\n{APP}")
    run, summary = one_launch(PROGRAM + "environments: {a: {}, b: {env.OTHER: 1}}")
    profile = run.launches.completed(run.manifest.workloads[0], "a")[0].profile
    products = [layer for layer in profile.layers if layer.op == "Gemm"]
    assert len(products) == 16 and {layer.provider for layer in products} == {"CUDA"}
    assert sum(min(layer.ms) for layer in products) > 0.7 * summary.measurements[0].median_ms
    assert summary.comparisons[0].outputs == "match"


def test_a_model_that_is_left_on_the_cpu_is_warned_of(matrix, one_launch):
    matrix.write("app.py", "import torch\nm = torch.nn.Linear(8, 8)\nwhile True: m(torch.ones(8))")
    sides = "environments: {seen: {}, hidden: {env.CUDA_VISIBLE_DEVICES: ''}}"
    seen, hidden = one_launch(PROGRAM + sides, layers=False)[1].warnings
    assert "never asks for the GPU" in seen and "CUDA_VISIBLE_DEVICES hides" in hidden
