"""A program's PyTorch models are found however they are called, and the program is not changed."""

import json
import subprocess
import sys

import pytest
from matrix.runner.program.device_time import HostTimeline

NET = """
import os, torch
from torch import nn
torch.manual_seed(0)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(8, 64), nn.BatchNorm1d(64), nn.Linear(64, 8)

    def forward(self, x):
        return self.last(torch.relu(self.norm(self.first(x))))

x = torch.ones(2, 8)
"""
# Each scenario runs in a forked process, so that PyTorch is imported once.
SCENARIOS = """
import json, os, sys, warnings
from matrix.runner.program import hooks, models
from matrix.runner.program.layers import ProgramLayers
from matrix.runner.program.tree.call_log import CallLog
import threading
warnings.simplefilter("ignore")

class Calls(CallLog):
    names, depth = [], 0
    def enter(self, model):
        self.names.append(model)
        self.begun, self.depth = 1, self.depth + 1
    def leave(self, model):
        self.depth -= 1

def layers(model):
    recorder.runner_thread = threading.get_ident()
    profile = ProgramLayers([(model, 1)], {model.name: 0})
    profile.block(0.001, True)
    return [layer["name"].partition(": ")[2] for layer in profile.layers()["layers"]]

recorder = models.ModelRecorder(Calls(None))
recorder.keeps_calls = True
hooks.install(recorder)
scenarios = json.load(sys.stdin)
import net as module
for name, code in scenarios.items():
    if os.fork() == 0:
        scope = vars(module)
        scope.update(layers=layers, recorder=recorder)
        with open(f"{name}.py", "w") as file:
            file.write(code)
        exec(compile(code, f"{name}.py", "exec"), scope)
        assert recorder.frames.depth == 0 and sys.gettrace() is None
        with open(f"{name}.json", "w") as file:
            json.dump(recorder.frames.names, file)
        os._exit(0)
    os.wait()
"""
CASES = {
    "call": ("m = Net()\nfor _ in range(2): nn.MSELoss()(m(nn.ReLU()(x)), x)", ["Net"] * 2),
    "forward": ("m = Net()\nfor _ in range(3): m.forward(x)\nm(x)", ["Net"] * 4),
    "saved forward": ("f = Net().forward\nfor _ in range(3): f(x)", ["Net"] * 3),
    "generate": ("class Writer(Net):\n    def generate(self, x):\n        return [self(x) for _ in range(5)]\nm = Writer()\nm(x)\nfor _ in range(2): m.generate(x)", ["Writer"] * 3),
    "a loop in a method": ("class App(Net):\n    def predict(self):\n        for _ in range(3): self(x)\nApp().predict()", ["App"] * 3),
    "error": ("m = Net()\nfor call in (m.forward, m.forward, m):\n    try: call(torch.ones(3))\n    except RuntimeError: pass\nm(x)", ["Net"] * 4),
    "two of a class": ("a, b = Net(), Net()\na(x), b(x), a(x)", ["Net", "Net #2", "Net"]),
    "loaded again": ("torch.save(Net().state_dict(), 'w.pt')\nfor _ in range(2):\n    m = Net(); m.load_state_dict(torch.load('w.pt')); m(x)\nassert recorder.opening_ns > 0", ["Net"] * 2),
    "traced": ("m = torch.jit.trace(Net().eval(), x)\nm(x), m.forward(x)", ["Net"] * 2),
    "frozen": ("m = torch.jit.freeze(torch.jit.script(Net().eval()))\nm(x), m(x)", ["Net"] * 2),
    "scripted after forward": ("m = Net()\nm.forward(x)\ntorch.jit.script(m)(x)", ["Net"] * 2),
    "symbolic": ("m = Net().eval()\nm.forward(x)\ntorch.fx.symbolic_trace(m)", ["Net"]),
    "copied": ("import copy, pickle\nm = Net()\nm.forward(x)\npickle.loads(pickle.dumps(copy.deepcopy(m)))(x)", ["Net"] * 2),
    "threads": ("from concurrent.futures import ThreadPoolExecutor\nm = Net().eval()\nlist(ThreadPoolExecutor(2).map(m, [x] * 4))", ["Net"] * 4),
    "outputs": (
        "class Heads(Net):\n    def forward(self, x, scale):\n        y = super().forward(x) * scale\n        return {'a': (y, None), 'b': [y.bfloat16()], 'c': y.to_sparse()}\n"
        "y = Heads()(x, scale=2)['a'][0]\n[model] = recorder.by_name.values()\nkept = model.calls[0].outputs\n"
        "assert (kept['a[0]'] == y.detach().numpy()).all() and abs(kept['b[0]'] - kept['a[0]']).max() < 0.05 and kept['c'] is None\n"
        "assert {'grad': 'on', 'mode': 'train', 'dtype': 'float32', 'provider': 'CPU'}.items() <= model.facts().items()",
        ["Heads"],
    ),
    "a replay changes nothing": (
        "m = nn.Sequential(Net(), nn.Dropout())\nm(x)\nstate = lambda: (torch.get_rng_state().tolist(), m[0].norm.running_mean.tolist())\nbefore = state()\n"
        "assert {'0.first: Gemm', '0.norm: BatchNormalization', '0: Relu'} <= set(layers(recorder.by_name['Sequential']))\nassert state() == before",
        ["Sequential"],
    ),
}  # fmt: skip
COUNTING = "graphs = []\nbackend = lambda graph, _: graphs.append(graph) or graph.forward\nm = Net().eval()\n"
COMPILED = {
    "module": "f = torch.compile(m, backend=backend, fullgraph=True)",
    "in place": "m.compile(backend=backend, fullgraph=True)\nf = m",
    "forward": "m.forward = torch.compile(m.forward, backend=backend, fullgraph=True)\nf = m",
    "function": "@torch.compile(backend=backend, fullgraph=True)\ndef f(x):\n    return m(x) + 1",
    "sequential": "m = type('Net', (nn.Sequential,), {})(m)\nf = torch.compile(m, backend=backend, fullgraph=True)",
}


