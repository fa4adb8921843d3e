"""Collects facts about this machine and its Docker daemon, and turns them into `doctor` checks."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matrix.catalogue import load_catalogue, version
from matrix.docker_api.errors import DaemonError, NoDaemonError
from matrix.doctor.check import DoctorCheck
from matrix.doctor.windows import WindowsSurvey, distortion_checks, survey_windows
from matrix.errors import EnvironmentFailure
from matrix.launch.launchers.gpu_passthrough import gpu_passthrough_error
from matrix.machine.daemon import daemon_errors
from matrix.machine.gpu import JETSON, Gpu
from matrix.machine.lookup import LOCAL_MACHINE, default_daemon, default_machine
from matrix.provision.versions.gpu_support import bundled_driver_version
from matrix.spec.wsl import is_inside_wsl

_BUSY_SHARE = 0.25
# The name of the Docker check in the JSON output. Scripts depend on this name.
DAEMON_CHECK = "engine"


@dataclass(frozen=True)
class MachineSurvey:
    """The facts about this machine from which `diagnose` makes the checks."""

    daemon_error: DaemonError | None = None
    # The daemon's reply to `docker info`.
    daemon: dict[str, Any] = field(default_factory=dict)
    # The version of each component of the daemon, such as runc, by name.
    components: dict[str, str] = field(default_factory=dict)
    podman: bool = False
    snap: bool = False
    rootless: bool = False
    cgroups: bool = True
    buildkit: bool = True
    gpus: tuple[Gpu, ...] = ()
    passthrough_error: str | None = None
    wsl: bool = False
    windows: WindowsSurvey | None = None
    governors: frozenset[str] = frozenset()
    load: float | None = None
    cores: int = 1


def driver_fix(wsl: bool | None = None) -> str:
    """Returns the advice for a machine that has no working NVIDIA driver."""
    in_wsl = is_inside_wsl() if wsl is None else wsl
    where = "on Windows, not inside WSL2" if in_wsl else "and check that nvidia-smi runs"
    return f"For `device: cuda`, install NVIDIA's driver {where}. CPU runs need nothing."


def toolkit_fix(podman: bool) -> str:
    """Returns the advice for a daemon that cannot give a GPU to a container."""
    docker = "`nvidia-ctk runtime configure --runtime=docker` and restart Docker"
    setup = "`nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`" if podman else docker
    return f"Install the NVIDIA Container Toolkit, then run {setup}."


def _has_buildkit() -> bool:
    docker = shutil.which("docker")
    result = docker and subprocess.run(
        [docker, "buildx", "version"], capture_output=True, check=False
    )
    return bool(result and result.returncode == 0)


def survey_machine() -> MachineSurvey:
    daemon = default_daemon()
    governors = Path("/sys/devices/system/cpu").glob("cpu*/cpufreq/scaling_governor")
    facts: dict[str, Any] = {
        "load": os.getloadavg()[0] if hasattr(os, "getloadavg") else None,
        "cores": os.cpu_count() or 1,
        "governors": frozenset(path.read_text().strip() for path in governors),
        "wsl": is_inside_wsl(),
        "windows": survey_windows(),
        "gpus": LOCAL_MACHINE.gpus,
    }
    if daemon.connection_error:
        return MachineSurvey(daemon_error=daemon.connection_error, **facts)
    try:
        with daemon_errors("describe itself"):
            facts |= {
                "daemon": daemon.info,
                "components": daemon.components,
                "podman": daemon.is_podman,
                "snap": daemon.is_snap,
                "rootless": daemon.is_rootless,
                "cgroups": daemon.has_cgroups,
                "buildkit": _has_buildkit(),
            }
    except EnvironmentFailure as failure:
        return MachineSurvey(
            daemon_error=DaemonError(str(failure).rstrip("."), "Restart Docker."), **facts
        )
    error = gpu_passthrough_error(default_machine(), "all", True) if facts["gpus"] else None
    return MachineSurvey(passthrough_error=error, **facts)


def _daemon_checks(survey: MachineSurvey) -> Iterator[DoctorCheck]:
    if error := survey.daemon_error:
        fallback = " Until then, runs use virtualenvs." if isinstance(error, NoDaemonError) else ""
        yield DoctorCheck(DAEMON_CHECK, error.cause, error.fix + fallback)
        return
    info = survey.daemon
    release = info.get("ServerVersion", "0")
    yield DoctorCheck(DAEMON_CHECK, f"{'Podman' if survey.podman else 'Docker'} {release}")
    if survey.podman and version(release.partition("-")[0]) < version("5.4"):
        yield DoctorCheck(
            "podman",
            "Podman before 5.4 silently ignores requests for a GPU",
            "Upgrade to 5.4 or later.",
        )
    if "Docker Desktop" in info.get("OperatingSystem", ""):
        fix = (
            "To compare with the host, give Docker Desktop all cores and switch off Resource "
            "Saver, or install Docker Engine inside WSL2."
        )
        yield DoctorCheck("desktop", "containers run in Docker Desktop's virtual machine", fix)
    if survey.snap:
        yield DoctorCheck(
            "snap",
            "the snap's AppArmor profile refuses no-new-privileges, so matrix omits that option",
        )
    if not survey.buildkit and not survey.podman:
        fix = "Install the buildx plugin if your Dockerfile uses BuildKit syntax."
        yield DoctorCheck("buildkit", "`docker buildx` is missing", fix)
    yield _limits_check(survey)
    yield from _ssbd_checks(info.get("KernelVersion", ""), survey.components)


def _is_older_than(release: str, limit: str) -> bool:
    match = re.search(r"\d+\.\d+", release)
    return bool(match and version(match[0]) < version(limit))


def _ssbd_checks(kernel: str, components: dict[str, str]) -> Iterator[DoctorCheck]:
    """Warns if containers may run with Speculative Store Bypass Disable (SSBD), which slows them.

    crun, and runc from version 1.2, tell the kernel not to switch SSBD on.
    """
    runc = next((release for name, release in components.items() if "runc" in name), "")
    if _is_older_than(kernel, "5.16") and _is_older_than(runc, "1.2"):
        yield DoctorCheck(
            "ssbd",
            f"on Linux {kernel}, runc {runc} can switch on Speculative Store Bypass Disable",
            "If a container is slower, check whether the report lists `ssbd` as a difference. To "
            "prevent this, upgrade to Linux 5.16 or runc 1.2.",
        )


def _limits_check(survey: MachineSurvey) -> DoctorCheck:
    if not survey.cgroups:
        fix = "Rootless limits need cgroup v2 and systemd. Or run the daemon as root."
        return DoctorCheck("limits", "the daemon cannot set cpus, cpuset or memory", fix)
    info, rootless = survey.daemon, survey.rootless
    info_keys = {"cpus": "CpuCfsQuota", "cpuset": "CPUSet", "memory": "MemoryLimit"}
    unsupported = [setting for setting, key in info_keys.items() if info.get(key) is False]
    daemon_name = "this rootless daemon" if rootless else "the daemon"
    if not unsupported:
        return DoctorCheck("limits", f"{daemon_name} can set cpus, cpuset and memory")
    delegate = "Add Delegate=cpu cpuset memory to systemd's user@.service, and log in again."
    fix = delegate if rootless else "Enable those cgroup controllers in the kernel."
    return DoctorCheck("limits", f"{daemon_name} cannot set {', '.join(unsupported)}", fix)


def _gpu_checks(survey: MachineSurvey) -> Iterator[DoctorCheck]:
    if not survey.gpus:
        yield DoctorCheck("gpu", "nvidia-smi finds no GPU", driver_fix(survey.wsl))
        return
    jetson_fix = "Use `launcher: host`, or an `image` that is built for your JetPack."
    names = ", ".join(gpu.name for gpu in survey.gpus)
    yield DoctorCheck("gpu", names, jetson_fix if JETSON in survey.gpus else None)
    if driver := survey.gpus[0].driver:
        min_drivers = {
            name: bundled_driver_version(f"{name}.0") for name in load_catalogue()["cuda"]["majors"]
        }
        upgrades = [
            f"CUDA {name} needs driver {min_driver}"
            for name, min_driver in min_drivers.items()
            if version(driver) < version(str(min_driver))
        ]
        fix = (
            (f"Upgrade the driver to use a newer CUDA: {', '.join(upgrades)}.")
            if upgrades
            else None
        )
        yield DoctorCheck("driver", driver, fix)
    if survey.passthrough_error:
        yield DoctorCheck("gpu toolkit", survey.passthrough_error, toolkit_fix(survey.podman))
    elif not survey.daemon_error:
        yield DoctorCheck("gpu toolkit", "a container that asks for a GPU gets one")


def _noise_checks(survey: MachineSurvey) -> Iterator[DoctorCheck]:
    varying = survey.governors - {"performance"}
    fix = "For steadier clocks, run `cpupower frequency-set -g performance`." if varying else None
    yield DoctorCheck("governor", ", ".join(sorted(survey.governors)) or "none is exposed", fix)
    if survey.load is not None:
        busy = survey.load > _BUSY_SHARE * survey.cores
        fix = (
            ("Stop other work, or expect longer runs and more `inconclusive` verdicts.")
            if busy
            else None
        )
        yield DoctorCheck("load", f"{survey.load:.1f} on {survey.cores} cores", fix)


def diagnose(survey: MachineSurvey) -> list[DoctorCheck]:
    windows = distortion_checks(survey.windows, survey.daemon.get("NCPU")) if survey.windows else ()
    return [*_daemon_checks(survey), *windows, *_gpu_checks(survey), *_noise_checks(survey)]
