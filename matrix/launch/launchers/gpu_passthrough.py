"""Builds the request that gives a container its GPUs, and checks that the request works."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import docker

from matrix.catalogue import default_base_image
from matrix.errors import EnvironmentFailure
from matrix.machine.base import Machine
from matrix.machine.daemon import DockerDaemon, daemon_errors, run_labels
from matrix.machine.gpu import JETSON
from matrix.machine.lookup import machine_of
from matrix.progress import Progress
from matrix.provision.building.build_log import BuildLog
from matrix.provision.building.image import build_base_stage, pull_if_missing
from matrix.provision.plan import ResolvedEnvironment, is_built
from matrix.spec.container_settings import (
    GPUS_FROM_IMAGE,
    VISIBLE_DEVICES,
    gpus_of_image,
    visible_devices,
)
from matrix.spec.settings import Settings

_CAPABILITIES = "NVIDIA_DRIVER_CAPABILITIES"
# A discrete GPU, WSL2's paravirtual one, and a Jetson's.
_LIST_DEVICES = "ls -d /dev/nvidia[0-9]* /dev/dxg /dev/nvhost-gpu /dev/nvgpu 2>/dev/null; true"


@dataclass(frozen=True)
class GpuRequestOptions:
    """The parts of a GPU request other than the count or the ids."""

    driver: str | None = None
    capabilities: tuple[str, ...] = ()


_DEFAULT_OPTIONS = GpuRequestOptions()


def gpu_request_options(settings: Settings) -> GpuRequestOptions:
    return GpuRequestOptions(settings.gpu_driver, settings.gpu_capabilities)


def _gpus_setting(names: list[str]) -> str | None:
    return "all" if names == ["all"] else f"device={','.join(names)}" if names else None


def wanted_gpus(settings: Settings, image_variables: Sequence[str] | None = None) -> str | None:
    """Returns the GPUs to request, in the syntax of `docker run --gpus`, or None for no GPU.

    `image_variables` has the image's NAME=VALUE entries. Pass None before the image is known, when
    the image could name any GPU.
    """
    gpus = settings.gpus or (GPUS_FROM_IMAGE if settings.wants_cuda else "none")
    if gpus != GPUS_FROM_IMAGE:
        return None if gpus.lower() == "none" else gpus
    # Docker overwrites this variable from the request, so the request must name the same GPUs.
    if (value := settings.variables.get(VISIBLE_DEVICES)) is not None:
        return _gpus_setting(visible_devices(value))
    if image_variables is None:
        return "all" if settings.wants_cuda else None
    is_unset = not any(entry.startswith(f"{VISIBLE_DEVICES}=") for entry in image_variables)
    return (
        "all" if is_unset and not settings.gpus else _gpus_setting(gpus_of_image(image_variables))
    )


def _cdi_kind(daemon: DockerDaemon, driver: str | None) -> str | None:
    """Returns a kind such as `nvidia.com/gpu` if GPUs must be requested by CDI name, else None.

    CDI is the Container Device Interface. Podman silently ignores any other kind of request.
    """
    vendor = (driver or "nvidia").partition(".")[0]
    info, kind = daemon.client.info(), f"{vendor}.com/gpu"
    discovered = [device.get("ID", "") for device in info.get("DiscoveredDevices") or []]
    has_spec = any(name.startswith(kind) for name in discovered)
    needs_cdi = daemon.is_podman or (has_spec and vendor not in (info.get("Runtimes") or {}))
    return kind if needs_cdi else None


def _count(gpus: str) -> int:
    # `0` is read as an id, because a count of zero would silently select no GPU.
    return -1 if gpus.lower() == "all" else int(gpus) if gpus.isdecimal() else 0


def _names(gpus: str) -> list[str]:
    counted = ["all"] if _count(gpus) < 0 else list(map(str, range(_count(gpus))))
    return counted or gpus.removeprefix("device=").split(",")


def device_requests(
    gpus: str, cdi_kind: str | None, options: GpuRequestOptions = _DEFAULT_OPTIONS
) -> list[Any]:
    names = [f"{cdi_kind}={n}" if cdi_kind and "/" not in n else n for n in _names(gpus)]
    plain, qualified = ([n for n in names if ("/" in n) == is_cdi] for is_cdi in (False, True))
    requests = []
    if plain:
        requests.append(
            docker.types.DeviceRequest(
                driver=options.driver or "",
                count=_count(gpus),
                device_ids=[] if _count(gpus) else plain,
                capabilities=[list(dict.fromkeys([*options.capabilities, "gpu"]))],
            )
        )
    if qualified:
        requests.append(docker.types.DeviceRequest(driver="cdi", device_ids=qualified))
    return requests


@dataclass(frozen=True)
class GpuPassthrough:
    """The options with which a container must be created to get its GPUs."""

    requests: list[Any] = field(default_factory=list)
    runtime: str | None = None
    variables: dict[str, str] = field(default_factory=dict)


def make_gpu_passthrough(
    machine: Machine, gpus: str | None, options: GpuRequestOptions = _DEFAULT_OPTIONS
) -> GpuPassthrough:
    if not gpus:
        return GpuPassthrough()
    cdi_kind = _cdi_kind(machine.daemon, options.driver)
    if JETSON in machine.gpus and not cdi_kind and "/" not in gpus:
        # On a Jetson the toolkit's hook refuses a device request.
        variables = {
            VISIBLE_DEVICES: ",".join(_names(gpus)),
            _CAPABILITIES: ",".join(options.capabilities) or "all",
        }
        return GpuPassthrough(runtime="nvidia", variables=variables)
    return GpuPassthrough(device_requests(gpus, cdi_kind, options))


def gpu_passthrough_for(settings: Settings, image: str) -> GpuPassthrough:
    """Returns the GPU options of a measuring container. Their variables override the spec's."""
    machine = machine_of(settings)
    config = machine.daemon.api.inspect_image(image).get("Config") or {}
    gpus = wanted_gpus(settings, config.get("Env") or ())
    if settings.gpus and not gpus:
        # NVIDIA's runtime may be the daemon's default, and would then pass the GPUs that the image
        # names.
        return GpuPassthrough(variables={VISIBLE_DEVICES: "void"})
    passthrough = make_gpu_passthrough(machine, gpus, gpu_request_options(settings))
    # NVIDIA's toolkit reads this variable when the container starts, before any worker exists.
    if gpus and _CAPABILITIES in settings.env and not settings.gpu_capabilities:
        passthrough.variables[_CAPABILITIES] = settings.variables[_CAPABILITIES]
    return passthrough


