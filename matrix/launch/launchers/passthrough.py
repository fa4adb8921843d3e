"""GPU passthrough: the request that a daemon understands, and a check that it works."""

import functools
import json
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import docker

from matrix.catalogue import default_base
from matrix.errors import EnvironmentFailure
from matrix.machine.base import Machine
from matrix.machine.daemon import Daemon, daemon_errors, run_labels
from matrix.machine.gpu import JETSON
from matrix.machine.lookup import machine_of
from matrix.progress import Progress
from matrix.provision.building.build_log import BuildLog
from matrix.provision.building.image import build_foundation, pull_if_missing
from matrix.provision.plan import Planned, is_built
from matrix.spec.settings import Settings

_NVIDIA = "nvidia.com/gpu"
# A discrete GPU, WSL2's paravirtual one, and a Jetson's.
_LIST_DEVICES = "ls -d /dev/nvidia[0-9]* /dev/dxg /dev/nvhost-gpu /dev/nvgpu 2>/dev/null; true"


def wanted_gpus(settings: Settings) -> str | None:
    gpus = settings.gpus or ("all" if settings.wants_cuda else "none")
    return None if gpus.lower() == "none" else gpus


def _prefers_cdi(daemon: Daemon) -> bool:
    """Podman drops any other kind of request without a word."""
    info = daemon.client.info()
    discovered = [device.get("ID", "") for device in info.get("DiscoveredDevices") or []]
    has_spec = any(name.startswith(_NVIDIA) for name in discovered)
    return daemon.is_podman or (has_spec and "nvidia" not in (info.get("Runtimes") or {}))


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


@dataclass(frozen=True)
class Passthrough:
    """What a container is created with, to get its GPUs."""

    requests: list[Any] = field(default_factory=list)
    runtime: str | None = None
    variables: dict[str, str] = field(default_factory=dict)


def passthrough(machine: Machine, gpus: str | None) -> Passthrough:
    if not gpus:
        return Passthrough()
    cdi = _prefers_cdi(machine.daemon)
    if JETSON in machine.gpus and not cdi and "/" not in gpus:
        # On a Jetson the toolkit's hook refuses a device request.
        everything = dict.fromkeys(("NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES"), "all")
        return Passthrough(runtime="nvidia", variables=everything)
    return Passthrough([device_request(gpus, cdi)])


def runner_script(name: str) -> str:
    """One of the runner's files that also run alone."""
    return resources.files("matrix.runner").joinpath(f"{name}.py").read_text("utf-8")


def run_with_gpus(
    machine: Machine,
    gpus: str,
    image: str,
    command: list[str],
    variables: dict[str, str] | None = None,
) -> tuple[int, str]:
    """The exit code and output of a short command in a container."""
    daemon = machine.daemon
    with daemon_errors(f"pass gpus '{gpus}' to a container"):
        way = passthrough(machine, gpus)
        container = daemon.client.containers.create(
            image,
            entrypoint=command,
            device_requests=way.requests,
            runtime=way.runtime,
            environment={**way.variables, **(variables or {})},
            labels=run_labels(daemon),
            network_mode="none",
        )
        try:
            container.start()
            return container.wait()["StatusCode"], container.logs().decode(errors="replace")
        finally:
            container.remove(force=True, v=True)


@functools.cache
def passthrough_fault(machine: Machine, gpus: str, needs_nvidia: bool) -> str | None:
    """Asks for the GPU with a small image, which takes a second where a build takes an hour."""
    try:
        image = default_base()
        pull_if_missing(machine.daemon, image, BuildLog("", Progress()))
        _, devices = run_with_gpus(machine, gpus, image, ["sh", "-c", _LIST_DEVICES])
    except EnvironmentFailure as failure:
        return str(failure).rstrip(".")
    return "a container that asks for a GPU gets none" if needs_nvidia and not devices else None


def require_driver(planned: Planned, progress: Progress) -> None:
    """Starts the driver on the image's real base, which may bring a libcuda of its own."""
    settings, context = planned.environment.settings, planned.build.context
    gpus, machine = wanted_gpus(settings), machine_of(settings)
    if not (context and gpus and settings.wants_cuda) or is_built(planned):
        return
    image = build_foundation(machine.daemon, context, BuildLog(planned.environment.name, progress))
    command = ["python", "-c", runner_script("cuda_driver"), str(settings.gpu_number)]
    try:
        code, said = run_with_gpus(machine, gpus, image, command, settings.env)
        last = said.strip().rpartition("\n")[2]
        fault = last if code else json.loads(last).get("fault")
    except EnvironmentFailure as failure:
        fault = str(failure).rstrip(".")
    if fault:
        raise EnvironmentFailure(
            f"the driver does not work in {context.bases[0]}, so nothing was built on it: {fault}. "
            "An older `cuda` or a newer driver may help, and `matrix doctor --gpu` tries each step."
        )
