import numpy as np
import pytest

from matrix.compare.outputs import compare_outputs
from matrix.errors import ExitCode, MatrixError
from matrix.report.extra_tables import extra_tables
from matrix.report.run_details import read_run_details
from matrix.spec.load import load_spec
from matrix.workload.work_files import WorkFilesBuilder


def test_each_precision_with_its_size_and_agreement(small_model, one_launch):
    run, summary = one_launch("""
model: small.onnx
launcher: host
environments:
  fp32:
  fp16: {precision: fp16}
  dynamic: {precision: int8}
  static: {precision: {type: int8, calibration: [random, random], per_channel: on, reduce_range: on}}
  strict: {precision: {type: int8, tolerance: 0.01%}}
""")
    whole, half, dynamic, static, _ = summary.measurements
    assert half.model_bytes < 0.6 * whole.model_bytes
    assert max(dynamic.model_bytes, static.model_bytes) < 0.4 * whole.model_bytes
    assert "ConvInteger" in dynamic.operators.after and "QLinearConv" in static.operators.after
    assert [item.outputs for item in summary.comparisons] == ["match"] * 3 + ["differ"]
    assert all(item.agreement.max_error > 0 for item in summary.comparisons)
    assert summary.exit_code(check=True) == ExitCode.REGRESSION
    [table] = (table for table in extra_tables(summary, "small") if table.title == "Precision")
    assert [row[1] for row in table.rows[:4]] == [
        "unchanged",
        "fp16",
        "int8 dynamic",
        "int8 static",
    ]
    facts = read_run_details(run, summary).facts
    assert [facts[name]["quantized"] for name in ("fp32", "fp16", "dynamic")] == ["no", "no", "yes"]


@pytest.fixture
def converted(matrix, small_model):
    def converted(text):
        spec = load_spec(matrix.write("spec.yaml", text), lambda: "host")
        return WorkFilesBuilder(0).make(spec.environments[0]).streams[0].model.files

    return converted


def test_calibration_inputs_decide_the_model(converted):
    spec = "model: small.onnx\nprecision: {{type: int8, calibration: {{range: [0, {}]}}}}"
    first, second, again = (converted(spec.format(highest)) for highest in (1, 9, 1))
    assert first == again and first.content_hash != second.content_hash


def test_what_cannot_be_converted(converted):
    quantised = converted("model: small.onnx\nprecision: int8").path
    with pytest.raises(MatrixError, match=r"spec.yaml:2: precision: .* already quantised"):
        converted(f"model: {quantised}\nprecision: fp32")
    with pytest.raises(MatrixError, match="has no layer that int8 dynamic applies to"):
        converted("model: builtin:focus\nprecision: int8")
    with pytest.raises(MatrixError, match=r"precision: 'images' takes \[1, 16, 64, 64\]"):
        converted("model: small.onnx\nprecision: {type: int8, calibration: 1x3x8x8}")


def detector_head(transposed):
    rows = np.zeros((200, 8), np.float32)
    rows[:, :4] = [[place * 50, 100, 40, 40] for place in range(200)]
    rows[:4, 4:6] = 0.9
    return np.delete(rows, 4, axis=1).T[None] if transposed else rows[None]


@pytest.mark.parametrize("transposed", [False, True])
def test_lost_boxes_differ_although_the_tensor_hardly_does(transposed):
    head = detector_head(transposed)
    lost = head.copy()
    (lost[0].T if transposed else lost[0])[:2, 4:] = 0
    close, far = (compare_outputs({"y": head}, {"y": t}, 1e-3, 0.1) for t in (head * 1.001, lost))
    assert (close.outputs, close.matched_boxes, close.boxes) == ("match", 4, 4)
    assert (far.outputs, far.matched_boxes, far.boxes) == ("differ", 2, 4)
    assert far.relative_error < 1e-3
    assert compare_outputs({"y": lost}, {"y": head}, 1e-3, 0.1).outputs == "differ"


def test_top_classes_and_no_boxes_in_other_outputs():
    scores = np.arange(20, dtype=np.float32).reshape(2, 10)
    swapped = scores.copy()
    swapped[0, 0] = 99
    agreed = compare_outputs({"y": scores}, {"y": swapped}, 1e-3)
    assert (agreed.top_1, agreed.top_5) == (0.5, 0.9)
    states = np.random.RandomState(0).randn(1, 128, 384).astype(np.float32)
    agreed = compare_outputs({"y": states}, {"y": states}, 1e-3)
    assert (agreed.top_1, agreed.boxes) == (None, None)
