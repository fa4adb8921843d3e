import re
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx
import pytest
from onnx import helper

EXAMPLES = Path(__file__).parents[2] / "examples"
SSBD_WRAPPER = "import ctypes, os, sys; ctypes.CDLL(None).prctl(53, 0, 4, 0, 0); os.execvp(sys.argv[1], sys.argv[1:])"


def named(entries):
    return [entry["settings"] for entry in entries]


@pytest.mark.slow
def test_explain_finds_ssbd_that_only_an_entrypoint_sets(
    matrix, docker, build_by_hand, ssbd_slows_focus
):
    matrix.write("plain.yaml", "{model: 'builtin:focus', opencv: 4.6.0}")
    plain = matrix.json("build", "plain.yaml")["environments"][0]["image"]
    image = build_by_hand(
        "wrapped:test",
        f'FROM {plain}\nENV MALLOC_ARENA_MAX=4\nENTRYPOINT ["python", "-c", "{SSBD_WRAPPER}"]',
    )
    spec = (
        (EXAMPLES / "explain.yaml").read_text().replace("    ssbd: on\n", f"    image: {image}\n")
    )
    matrix.write("spec.yaml", spec + "tolerance: 10%")
    found = matrix.json("explain", "spec.yaml", "fast", "slow", "--out", "out")
    assert named(found["causes"]) == [["ssbd"]]
    assert "Spectre" in found["causes"][0]["warning"]
    others = {
        name for entry in found["cleared"] + found["unresolved"] for name in entry["settings"]
    }
    assert {"image", "env.MALLOC_ARENA_MAX", "shm"} <= others
    assert "ssbd" in (matrix.folder / "out/report.md").read_text()


@pytest.mark.slow
def test_explain_finds_two_settings_that_act_only_together(matrix):
    variables = ", ".join(f"{name}: 1" for name in "ABCDEF")
    matrix.write(
        "spec.yaml",
        "launcher: host\ncommand: {run: 'echo $((10 + 5 * ${B:-0} * ${E:-0}))', time: '(\\d+)'}\n"
        f"environments: {{a: {{}}, b: {{env: {{{variables}}}}}, harmless: {{env: {{A: 1}}}}}}",
    )
    found = matrix.json("explain", "spec.yaml", "a", "b")
    assert named(found["causes"]) == [["env.B", "env.E"]]
    assert named(found["cleared"]) == [["env.A", "env.C", "env.D", "env.F"]]
    assert (found["causes"][0]["ratio"], found["unexplained"]) == pytest.approx((1.5, 1))
    assert (
        "There is no gap, so no cause is named"
        in matrix("explain", "spec.yaml", "a", "harmless").stdout
    )


@pytest.mark.slow
def test_explain_goes_on_with_what_its_budget_cut_off(matrix):
    matrix.write(
        "spec.yaml",
        "launcher: host\ncommand: {run: 'echo $((10 + 5 * ${B:-0}))', time: '(\\d+)'}\n"
        "environments: {a: {}, b: {env: {A: 1, B: 1}}}",
    )
    cut = matrix.json("explain", "spec.yaml", "a", "b", "--budget", "1ms")
    assert not cut["causes"] and "the budget ran out" in cut["unresolved"][0]["reason"]
    assert cut["advice"]["resume"]
    found = matrix.json("explain", "spec.yaml", "a", "b", "--resume")
    assert named(found["causes"]) == [["env.B"]] and found["folder"] == cut["folder"]

    def samples():
        return {path: path.read_bytes() for path in matrix.folder.glob("runs/**/samples.jsonl")}

    before = samples()
    again = matrix.json("explain", "spec.yaml", "a", "b", "--resume")
    assert again["causes"] == found["causes"] and samples() == before
    assert len(before) == found["measurements"] > 2
    assert "another spec" in matrix("explain", "spec.yaml", "b", "a", "--resume", code=2).stderr


@pytest.mark.slow
def test_bisect_and_extract_lead_to_the_lrn_node(matrix):
    matrix.write("spec.yaml", "{model: 'builtin:stem', threads: 1, launcher: venv}")
    found = matrix.json(
        "bisect", "spec.yaml", "onnxruntime", "1.18.1", "1.23.2", "--out", "bisected"
    )
    assert (found["last_good"], found["first_bad"]) == ("1.20.1", "1.21.0")
    assert found["newest_gap"]["ratio"] > 0
    small = matrix.json("extract", "bisected", "--random-weights")
    assert (small["nodes"], small["gap_remains"]) == (["norm1"], True)
    assert small["script_check"]["reproduces"]
    assert [node.op_type for node in onnx.load(matrix.folder / small["model"]).graph.node] == [
        "LRN"
    ]
    matrix("bundle", small["folder"], "--with-model", "--with-inputs", "--out", "small.zip")
    assert {"extract/repro.py", "extract/model.onnx"} <= set(
        zipfile.ZipFile(matrix.folder / "small.zip").namelist()
    )
    assert "The gap remains in norm1 (LRN)" in matrix("report", "small.zip").stdout
    times = []
    for side, release in (("baseline", "1.20.1"), ("candidate", "1.21.0")):
        tool = [
            sys.executable,
            "-m",
            "uv",
            "run",
            "--no-project",
            "--isolated",
            "--with",
            f"onnxruntime=={release}",
        ]
        script = [*tool, "python", small["script"], side]
        refused = subprocess.run(script, cwd=matrix.folder, capture_output=True, text=True)
        assert refused.returncode and release in refused.stderr
        said = subprocess.check_output([*script, "--any-version"], cwd=matrix.folder, text=True)
        times.append(float(re.fullmatch(rf"onnxruntime {release}: (\S+) ms\n", said)[1]))
    assert times[1] > 1.8 * times[0]


def write_denormal_model(matrix):
    """Flushing denormal numbers to zero changes nothing until a layer makes some."""
    tensors = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 64]) for name in "xy"
    ]
    nodes = [
        helper.make_node("Neg", ["x"], ["a"], "negate"),
        helper.make_node("Abs", ["a"], ["b"], "absolute"),
        helper.make_node("Mul", ["b", "tiny"], ["c"], "shrink"),
        helper.make_node("Sign", ["c"], ["d"], "sign"),
        helper.make_node("Neg", ["d"], ["y"], "last"),
    ]
    tiny = helper.make_tensor("tiny", onnx.TensorProto.FLOAT, [1], [1e-38])
    graph = helper.make_graph(nodes, "g", tensors[:1], tensors[1:], [tiny])
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]),
        matrix.folder / "m.onnx",
    )


def test_explain_follows_changed_outputs_to_the_setting_and_the_node(matrix):
    write_denormal_model(matrix)
    matrix.write(
        "spec.yaml",
        "{model: m.onnx, launcher: host, threads: 1, environments: {a: {}, b: {env: {A: 1}, options: {session.set_denormal_as_zero: 1}}}}",
    )
    found = matrix.json("explain", "spec.yaml", "a", "b", "--outputs", "--out", "out")
    assert [(c["settings"], c["outputs"], c["ratio"]) for c in found["causes"]] == [
        (["options.session.set_denormal_as_zero"], "differ", None)
    ]
    assert (named(found["cleared"]), found["first_divergence"]) == ([["env.A"]], "sign")
    assert (
        "The first node whose values differ is sign"
        in (matrix.folder / "out/report.md").read_text()
    )
