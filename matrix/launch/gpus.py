"""GPU passthrough: the request that an engine understands, and a check that it works."""

import functools
from typing import Any

import docker

from matrix.errors import EnvironmentFailure
from matrix.machine.engine import Engine, engine_errors
from matrix.machine.labels import run_labels
from matrix.progress import Progress
from matrix.provision.build_log import BuildLog
from matrix.provision.image import pull_if_missing
from matrix.provision.machines import machine_of
from matrix.provision.recipe import default_base
from matrix.spec.settings import Settings

_NVIDIA = "nvidia.com/gpu"
# A discrete GPU, WSL2's paravirtual one, and a Jetson's.
_LIST_DEVICES = "ls -d /dev/nvidia[0-9]* /dev/dxg /dev/nvhost-gpu /dev/nvgpu 2>/dev/null; true"


def wanted_gpus(settings: Settings) -> str | None:
    gpus = settings.gpus or ("all" if settings.wants_cuda else "none")
    return None if gpus.lower() == "none" else gpus


def _prefers_cdi(engine: Engine) -> bool:
    """Podman drops any other kind of request without a word."""
    info = engine.client.info()
    discovered = [device.get("ID", "") for device in info.get("DiscoveredDevices") or []]
    has_spec = any(name.startswith(_NVIDIA) for name in discovered)
    return engine.is_podman or (has_spec and "nvidia" not in (info.get("Runtimes") or {}))


def device_request(gpus: str, cdi: bool) -> Any:
    names = gpus.removeprefix("device=").split(",")
    # `0` can only be an id: a count of none would select nothing and raise nothing.
    count = -1 if gpus.lower() == "all" else int(gpus) if gpus.isdecimal() else 0
    if cdi or any("/" in name for name in names):
        if count:
            names = ["all"] if count < 0 else list(map(str, range(count)))
        qualified = [name if "/" in name else f"{_NVIDIA}={name}" for name in names]
        return docker.types.DeviceRequest(driver="cdi", device_ids=qualified)
    if count:
        return docker.types.DeviceRequest(count=count, capabilities=[["gpu"]])
    return docker.types.DeviceRequest(device_ids=names, capabilities=[["gpu"]])


def device_requests(engine: Engine, gpus: str | None) -> list[Any]:
    return [device_request(gpus, _prefers_cdi(engine))] if gpus else []


@functools.cache
def passthrough_fault(engine: Engine, gpus: str, needs_nvidia: bool) -> str | None:
    """Asks for the GPU with a small image, which takes a second where a build takes an hour."""
    try:
        image = default_base()
        pull_if_missing(engine, image, BuildLog("", Progress()))
        with engine_errors(f"pass gpus '{gpus}' to a container"):
            probe = engine.client.containers.create(
                image,
                entrypoint=["sh", "-c", _LIST_DEVICES],
                device_requests=device_requests(engine, gpus),
                labels=run_labels(engine),
                network_mode="none",
            )
            try:
                probe.start()
                probe.wait()
                devices = probe.logs()
            finally:
                probe.remove(force=True, v=True)
    except EnvironmentFailure as failure:
        return str(failure).rstrip(".")
    return "a container that asks for a GPU gets none" if needs_nvidia and not devices else None


def require_gpu(settings: Settings) -> None:
    fault, machine = None, machine_of(settings)
    if settings.launcher == "docker" and (gpus := wanted_gpus(settings)):
        fault = passthrough_fault(machine.engine, gpus, settings.wants_cuda)
    elif settings.launcher == "docker" and settings.wants_cuda:
        fault = "gpus is none"
    elif settings.launcher == "venv" and settings.wants_cuda and not machine.gpus:
        fault = f"nvidia-smi finds no GPU on {machine.name}"
    if fault:
        raise EnvironmentFailure(
            f"no GPU, so nothing was built or timed: {fault}. `matrix doctor` names the fix."
        )
