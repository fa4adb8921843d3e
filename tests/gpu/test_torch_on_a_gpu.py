"""PyTorch on a real GPU, which needs nothing that a GPU machine is likely to lack."""

import statistics
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu
EXAMPLE = Path(__file__).parents[2] / "examples/torch"
HOST = "launcher: host\ndevice: cuda\nengine: torch\n"
CHAIN = """
import statistics, sys, torch

class Chain(torch.nn.Module):
    def __init__(self, count):
        super().__init__()
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048, bias=False) for _ in range(count)))

    def forward(self, row):
        return self.layers(row.expand(4096, 2048).contiguous())[:1]

def short():
    return Chain(20)

def long():
    return Chain(21)

if __name__ == "__main__":
    model, row, times = short().cuda(), torch.rand(1, 2048), []
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.inference_mode():
        while sum(times) < 3000:
            start.record()
            model(row.cuda()).cpu()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end))
    print(statistics.median(times[len(times) // 2 :]))
"""


@pytest.fixture(autouse=True)
def torch_with_cuda(has):
    has("import torch; assert torch.cuda.is_available()", "PyTorch with CUDA")


def test_one_layer_more_against_cuda_events(matrix, figures):
    script = matrix.write("chain.py", CHAIN)
    models = "matrix: {model: ['chain.py:short', 'chain.py:long']}"
    summary = matrix.run(f"{HOST}inputs: 1x2048\nbudget: 15s\n{models}")
    [found], latency = summary["comparisons"], summary["measurements"][0]["median_ms"]
    products = [i["baseline_ms"] for i in found["layers"] if i["op"] == "Gemm" and i["baseline_ms"]]
    events = float(subprocess.check_output([sys.executable, script], text=True))
    figures["torch"] = {
        "21 layers against 20": {key: found[key] for key in ("verdict", "ratio", "low", "high")},
        "latency ms": {"matrix": latency, "CUDA events": events},
        "layer ms": {"matrix": statistics.median(products), "CUDA events": events / 20},
    }
    assert found["verdict"] == "slower" and found["ratio"] < 1.08
    assert latency == pytest.approx(events, rel=0.15)
    assert statistics.median(products) == pytest.approx(events / 20, rel=0.2)


def test_it_computes_what_its_export_does_on_the_cpu(one_launch, figures):
    export = f"{{engine: onnxruntime, device: cpu, model: '{EXAMPLE}/net.onnx'}}"
    own = f"{{model: '{EXAMPLE}/net.py:build', options.allow_tf32: off}}"
    [found] = one_launch(f"{HOST}environments: {{export: {export}, own: {own}}}")[1].comparisons
    figures["torch against its export"] = found.agreement.model_dump()
    assert found.outputs == "match"
    assert {layer.candidate_provider for layer in found.layers} - {None} == {"CUDA", "copy"}


def test_a_model_that_sets_fp32_precision_is_described_and_overruled(has, matrix, one_launch):
    has("import torch; torch.backends.cudnn.conv", "PyTorch 2.9 or later")
    matrix.write("chain.py", CHAIN + 'torch.backends.cuda.matmul.fp32_precision = "tf32"\n')
    sides = "environments: {own: {}, exact: {options.allow_tf32: off}}"
    run, _ = one_launch(f"{HOST}model: chain.py:short\ninputs: 1x2048\n{sides}", layers=False)
    described = [run.fingerprint(run.manifest.workloads[0], name) for name in ("own", "exact")]
    assert [own.facts["provider.tf32"] for own in described] == ["on", "off"]
