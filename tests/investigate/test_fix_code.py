import onnxruntime
import pytest

from matrix.investigate.fixes import fix_code_for
from matrix.spec.environment import make_environment


def code(tmp_path, name, value, **leaves):
    good = make_environment("e", {"launcher": "host", "model": "builtin:stem", **leaves}, tmp_path)
    return fix_code_for(name, value, good)


@pytest.mark.parametrize(
    ("name", "value", "leaves", "expected"),
    [
        ("env.A", "it's", {}, "export A='it'\"'\"'s'"),
        ("threads", "2", {"engine": "opencv"}, "runtime.setNumThreads(2)"),
        ("cpus", "unlimited", {}, None),
        ("options.execution_mode", None, {}, None),
    ],
)
def test_a_fix_as_code(tmp_path, name, value, leaves, expected):
    found = code(tmp_path, name, value, **leaves)
    assert (found and found.splitlines()[-1]) == expected


def test_the_code_for_an_option_runs_and_sets_only_that(tmp_path):
    options = onnxruntime.SessionOptions()
    exec(code(tmp_path, "options.execution_mode", "parallel", threads="3"), {"options": options})
    assert options.execution_mode == onnxruntime.ExecutionMode.ORT_PARALLEL
    assert options.intra_op_num_threads == 0
