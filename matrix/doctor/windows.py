"""Checks a Windows computer for settings that distort a comparison of Windows, WSL2 and Docker."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from matrix.doctor.check import DoctorCheck
from matrix.machine.base import Machine
from matrix.machine.lookup import LOCAL_MACHINE
from matrix.machine.wsl import WslMachine
from matrix.spec.wsl import is_inside_wsl

# The plans are identified by GUID, because Windows translates their names.
_POWER_SAVING_PLANS = {
    "381b4222-f694-41f0-9685-ff5bb260df2e": "Balanced",
    "a1841308-3541-4fab-bc81-f71556f20b4a": "Power saver",
}
_WINDOWS_FILE_SYSTEMS = ("9p", "v9fs", "drvfs", "virtiofs", "fuseblk")
_BATTERY_SCRIPT = "cat /sys/class/power_supply/BAT*/status; true"


@dataclass(frozen=True)
class WindowsSurvey:
    """Facts about Windows and WSL on one computer. A field is None if it could not be read."""

    windows_cores: int | None = None
    power_plan: str | None = None
    wsl_cores: int | None = None
    wsl_kernel: str | None = None
    wsl_error: str | None = None
    on_battery: bool = False
    # The file system type of the working folder. Set only when matrix runs inside WSL.
    working_folder: str | None = None


def _output_of(machine: Machine, *command: str) -> str | None:
    return (machine.command_output(command) or "").strip() or None


def _parse_count(text: str | None) -> int | None:
    last_line = (text or "").rpartition("\n")[2]
    return int(last_line) if last_line.isdecimal() else None


def survey_windows() -> WindowsSurvey | None:
    """Returns the facts about Windows and WSL, or None if this computer does not run Windows."""
    if not LOCAL_MACHINE.is_windows and not is_inside_wsl():
        return None
    facts: dict[str, Any] = {
        "power_plan": _output_of(LOCAL_MACHINE, "powercfg.exe", "/getactivescheme")
    }
    linux: Machine = LOCAL_MACHINE
    if LOCAL_MACHINE.is_windows:
        facts["windows_cores"], linux = os.cpu_count(), WslMachine("", LOCAL_MACHINE)
        if linux.connection_error:
            return WindowsSurvey(wsl_error=linux.connection_error, **facts)
    else:
        cores = _output_of(LOCAL_MACHINE, "cmd.exe", "/d", "/c", "echo", "%NUMBER_OF_PROCESSORS%")
        facts["windows_cores"] = _parse_count(cores)
        facts["working_folder"] = _output_of(
            LOCAL_MACHINE, "stat", "--file-system", "--format=%T", "."
        )
    return WindowsSurvey(
        wsl_kernel=_output_of(linux, "uname", "-r"),
        wsl_cores=_parse_count(_output_of(linux, "getconf", "_NPROCESSORS_ONLN")),
        on_battery="Discharging" in (_output_of(linux, "sh", "-c", _BATTERY_SCRIPT) or ""),
        **facts,
    )


def _wsl_check(survey: WindowsSurvey) -> DoctorCheck:
    if survey.wsl_error:
        return DoctorCheck("wsl", f"not used: {survey.wsl_error}")
    # Only WSL 1 capitalises "Microsoft" in the kernel release.
    if "Microsoft" in (survey.wsl_kernel or ""):
        fix = "WSL 1 translates system calls, which is slow. Run `wsl --set-version NAME 2`."
        return DoctorCheck("wsl", "this is WSL 1", fix)
    return DoctorCheck("wsl", f"Linux {survey.wsl_kernel}")


def _cores_check(survey: WindowsSurvey, daemon_cores: int | None) -> DoctorCheck:
    counts = {"Windows": survey.windows_cores, "WSL": survey.wsl_cores, "Docker": daemon_cores}
    known_counts = {side: count for side, count in counts.items() if count}
    summary = ", ".join(f"{side} has {count}" for side, count in known_counts.items()) or "unknown"
    fix = (
        "Runtimes start one thread per core. Set `threads: "
        f"{min(known_counts.values(), default=1)}`, or raise `processors` in "
        "%UserProfile%\\.wslconfig and Docker Desktop's CPU limit."
    )
    return DoctorCheck("cores", summary, fix if len(set(known_counts.values())) > 1 else None)


def distortion_checks(survey: WindowsSurvey, daemon_cores: int | None) -> Iterator[DoctorCheck]:
    yield _wsl_check(survey)
    yield _cores_check(survey, daemon_cores)
    if plan := re.search(r"[\da-f-]{36}", (survey.power_plan or "").lower()):
        name = _POWER_SAVING_PLANS.get(plan[0])
        fix = (
            "This plan varies the clock speed, and may give a virtual machine the slower cores. "
            "Choose Best performance under Settings > Power, or run `powercfg /setactive "
            "SCHEME_MIN`."
        )
        yield DoctorCheck("power plan", name or "not a power-saving plan", fix if name else None)
    if survey.on_battery:
        yield DoctorCheck(
            "battery",
            "the computer is unplugged",
            "Plug the computer in, because the CPU is throttled on battery.",
        )
    if survey.working_folder in _WINDOWS_FILE_SYSTEMS:
        fix = (
            "WSL reads files slowly from a Windows drive. To measure `load`, `first` or a "
            "program, work under ~."
        )
        yield DoctorCheck("folder", "the working folder is on a Windows drive", fix)