def calls_in(folder, scenarios, preamble=""):
    (folder / "net.py").write_text(NET + preamble)
    subprocess.run(
        [sys.executable, "-c", SCENARIOS], cwd=folder, input=json.dumps(scenarios), text=True
    )
    files = {name: folder / f"{name}.json" for name in scenarios}
    return {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}


@pytest.mark.skipif(sys.platform != "linux", reason="the scenarios are forked")
def test_the_outermost_call_is_the_inference(tmp_path):
    found = calls_in(tmp_path, {name: code for name, (code, _) in CASES.items()})
    assert found == {name: calls for name, (_, calls) in CASES.items()}


@pytest.mark.slow
def test_compiled_code_stays_one_graph(tmp_path):
    end = "\nfor _ in range(3): f(x)\nassert 'compiled code' in layers(recorder.by_name['Net'])\nassert len(graphs) == 1"
    scenarios = {name: COUNTING + code + end for name, code in COMPILED.items()}
    scenarios["inner"] = COUNTING + "f = type('Net', (nn.Sequential,), {})(torch.compile(m, backend=backend, fullgraph=True))" + end.replace("compiled code", "0: Gemm")  # fmt: skip
    found = calls_in(tmp_path, scenarios, "import torch._dynamo")
    assert found == {name: ["Net"] * 3 for name in scenarios}


@pytest.mark.slow
def test_a_program_has_its_model_options_outputs_and_layers(program):
    loop = "m = Net().eval()\ntorch.set_grad_enabled('OTHER' in os.environ)\nwhile True: m(x)"
    _, summary = program(NET + loop, "environments: {a: {}, b: {env: {OTHER: 1}}}")
    [found] = summary.comparisons
    assert [(m.name, m.calls) for m in summary.measurements[0].models] == [("Net", 1)]
    assert "program.Net.grad" in {item.key for item in found.differences}
    assert found.outputs == "match"
    assert any("Net: first: Gemm" in layer.name for layer in found.layers)


def test_each_moment_goes_to_the_model_that_the_gpu_runs():
    moved = []
    timeline = HostTimeline(lambda *span: moved.append(span))
    timeline.enter("a", 0)
    timeline.leave("a", 1)
    timeline.suspend(2)
    # The program is paused from 2 to 4, and waits for the GPU from 6 to 20.
    timeline.enter("b", 4)
    timeline.leave("b", 6)
    timeline.suspend(22)
    timeline.charge("a", 0, 10)
    timeline.charge("b", 8, 20)
    assert moved == [("a", 1, 2, None), ("a", 4, 6, "b"), ("a", 6, 10, None), ("b", 10, 20, None)]


# A stream that runs each call for a given time, on a clock that only the script advances.
SIMULATED_CUDA = """
import json, sys, types
now, busy_until = 0, 0

class Event:
    def __init__(self, enable_timing): pass
    def record(self, stream): self.ns = max(now, busy_until)
    def query(self): return self.ns <= now
    def elapsed_time(self, end):
        assert self.query() and end.query()
        return (end.ns - self.ns) / 1e6

class Graph:
    capture_begin = capture_end = lambda self: None
    def replay(self): launch(30)

stream = types.SimpleNamespace(query=lambda: busy_until <= now)
cuda = types.SimpleNamespace(Event=Event, CUDAGraph=Graph, current_stream=lambda gpu: stream)
sys.modules["torch"] = types.SimpleNamespace(cuda=cuda)
from matrix.runner.probes.counters import CounterReader
from matrix.runner.program import frames, models
from matrix.runner.program.hooks import torch_cuda
frames.clock = lambda: now
torch_cuda.time = types.SimpleNamespace(perf_counter_ns=frames.clock)
recorded = frames.FrameRecorder(CounterReader(None, True), lambda: None)
recorded._window = {"lead": None, "frames": 99, "seconds": 99, "steady_seconds": 99, "pauses_every": 0}
recorder = models.ModelRecorder(recorded)
timer = torch_cuda.CudaTimer(recorder)
timer.hook_graphs(lambda: True)
long, short = recorder.model(None, "long"), recorder.model(None, "short")
long.gpu = short.gpu = 0

def launch(ms):
    global now, busy_until
    busy_until, now = max(now, busy_until) + ms * 10**6, now + 10**6

def call_short():
    call = timer.begin(short)
    launch(10)
    timer.end(call)

graph = Graph()
graph.capture_begin()
timer.captured = long
graph.capture_end()
for _ in range(6):
    graph.replay()
    timer.collect()
    recorder.call(short, call_short)
    now = busy_until + 15 * 10**6
first, last = recorded.readings[1], recorded.readings[-1]
print(json.dumps({name: (ns - first.in_models_ns[name]) / 1e6 / (last.frames - first.frames) for name, ns in last.in_models_ns.items()}))
"""


def test_queued_gpu_work_is_charged_to_its_model():
    output = subprocess.check_output([sys.executable, "-c", SIMULATED_CUDA])
    assert json.loads(output) == {"long": 30, "short": 10}
