"""repro.py runs what was measured."""

import ast
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from matrix.compare.outputs import compare_outputs
from matrix.compare.summary import Difference
from matrix.engines import ENGINES
from matrix.errors import MatrixError
from matrix.investigate.repro_script import (
    ScriptOutputCheck,
    largest_difference_indexes,
    render_script,
)
from matrix.progress import Progress
from matrix.provision.build import provision
from matrix.provision.plan import resolve_environments
from matrix.spec.environment import make_environment
from matrix.workload.builtin import GraphBuilder

# Takes the runtime's place, and prints every call.
RECORDER = """
import runpy, sys, time
from unittest import mock
runtime = sys.modules[sys.argv.pop(1)] = mock.MagicMock(__version__="0")
runtime.get_available_providers.return_value = ["CUDAExecutionProvider", "TensorrtExecutionProvider"]
runtime.InferenceSession().get_providers = lambda: [runtime.InferenceSession.call_args.args[2][0][0]]
time.perf_counter = iter(range(999)).__next__
runpy.run_path("repro.py")
print(runtime.mock_calls[:40])
"""
CHECK = ScriptOutputCheck(1e-3, {})


@pytest.fixture
def script(tmp_path):
    graph = GraphBuilder()
    graph.node("Relu", graph.conv("images", (3, 4), 3))
    onnx.save(graph.model("m", [1, 3, 8, 8], [1, 4, 8, 8]), tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", images=np.ones((1, 3, 8, 8), np.float32))

    def script(*sides, python=sys.executable, before=("repro.py",), outputs=CHECK):
        usual = {"launcher": "host", "model": "model.onnx"}
        pair = [make_environment("e", {**usual, **leaves}, tmp_path) for leaves in sides * 2][:2]
        text = render_script(pair, [], outputs, output_names=["output"])
        (tmp_path / "repro.py").write_text(text.replace("perf_counter() + 2", "perf_counter()"))
        return [
            subprocess.check_output([python, *before, role], cwd=tmp_path, text=True)
            for role in ("baseline", "candidate")[: len(sides)]
        ]

    return script


def test_every_engines_part_runs_and_computes_the_same(script, tmp_path):
    options = {
        "graph_optimization_level": "off",
        "enable_mem_pattern": "off",
        "session.disable_prepacking": "on",
        "execution_mode": "parallel",
    }
    plain = {"threads": "1", "env.A": "it's", **{f"options.{k}": v for k, v in options.items()}}
    opencv = {"engine": "opencv", "threads": "1", "options.winograd": "off"}
    said = [*script(plain, {"options.io_binding": "on"}), *script(opencv)]
    openvino = {
        "engine": "openvino",
        "precision": "fp32",
        "threads": "1",
        "options.graph_optimization_level": "basic",
        "options.performance_hint": "latency",
    }
    [planned] = resolve_environments(
        [
            make_environment(
                "e", {"launcher": "venv", "engine": "openvino", "model": "model.onnx"}, tmp_path
            )
        ]
    )
    said += script(openvino, python=provision([planned], Progress())["e"].python[0])
    assert [text.split()[0] for text in said] == ["onnxruntime"] * 2 + ["opencv", "openvino"]
    means = [float(text.split("mean ")[1].split()[0]) for text in said]
    assert means == pytest.approx([means[0]] * 4, rel=1e-4) and means[0] > 0
    assert all(text.endswith("The outputs match within 0.1%.\n") for text in said[1:])


@pytest.mark.parametrize(
    ("module", "leaves", "calls"),
    [
        ("cv2", {"engine": "opencv", "options.engine": "ort"}, ["mock.dnn.ENGINE_ORT"]),
        ("cv2", {"engine": "opencv", "device": "cuda:1"}, ["cuda.setDevice(1)", "DNN_TARGET_CUDA"]),
        ("onnxruntime", {"device": "cuda:1"}, ["('CUDAExecutionProvider', {'device_id': '1'})"]),
        (
            "onnxruntime",
            {"device": "tensorrt", "options.trt_fp16_enable": "on"},
            ["{'trt_fp16_enable': 'True'}), ('CUDAExecutionProvider'"],
        ),
    ],
)
def test_what_cannot_run_here_is_asked_for(script, module, leaves, calls):
    [said] = script(leaves, before=("-c", RECORDER, module), outputs=None)
    assert [call for call in calls if call not in said] == []


def run_script(folder, *arguments):
    return subprocess.run(
        [sys.executable, "repro.py", *arguments], cwd=folder, capture_output=True, text=True
    )


def test_it_refuses_other_versions_than_it_names(script, tmp_path):
    here = {"runtime": f"onnxruntime {onnxruntime.__version__}"}
    there = {"runtime": "onnxruntime 1.2.0", "packages.onnxruntime": "1.2.0"}
    numpy = Difference(
        key="packages.numpy", baseline=np.__version__, candidate="1.5", source="setting"
    )
    side = make_environment("e", {"launcher": "host", "model": "model.onnx"}, tmp_path)
    text = render_script(
        (side, side), [numpy], None, (here, there), dict(np.load(tmp_path / "inputs.npz"))
    )
    (tmp_path / "repro.py").write_text(text.replace("perf_counter() + 2", "perf_counter()"))
    assert run_script(tmp_path, "baseline").stdout.endswith(" ms\n")
    refused = run_script(tmp_path, "candidate")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "1.2.0 was measured: pip install onnxruntime==1.2.0" in refused.stderr
    assert "pip install 'numpy==1.5.*'" in refused.stderr
    (tmp_path / "inputs.npz").unlink()
    forced = run_script(tmp_path, "candidate", "--any-version")
    assert forced.stdout.endswith(" ms\n") and "these inputs are random" in forced.stderr


@pytest.mark.parametrize("text", ["PLANTED'\"\\", 'x\nPLANTED()\n"""', "{PLANTED}); PLANTED(#"])
@pytest.mark.parametrize("engine", ["onnxruntime", "opencv", "openvino"])
def test_the_users_text_stays_text(script, tmp_path, engine, text):
    """Each setting is either refused, or found in the script only as a string."""
    options = [*ENGINES[engine].options, "session.a", f"session.{text}", text]
    tried = [*(f"options.{name}" for name in options), "env.A", f"env.{text}", "device"]
    tried += ["run_options.memory.a", f"run_options.memory.{text}"]
    step = Difference(key=f"apt.{text}", baseline=text, candidate=text, source="setting")
    facts = {"runtime": f"{engine} 1.2{text}", f"packages.{ENGINES[engine].distributions[0]}": text}
    accepted = 0
    for leaf in tried:
        leaves = {"launcher": "host", "model": "model.onnx", "engine": engine, leaf: text}
        try:
            side = make_environment(text, leaves, tmp_path)
        except MatrixError:
            continue
        accepted += 1
        tree = ast.parse(
            render_script(
                (side, side),
                [step],
                ScriptOutputCheck(1e-3, {text: 0}),
                (facts, facts),
                {text: np.ones(1)},
                [text],
            )
        )
        strings = [node for node in ast.walk(tree) if isinstance(node, ast.Constant)]
        assert any(text in str(node.value) for node in strings)
        for node in strings:
            node.value = ""
        assert "planted" not in ast.unparse(tree).lower(), leaf
    assert accepted


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (1e-4, "0 of 6000 values differ"),
        (0.05, "1 of 6000 values differ, by up to 0.05 on values up to 2"),
        (np.nan, "1 of 6000 values differ"),
    ],
)
def test_it_shows_one_changed_value_as_the_run_judges_it(tmp_path, change, said):
    graph = GraphBuilder()
    graph.node("Identity", "images")
    onnx.save(graph.model("m", [60, 100], [60, 100]), tmp_path / "model.onnx")
    old = np.linspace(-2, 2, 6000, dtype=np.float32).reshape(60, 100)
    new = old.copy()
    new[7, 3] += change
    side = make_environment("e", {"launcher": "host", "model": "model.onnx"}, tmp_path)
    check = ScriptOutputCheck(1e-3, largest_difference_indexes({"output": old}, {"output": new}))
    (tmp_path / "repro.py").write_text(
        render_script((side, side), [], check, output_names=["output"])
    )
    printed = []
    for role, tensor in (("baseline", old), ("candidate", new)):
        np.savez(tmp_path / "inputs.npz", images=tensor)
        printed.append(run_script(tmp_path, role).stdout)
        assert f"output [60, 100]: {tensor[7, 3]!s} at [7, 3]" in printed[-1]
    assert printed[0].endswith("Now run: python repro.py candidate\n")
    assert said in printed[1]
    verdict = compare_outputs({"output": old}, {"output": new}, 1e-3).outputs
    assert f"The outputs {verdict}" in printed[1]


def test_outputs_are_in_the_models_order_on_every_engine(tmp_path):
    ends = [onnx.helper.make_tensor_value_info(name, 1, [1, 4]) for name in "xza"]
    nodes = [
        onnx.helper.make_node("Sigmoid", ["x"], ["z"]),
        onnx.helper.make_node("Tanh", ["x"], ["a"]),
    ]
    graph = onnx.helper.make_graph(nodes[::-1], "g", ends[:1], ends[1:])
    opsets = [onnx.helper.make_opsetid("", 13)]
    onnx.save(
        onnx.helper.make_model(graph, ir_version=8, opset_imports=opsets), tmp_path / "model.onnx"
    )
    np.savez(tmp_path / "inputs.npz", x=np.zeros((1, 4), np.float32))
    usual = {"launcher": "host", "model": "model.onnx"}
    pair = [
        make_environment("e", {**usual, "engine": own}, tmp_path)
        for own in ("onnxruntime", "opencv")
    ]
    (tmp_path / "repro.py").write_text(render_script(pair, [], CHECK, output_names=["z", "a"]))
    run_script(tmp_path, "baseline")
    printed = run_script(tmp_path, "candidate").stdout
    assert "z [1, 4], mean 0.5" in printed and "The outputs match" in printed
