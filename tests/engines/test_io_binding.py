import pytest
from matrix.runner.engines import ort_profile

from matrix.errors import MatrixError


def test_bound_tensors_give_the_same_outputs_for_each_input(one_launch, small_model):
    run, summary = one_launch(
        "model: small.onnx\nlauncher: host\ninputs: [random, ones]\nmatrix: {options.io_binding: [off, on]}"
    )
    [found] = summary.comparisons
    assert (found.outputs, len(run.outputs(run.fingerprint("small", found.candidate)))) == (
        "match",
        2,
    )
    assert "provider.tensors" in {difference.key for difference in found.differences}


@pytest.mark.parametrize("other", ["stages: yolo", "device: openvino"])
def test_it_is_refused_where_it_would_do_nothing(one_launch, other):
    with pytest.raises(MatrixError, match=r"options\.io_binding"):
        one_launch(f"model: builtin:detector\nlauncher: host\noptions.io_binding: on\n{other}")


def test_copies_are_read_from_the_profile():
    def event(name, start, length, op=None, provider="CUDA"):
        about = {"op_name": op, "provider": f"{provider}ExecutionProvider"}
        kind = "Node" if op else "Session"
        return {"name": name, "cat": kind, "ts": start, "dur": length, "tid": 1, "args": about}

    events = [
        event("model_run", 1000, 1000),
        event("SequentialExecutor::Execute", 1300, 500),
        event("Memcpy_token_3_kernel_time", 1310, 50, "MemcpyToHost"),
        event("loop_kernel_time", 1400, 300, "Loop"),
        event("SequentialExecutor::Execute", 1410, 100),
    ]
    [layers] = ort_profile.parse_runs(events, "CUDAExecutionProvider", copies=True)
    assert [(layer.name, layer.ms) for layer in layers] == [
        ("copy to device (inputs)", 0.3),
        ("copy from device (between layers)", 0.05),
        ("loop", 0.3),
        ("copy from device (outputs)", 0.2),
    ]
