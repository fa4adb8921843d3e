"""Turns settings into the options of a Docker container, and removes containers."""

import contextlib
import json
from pathlib import Path
from typing import Any

import docker

from matrix.errors import EnvironmentFailure
from matrix.launch.launchers.gpu_passthrough import GpuPassthrough
from matrix.launch.launchers.mounts import UserMounts
from matrix.machine.daemon import DockerDaemon, daemon_errors
from matrix.spec.settings import Settings

TMPFS_OPTIONS = "rw,exec,mode=1777"
_INTEL_NODES = {"GPU": "/dev/dri", "NPU": "/dev/accel"}


def _seccomp(profile: str) -> str:
    if profile == "unconfined":
        return profile
    try:
        return json.dumps(json.loads(Path(profile).read_bytes()))
    except (OSError, ValueError) as error:
        raise EnvironmentFailure(f"seccomp: {profile} is not a JSON profile: {error}.") from error


def device_nodes(settings: Settings) -> list[str]:
    """Returns the device files to pass in: `devices`, or else those of an Intel device."""
    implied = [_INTEL_NODES[device] for device in sorted(settings.intel_devices)]
    return list(settings.devices) or implied


def resource_limits(settings: Settings) -> dict[str, Any]:
    """Returns the arguments of Docker's host configuration that follow from the settings."""
    seccomp = [f"seccomp={_seccomp(settings.seccomp)}"] if settings.seccomp else []
    return {
        # An image's own entrypoint may need the default capabilities to change user.
        "cap_drop": None if settings.uses_user_image else ["ALL"],
        "security_opt": seccomp,
        "devices": [f"{node}:{node}:rw" for node in device_nodes(settings)],
        "nano_cpus": round(settings.cpus * 1e9) if settings.cpus else None,
        "cpuset_cpus": settings.cpuset,
        "mem_limit": settings.memory,
        "memswap_limit": settings.memory,
        "shm_size": settings.shm,
        "ulimits": [
            docker.types.Ulimit(
                name=name, soft=int(limit.split(":")[0]), hard=int(limit.split(":")[-1])
            )
            for name, limit in settings.ulimits.items()
        ]
        or None,
    }


def process_options(settings: Settings) -> dict[str, str | None]:
    """Returns the container's user and working folder. None keeps the image's value."""
    return {"user": settings.user, "working_dir": settings.workdir}


def host_options(
    daemon: DockerDaemon, settings: Settings, user_mounts: UserMounts, gpus: GpuPassthrough
) -> dict[str, Any]:
    """Returns the limits, mounts and devices of a container's host configuration."""
    limits = resource_limits(settings)
    # The snap's AppArmor profile lets no container start that has this option.
    if not daemon.is_snap:
        limits["security_opt"].insert(0, "no-new-privileges")
    return limits | {
        "mounts": list(user_mounts.mounts),
        "tmpfs": dict.fromkeys(user_mounts.in_memory, TMPFS_OPTIONS),
        "device_requests": gpus.requests,
        "runtime": gpus.runtime,
    }


def remove_container(daemon: DockerDaemon, container: str) -> None:
    with contextlib.suppress(EnvironmentFailure), daemon_errors("remove a container"):
        try:
            daemon.api.remove_container(container, force=True, v=True)
        except docker.errors.APIError as error:
            # Status 409 means that the container is already being removed.
            if error.status_code == 409:
                daemon.api.wait(container, timeout=30, condition="removed")
