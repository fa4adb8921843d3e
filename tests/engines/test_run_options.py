"""onnxruntime's run options and custom operators reach it."""

import shutil
import subprocess

import onnx
import pytest
from onnx import helper

from matrix.errors import MatrixError
from matrix.spec.environment import make_environment

SHRINK = "memory.enable_memory_arena_shrinkage"
HOST = "launcher: host\nmodel: builtin:stem\n"


def test_a_run_option_reaches_each_run_wherever_it_is_written(one_launch):
    """A session ignores this one, but a run refuses a device that does not exist."""
    _, summary = one_launch(
        f"""{HOST}environments:
  good: {{run_options: {{{SHRINK}: "cpu:0"}}}}
  own: {{run_options: {{{SHRINK}: "abacus:0"}}}}
  bound: {{run_options: {{{SHRINK}: "abacus:0"}}, options: {{io_binding: on}}}}
  among-options: {{options: {{{SHRINK}: "abacus:0"}}}}
""",
        layers=False,
    )
    assert ["abacus" in (item.error or "") for item in summary.environments] == [False, *[True] * 3]


@pytest.mark.parametrize(
    ("leaves", "said"),
    [
        ({"run_options.memory.enable_arena_shrinkage": "cpu:0"}, f"Did you mean '{SHRINK}'"),
        ({f"run_options.{SHRINK}": "cpu:0", "engine": "opencv"}, "opencv has no run options"),
        ({"custom_ops": "/x.so", "engine": "opencv"}, "opencv loads no custom operators"),
        ({"custom_ops": "absent.so"}, "does not exist"),
    ],
)
def test_what_would_be_ignored_is_refused(tmp_path, leaves, said):
    with pytest.raises(MatrixError, match=said):
        make_environment("e", {"launcher": "host", "model": "builtin:stem", **leaves}, tmp_path)


def test_a_library_of_operators_is_registered(matrix, one_launch, needs):
    needs(shutil.which("gcc"), "gcc")
    matrix.write(
        "ops.c",
        'int puts(const char*), fflush(void*);\nvoid* RegisterCustomOps(void* a, void* b) { puts("registered"); fflush(0); return 0; }',
    )
    subprocess.run(
        ["gcc", "-w", "-shared", "-fPIC", "ops.c", "-o", "ops.so"], cwd=matrix.folder, check=True
    )
    run, summary = one_launch(
        HOST + "environments: {a: {custom_ops: ops.so}, b: {custom_ops: 'absent:path'}}",
        layers=False,
    )
    assert "registered" in (run.folder / run.environment_file_name("a", "run.log")).read_text()
    assert [item.status for item in summary.environments] == ["ok", "failed"]
    assert "custom_ops: absent:path: ModuleNotFoundError" in summary.environments[1].error


@pytest.mark.slow
def test_a_real_custom_operator_runs_and_is_a_layer(matrix, one_launch):
    x, *outputs = (
        helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [64, 64]) for n in "xyz"
    )
    node = helper.make_node("NegPos", ["x"], ["y", "z"], "split", domain="ai.onnx.contrib")
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("ai.onnx.contrib", 1)]
    model = helper.make_model(
        helper.make_graph([node], "g", [x], outputs), ir_version=8, opset_imports=opsets
    )
    onnx.save(model, matrix.folder / "m.onnx")
    _, summary = one_launch(
        "model: m.onnx\npackages: [onnxruntime-extensions]\n"
        "environments: {with: {custom_ops: 'onnxruntime_extensions:get_library_path'}, without: {}}"
    )
    assert [item.status for item in summary.environments] == ["ok", "failed"]
    assert summary.measurements[0].samples > 0
