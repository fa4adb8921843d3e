import subprocess
import zipfile

import onnx

from matrix.progress import Progress
from matrix.provision.build import provision
from matrix.provision.plan import resolve_environments
from matrix.report.extra_tables import extra_tables
from matrix.spec.load import load_spec
from matrix.workload.builtin import GraphBuilder

CONVERT = """
import sys
sys.modules["openvino_telemetry"] = None
import openvino
openvino.save_model(openvino.Core().read_model("small.onnx"), "small.xml", compress_to_fp16=False)
"""


def test_ir_beside_onnx_and_what_it_cannot_do(matrix, small_model, one_launch):
    spec = load_spec(
        matrix.write("spec.yaml", "model: small.onnx\nengine: openvino"), lambda: "venv"
    )
    python = provision(resolve_environments(spec.environments), Progress())["default"].python
    subprocess.run([*python, "-c", CONVERT], cwd=matrix.folder, check=True)
    run, summary = one_launch("""
model: small.onnx
engine: openvino
precision: fp32
compare_outputs: true
environments:
  onnx:
  ir: {model: small.xml, options: {performance_hint: throughput}}
  absent: {device: gpu.7}
  misspelt: {options: {NO_SUCH_PROPERTY: 1}}
""")
    errors = [item.error for item in summary.environments]
    assert errors[:2] == [None, None]
    assert "finds no device 'GPU.7'" in errors[2] and "NO_SUCH_PROPERTY" in errors[3]
    assert summary.comparisons[0].outputs == "match"
    facts = run.fingerprint("small", "ir").facts
    assert (facts["provider.precision"], facts["provider.performance_hint"]) == (
        "f32",
        "THROUGHPUT",
    )


def test_a_fusion_appears_with_the_optimisation_level(matrix, one_launch):
    graph = GraphBuilder()
    # Two results share one sum, which only generated code can keep in registers.
    total = graph.node("Add", "images", graph.node("Sigmoid", "images"))
    mixed = graph.node("Mul", graph.node("Tanh", total), graph.node("Erf", total))
    graph.node("Relu", graph.conv(mixed, (3, 5), 3))
    onnx.save(graph.model("m", [1, 3, 64, 64], [1, 5, 64, 64]), matrix.folder / "m.onnx")
    _, summary = one_launch("""
model: m.onnx
precision: fp32
matrix:
  engine: [onnxruntime, openvino]
  options.graph_optimization_level: [basic, all]
""")
    plain, fused, plain_vino, fused_vino = (item.operators for item in summary.measurements)
    assert plain.after == plain.before and "Relu" not in fused.after
    assert [(f.nodes, f.count) for f in fused.fusions] == [("Conv+Relu", 1)]
    assert summary.comparisons[0].operator_changes["Relu"] == -1
    assert "Subgraph" not in plain_vino.after
    assert any(f.into == "Subgraph" and "Tanh+Erf" in f.nodes for f in fused_vino.fusions)
    assert sum(fused_vino.after.values()) < sum(plain_vino.after.values())
    tables = {table.title: table for table in extra_tables(summary, "m")}
    assert ["Relu", "1", "1", "-", "-", "-"] in tables["Operators"].rows


def test_a_vendors_provider_with_a_compile_step(matrix, small_model, one_launch):
    (matrix.folder / "compiled").mkdir()
    (matrix.folder / "compiled/left-over").write_text("by an earlier compile")
    run, summary = one_launch("""
model: small.onnx
onnxruntime.variant: openvino
device: openvino
threads: 1
options: {device_type: CPU, cache_dir: "{artifacts}"}
environments:
  cpu: {device: cpu, options: null}
  compiled: {compile: {device: OpenVINOExecutionProvider, inputs: [zeros, ones]}}
  given: {artifacts: compiled}
  barren: {compile: {options: {cache_dir: elsewhere}}}
""")
    errors = [item.error for item in summary.environments]
    assert errors[:3] == [None] * 3 and "wrote no artifacts" in errors[3]
    [kept] = (run.folder / "artifacts").iterdir()
    assert kept.name in summary.environments[1].notes[0]
    assert any(name.endswith(".blob") for name in zipfile.ZipFile(kept).namelist())
    assert [path.name for path in (matrix.folder / "compiled").iterdir()] == ["left-over"]
    assert summary.measurements[1].cpu_ms < 1.5 * summary.measurements[1].mean_ms
    [placed] = summary.measurements[1].operators.placements
    assert (placed.provider, placed.nodes) == ("OpenVINO", ["conv", "relu"])


def test_device_nodes_reach_a_container(docker, one_launch):
    _, summary = one_launch(
        """
launcher: docker
command: test -c /dev/kmsg
environments:
  passed: {devices: /dev/kmsg}
  withheld:
  absent: {devices: /dev/no-such-node}
""",
        layers=False,
    )
    passed, withheld, absent = (item.error for item in summary.environments)
    assert passed is None and "exited with code 1" in withheld
    assert "no device node /dev/no-such-node" in absent


def test_virtual_devices_show_what_ran_and_how(small_model, one_launch):
    run, summary = one_launch("""
model: small.onnx
engine: openvino
precision: fp32
threads: 1
matrix: {device: [cpu, "auto:-gpu", "hetero:cpu"]}
""")
    assert [item.error for item in summary.environments] == [None] * 3
    assert "AUTO:-GPU ran the model on CPU" in summary.environments[1].notes[0]
    for item in summary.measurements:
        facts = run.fingerprint("small", item.environment).facts
        read_back = [facts[key] for key in ("provider", "provider.precision", "threads.runtime")]
        assert read_back == ["CPU", "f32", "1"]
        profile = run.launches.completed("small", item.environment)[0].profile
        assert sum(min(layer.ms) for layer in profile.layers) > 0.2 * min(profile.wall_ms)
