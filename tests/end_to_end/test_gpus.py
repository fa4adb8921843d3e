import pytest

from matrix.launch.launchers.gpu_passthrough import device_requests
from matrix.machine.lookup import LOCAL_MACHINE

no_gpu = pytest.mark.skipif(bool(LOCAL_MACHINE.gpus), reason="this machine has a GPU")


@pytest.mark.parametrize(
    ("gpus", "cdi", "driver", "count", "ids"),
    [
        ("all", False, "", -1, []),
        ("2", False, "", 2, []),
        ("0", False, "", 0, ["0"]),
        ("device=1,GPU-3a", False, "", 0, ["1", "GPU-3a"]),
        ("all", True, "cdi", 0, ["nvidia.com/gpu=all"]),
        ("2", True, "cdi", 0, ["nvidia.com/gpu=0", "nvidia.com/gpu=1"]),
        ("vendor.example/npu=0", False, "cdi", 0, ["vendor.example/npu=0"]),
    ],
)
def test_the_daemon_receives_the_device_request(docker, base, gpus, cdi, driver, count, ids):
    requests = device_requests(gpus, "nvidia.com/gpu" if cdi else None)
    container = docker.containers.create(base, "true", device_requests=requests)
    [received] = container.attrs["HostConfig"]["DeviceRequests"]
    container.remove()
    assert (received["Driver"], received["Count"], received["DeviceIDs"]) == (driver, count, ids)
    assert received["Capabilities"] == ([] if driver else [["gpu"]])


@no_gpu
def test_without_a_gpu_nothing_is_compiled_or_timed(matrix, docker):
    before = {image.id for image in docker.images.list()}
    summary = matrix.run(
        "{model: 'builtin:stem', engine: opencv, device: cuda, opencv: 4.10.0}", code=3
    )
    assert "no GPU, so nothing was built or timed" in summary["environments"][0]["error"]
    assert summary["measurements"] == []
    assert {image.id for image in docker.images.list()} <= before


@pytest.mark.parametrize(
    ("engine", "cause"), [("onnxruntime", "not in this onnxruntime"), ("opencv", "without CUDA")]
)
def test_a_cpu_only_runtime_never_stands_in_for_cuda(matrix, engine, cause):
    summary = matrix.run(
        f"{{model: 'builtin:stem', launcher: host, engine: {engine}, device: cuda}}", code=3
    )
    assert cause in summary["environments"][0]["error"]
    assert summary["measurements"] == []
