import json
from pathlib import Path

import pytest

from benchmarks import operators

MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
QUICKSTART = Path(__file__).parents[2] / "examples/quickstart.yaml"


def differences(comparison):
    return {d["key"]: (d["baseline"], d["candidate"]) for d in comparison["differences"]}


def test_the_quickstart_finds_the_lrn_regression(matrix, launcher):
    spec = f"{QUICKSTART.read_text()}\nlauncher: {launcher}"
    summary = matrix.run(spec, "--check", "--out", "out", code=1)
    [found] = summary["comparisons"]
    assert (found["verdict"], found["outputs"], found["paired"]) == ("slower", "match", True)
    assert 1 < found["low"] < found["ratio"] < found["high"]
    assert (found["layers"][0]["name"], found["layers"][0]["op"]) == ("norm1", "LRN")
    assert differences(found)["packages.onnxruntime"] == ("1.20.1", "1.21.0")
    assert {item["launcher"] for item in summary["environments"]} == {launcher}
    out = matrix.folder / "out"
    assert json.loads((out / "summary.json").read_text()) == summary
    assert "norm1" in (out / "report.md").read_text()
    locks = [path.read_text() for path in sorted(out.glob("environments/*/requirements.lock"))]
    assert "onnxruntime==1.20.1\n" in locks[0] and "onnxruntime==1.21.0\n" in locks[1]
    assert len(list(out.glob("environments/*/Dockerfile"))) == 2 * (launcher == "docker")


@pytest.mark.slow
def test_ssbd_slows_the_slice_layers(matrix, launcher, ssbd_slows_focus):
    summary = matrix.run(
        f"{{model: 'builtin:focus', opencv: 4.6.0, threads: 1, launcher: {launcher}, matrix: {{ssbd: [off, on]}}}}"
    )
    [found] = summary["comparisons"]
    assert found["verdict"] == "slower"
    assert [layer["op"] for layer in found["layers"][:3]] == ["Slice"] * 3
    assert differences(found)["ssbd"] == ("off", "on")
    assert any("SSBD" in hint for hint in found["hints"])


@pytest.mark.slow
def test_a_buffer_that_was_freed_before_is_no_speed_up(matrix):
    """With its heap left to chance, this came out 1.39 times faster."""
    [(model, _)] = operators.saved(matrix.folder, ["depthwise5"])
    matrix.write("freed.py", "bytearray(4_000_000)")
    summary = matrix.run(f"""
model: {model}
opencv: 4.7.0
threads: 1
affinity: [0]
tolerance: 15%
environments: {{plain: {{}}, freed: {{setup: freed.py}}}}
""")
    assert summary["comparisons"][0]["verdict"] in ("same", "inconclusive")


@pytest.mark.slow
def test_a_quota_shows_and_a_plain_container_does_not(matrix, runtime_image):
    summary = matrix.run(f"""
model: builtin:detector
threads: 1
tolerance: 15%
budget: 1s
environments:
  host: {{launcher: host}}
  container: {{image: "{runtime_image}"}}
  half: {{image: "{runtime_image}", cpus: 0.5}}
""")
    container, half = summary["comparisons"]
    assert container["verdict"] in ("same", "inconclusive") and container["outputs"] == "match"
    assert half["verdict"] == "slower" and 1.5 < half["ratio"] < 2.8
    assert summary["measurements"][2]["throttled_share"] > 0.2
    assert differences(half)["cgroup.cpus"][1] == "0.5"


@pytest.mark.slow
def test_a_transformer_runs_with_no_inputs_given(matrix):
    summary = matrix.run(f"""
model: {MINILM}
launcher: host
threads: 1
metric: load
matrix:
  options.graph_optimization_level: [off, all]
""")
    [found] = summary["comparisons"]
    assert (found["metric"], found["outputs"]) == ("load", "match")
    assert found["verdict"] != "faster"
    assert "attention_mask" in summary["measurements"][0]["first_pass"][0]["inputs"]
    assert any("dynamic dimensions" in note for note in summary["notes"])


@pytest.mark.parametrize(
    "setting",
    [
        "onnxruntime: 1.15.1",
        "opencv: 4.5.5",
        pytest.param("opencv: latest", marks=pytest.mark.slow),
    ],
)
def test_old_and_new_runtimes_time_layers_and_agree(matrix, setting):
    summary = matrix.run(f"""
model: builtin:stem
metric: first
budget: 1s
environments:
  here: {{launcher: host}}
  other: {{launcher: venv, {setting}}}
""")
    [found] = summary["comparisons"]
    [lrn] = [layer for layer in found["layers"] if "norm1" in layer["nodes"]]
    assert lrn["baseline_ms"] > 0 and lrn["candidate_ms"] > 0
    assert found["outputs"] == "match" and found["lined_up_share"] > 0.8


@pytest.mark.slow
def test_two_pythons_cross_two_runtimes(matrix, docker):
    summary = matrix.run("""
model: builtin:stem
threads: 1
budget: 1s
matrix:
  python: [3.10, 3.11]
  onnxruntime: [1.20.1, 1.21.0]
""")
    seen = differences(summary["comparisons"][-1])
    assert [value[:4] for value in seen["python.version"]] == ["3.10", "3.11"]
    effects = {next(iter(effect["settings"])): effect for effect in summary["effects"]}
    assert effects["onnxruntime"]["ratio"] > 1.2 > effects["python"]["ratio"] > 0.8
