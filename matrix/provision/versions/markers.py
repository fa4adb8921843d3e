"""Evaluates requirement markers for the environment being built, which may be on another system."""

import functools
import itertools
import json
import platform
from collections.abc import Iterator

from packaging.markers import Marker

from matrix.catalogue import minor
from matrix.errors import EnvironmentFailure, SettingsConflict
from matrix.machine.base import Machine
from matrix.machine.daemon import daemon_errors
from matrix.machine.lookup import machine_of
from matrix.spec.launchers import launcher_of
from matrix.spec.settings import Settings

MarkerVariables = dict[str, str]
PYTHON_VERSIONS = tuple(f"3.{number}" for number in range(8, 21))
_LINUX = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
_CPYTHON = {"implementation_name": "cpython", "platform_python_implementation": "CPython"}
_LINUX_NAMES = {"amd64": "x86_64", "arm64": "aarch64"}
_PRINT_VARIABLES = (
    "import json, os, platform as p, sys; print(json.dumps(dict(sys_platform=sys.platform, "
    "platform_system=p.system(), os_name=os.name, platform_machine=p.machine(), "
    "platform_release=p.release(), python_full_version=p.python_version())))"
)


def _linux_variables(processor: str) -> MarkerVariables:
    return _LINUX | {"platform_machine": _LINUX_NAMES.get(processor.lower(), processor)}


@functools.cache
def _container_variables(machine: Machine, is_local: bool) -> MarkerVariables:
    if not machine.daemon.is_reachable:
        return _linux_variables(platform.machine()) if is_local else _LINUX
    with daemon_errors("report its processor architecture"):
        return _linux_variables(machine.daemon.api.info()["Architecture"])


@functools.cache
def _interpreter_variables(machine: Machine, python: str) -> MarkerVariables:
    output = machine.command_output([python, "-c", _PRINT_VARIABLES]) or ""
    json_lines = (line for line in output.splitlines() if line.startswith('{"sys_platform'))
    return dict(json.loads(next(json_lines, json.dumps(_LINUX))))


def marker_variables(settings: Settings) -> MarkerVariables:
    """Returns the marker variables that are known for the system on which the environment runs.

    An unreachable machine is assumed to be Linux here. The run reports the connection error.
    """
    try:
        machine = machine_of(settings)
        if python := launcher_of(settings).python_to_inspect(settings, lambda: machine.python):
            return _interpreter_variables(machine, python)
        return _container_variables(machine, not settings.machine)
    except EnvironmentFailure:
        return _LINUX


def _possible_variables(
    marker: str, known_variables: MarkerVariables, python: str | None
) -> Iterator[MarkerVariables]:
    """Yields sets of marker variables that cover the possible values of each unknown variable."""
    python = python or known_variables.get("python_full_version", "").rstrip("+") or None
    minors = (
        [minor(python)]
        if python
        else PYTHON_VERSIONS
        if "version" in marker
        else PYTHON_VERSIONS[:1]
    )
    has_patch_number = python and python != minor(python)
    releases = (
        [python] if has_patch_number else [f"{m}.{patch}" for m in minors for patch in (0, 99)]
    )
    processors = ("x86_64", "aarch64")
    for release, processor, kernel in itertools.product(releases, processors, ("0", "9999")):
        assert release
        yield {
            **_CPYTHON,
            "platform_machine": processor,
            "platform_release": kernel,
            "platform_version": "",
            **known_variables,
            "python_version": minor(release),
            "python_full_version": release,
            "implementation_version": release,
        }


def evaluate_marker(marker: str, settings: Settings, python: str | None) -> bool | None:
    """Returns whether a marker applies, or None if only the installer can tell.

    For example, the Python version of a user's base image is not known before the build.
    """
    if not marker:
        return True
    try:
        parsed = Marker(marker)
        results = set(
            map(parsed.evaluate, _possible_variables(marker, marker_variables(settings), python))
        )
    except (ValueError, KeyError) as error:
        raise SettingsConflict(
            f"the marker `{marker}` cannot be evaluated", {}, "a marker that pip accepts"
        ) from error
    return results.pop() if len(results) == 1 else None