def runner_script(name: str) -> str:
    """Returns the source of a runner module that also works as a standalone script."""
    return resources.files("matrix.runner").joinpath(f"{name}.py").read_text("utf-8")


def run_with_gpus(
    machine: Machine,
    gpus: str,
    image: str,
    command: list[str],
    variables: dict[str, str] | None = None,
    options: GpuRequestOptions = _DEFAULT_OPTIONS,
) -> tuple[int, str]:
    """Runs a short command in a container with GPUs, and returns the exit code and the output."""
    daemon = machine.daemon
    with daemon_errors(f"pass gpus '{gpus}' to a container"):
        passthrough = make_gpu_passthrough(machine, gpus, options)
        container = daemon.client.containers.create(
            image,
            entrypoint=command,
            device_requests=passthrough.requests,
            runtime=passthrough.runtime,
            environment={**passthrough.variables, **(variables or {})},
            labels=run_labels(daemon),
            network_mode="none",
        )
        try:
            container.start()
            return container.wait()["StatusCode"], container.logs().decode(errors="replace")
        finally:
            container.remove(force=True, v=True)


@functools.cache
def gpu_passthrough_error(
    machine: Machine, gpus: str, needs_nvidia: bool, options: GpuRequestOptions = _DEFAULT_OPTIONS
) -> str | None:
    """Returns the reason why a container cannot get the GPUs, or None.

    The check uses a small image and takes a second, while the real build can take an hour.
    """
    try:
        image = default_base_image()
        pull_if_missing(machine.daemon, image, BuildLog("", Progress()))
        _, devices = run_with_gpus(machine, gpus, image, ["sh", "-c", _LIST_DEVICES], None, options)
    except EnvironmentFailure as failure:
        return str(failure).rstrip(".")
    return "a container that asks for a GPU gets none" if needs_nvidia and not devices else None


def require_driver(planned: ResolvedEnvironment, progress: Progress) -> None:
    """Checks that the CUDA driver works in the real base image, which may have its own libcuda."""
    settings, context = planned.environment.settings, planned.build.context
    gpus, machine = wanted_gpus(settings), machine_of(settings)
    if not (context and gpus and settings.wants_cuda) or is_built(planned):
        return
    image = build_base_stage(machine.daemon, context, BuildLog(planned.environment.name, progress))
    command = ["python", "-c", runner_script("cuda_driver"), str(settings.gpu_number)]
    try:
        code, output = run_with_gpus(
            machine, gpus, image, command, settings.env, gpu_request_options(settings)
        )
        last = output.strip().rpartition("\n")[2]
        error = last if code else json.loads(last).get("fault")
    except EnvironmentFailure as failure:
        error = str(failure).rstrip(".")
    if error:
        raise EnvironmentFailure(
            f"the driver does not work in {context.bases[0]}, so nothing was built on that "
            f"image: {error}. "
            "An older `cuda` or a newer driver may help, and `matrix doctor --gpu` tries each step."
        )
