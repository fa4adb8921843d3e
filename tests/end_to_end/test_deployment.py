import shutil
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
QUICK = "launcher: host\nthreads: 1\nbudget: 1s\n"


def test_a_hand_built_image_keeps_its_entrypoint_and_user(matrix, runtime_image, build_by_hand):
    image = build_by_hand(
        "by-hand:test",
        f"""FROM {runtime_image}
RUN printf '#!/bin/sh\\nprintf banner\\nexport OMP_WHO=$(id -u)\\nexec "$@"\\n' >/entry && chmod +x /entry
USER 1234
ENTRYPOINT ["/entry"]
""",
    )
    summary = matrix.run(f"""
model: builtin:stem
metric: first
budget: 1s
environments:
  host: {{launcher: host}}
  mine: {{image: "{image}"}}
""")
    [found] = summary["comparisons"]
    assert found["outputs"] == "match"
    assert {d["key"]: d["candidate"] for d in found["differences"]}["env.OMP_WHO"] == "1234"


@pytest.mark.slow
def test_the_cpp_example_runs_where_there_is_no_python(matrix, bare_base, docker):
    shutil.copytree(EXAMPLES / "cpp", matrix.folder, dirs_exist_ok=True)
    spec = (matrix.folder / "spec.yaml").read_text()
    own = f"dockerfile: {{path: Dockerfile, args: {{BASE: '{bare_base}'}}}}\nbudget: 1s"
    spec = spec.replace("dockerfile: Dockerfile", own).replace(
        "  run: ", "  run: test ! -e /usr/bin/python3 && "
    )
    [found] = matrix.run(spec)["comparisons"]
    slices = [layer for layer in found["layers"] if layer["op"] == "Slice"]
    assert len(slices) == 8 and all(layer["candidate_ms"] > 0 for layer in slices)


def test_buildkit_syntax_is_built(matrix, bare_base, needs):
    from matrix.doctor.survey import survey_machine

    needs(survey_machine().buildkit, "docker buildx")
    matrix.write(
        "Dockerfile",
        f"FROM {bare_base}\nRUN --mount=type=cache,target=/c echo 'took 7 ms' >/said\n",
    )
    summary = matrix.run("{dockerfile: ., command: {run: cat /said, time: 'took (\\d+)'}}")
    assert summary["measurements"][0]["mean_ms"] == 7


def test_a_command_is_timed_whole_or_by_what_it_prints(matrix):
    matrix.write("work.py", "import os; print('fps', 1000 / float(os.environ['MS']))")
    summary = matrix.run("""
launcher: host
budget: 1s
command: {run: python -S work.py, files: work.py, time: 'fps ([\\d.]+)', unit: fps}
environments:
  two: {env: {MS: 2}}
  three: {env: {MS: 3}}
  whole: {env: {MS: 2}, command: {run: sleep 0.03, time: null}}
""")
    printed, _ = summary["comparisons"]
    assert (printed["verdict"], printed["outputs"]) == ("slower", "unchecked")
    assert printed["ratio"] == pytest.approx(1.5)
    assert summary["measurements"][2]["median_ms"] > 30


@pytest.mark.slow
def test_spinning_costs_cpu_at_a_cameras_pace(matrix):
    spec = (EXAMPLES / "camera.yaml").read_text() + "launcher: host\nbudget: 1s"
    summary = matrix.run(spec)
    resting, spinning = summary["measurements"]
    assert summary["comparisons"][0]["verdict"] == "slower"
    assert spinning["idle_cpu_cores"] > resting["idle_cpu_cores"] + 0.1
    assert resting["missed_frames"] is not None and resting["fps"] < 31


def test_alternating_shapes_are_each_timed_at_first(matrix):
    tensor = [
        onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["n", "n"]) for n in "xy"
    ]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("MatMul", ["x", "x"], ["y"])], "g", tensor[:1], tensor[1:]
    )
    model = onnx.helper.make_model(
        graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 13)]
    )
    onnx.save(model, matrix.folder / "square.onnx")
    summary = matrix.run(f"""{QUICK}
model: square.onnx
environments:
  one: {{inputs: 128x128}}
  alternating: {{inputs: [128x128, 384x384]}}
""")
    [found] = summary["comparisons"]
    assert (found["verdict"], found["outputs"]) == ("slower", "unchecked")
    firsts = [first["inputs"] for first in summary["measurements"][1]["first_pass"]]
    assert firsts == ["x 128x128 float32", "x 384x384 float32"]
    assert summary["notes"] == []


@pytest.mark.slow
def test_growth_catches_a_leaking_setup(matrix):
    matrix.write("leak.py", "kept = []\ndef each_inference():\n    kept.append(b'x' * 200_000)\n")
    summary = matrix.run(
        f"{QUICK}model: builtin:focus\nmetric: growth\nenvironments: {{clean: {{}}, leaking: {{setup: leak.py}}}}",
        "--check",
        code=1,
    )
    assert summary["comparisons"][0]["verdict"] == "slower"
    assert summary["measurements"][1]["growth_bytes"] == pytest.approx(200_000, rel=0.1)


@pytest.mark.parametrize("engine", ["onnxruntime", "opencv"])
@pytest.mark.slow
def test_streams_and_replicas_run_the_same_and_mixed_models(matrix, engine):
    summary = matrix.run(f"""{QUICK}
model: builtin:stem
engine: {engine}
metric: first
environments:
  alone: {{}}
  streams: {{streams: 2}}
  replicas: {{replicas: 2}}
  mixed-streams: {{streams: ["builtin:stem", "builtin:focus"]}}
  mixed-replicas: {{replicas: ["builtin:stem", "builtin:focus"]}}
""")
    alone, *concurrent = summary["measurements"]
    assert alone["lanes"] is None
    models = [[lane["model"] for lane in item["lanes"]] for item in concurrent]
    assert models == [["stem", "stem"]] * 2 + [["stem", "focus"]] * 2
    for item in concurrent:
        assert item["fps"] == pytest.approx(sum(lane["fps"] for lane in item["lanes"]), rel=0.3)
        assert all(lane["alone_ms"] > 0 for lane in item["lanes"])


def test_the_stages_from_a_jpeg_to_boxes_add_up(matrix):
    photo = cv2.resize(np.random.RandomState(0).randint(0, 255, (9, 16, 3), np.uint8), (1280, 720))
    cv2.imwrite(str(matrix.folder / "photo.jpg"), photo)
    spec = (EXAMPLES / "stages.yaml").read_text()
    summary = matrix.run(
        f"{spec}launcher: host\nmetric: first\nbudget: 1s\ninputs: photo.jpg", "--out", "out"
    )
    for item in summary["measurements"]:
        assert list(item["stages_ms"]) == ["preprocess", "inference", "postprocess"]
        assert sum(item["stages_ms"].values()) == pytest.approx(item["mean_ms"], rel=0.1)
    assert summary["comparisons"][0]["outputs"] == "match"
    with np.load(next((matrix.folder / "out/outputs").iterdir())) as outputs:
        boxes = outputs[outputs.files[-1]]
    assert len(boxes) and boxes.shape[1] == 6
