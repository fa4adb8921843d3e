"""Holds the rules that are shared by the launchers that use no container, `venv` and `host`."""

import re
import sys
from collections.abc import Callable

from matrix.catalogue import load_catalogue, version
from matrix.engines.base import SettingProblem
from matrix.errors import SettingsConflict
from matrix.spec.flat_settings import FlatSettings
from matrix.spec.launchers.base import Launcher
from matrix.spec.settings import Settings
from matrix.spec.traits import SettingTrait
from matrix.spec.wsl import WSL_PREFIX


class ProcessLauncher(Launcher):
    def find_problem(self, settings: Settings, flat_settings: FlatSettings) -> SettingProblem:
        machine = settings.machine or ""
        if re.match(r"(?!ssh:)\w+://", machine) and not machine.startswith(WSL_PREFIX):
            return "machine", (
                "a Docker daemon runs only containers. Use launcher: docker, or an SSH host."
            )
        return None

    def supports(self, traits: SettingTrait) -> bool:
        return SettingTrait.NEEDS_CONTAINER not in traits

    def default_address(self) -> None:
        return None

    def shares_local_system(self, settings: Settings) -> bool:
        return not settings.machine

    def default_python(self) -> str:
        return "{}.{}".format(*sys.version_info)

    def base_python(self, settings: Settings) -> None:
        return None

    def python_to_inspect(self, settings: Settings, machine_python: Callable[[], str]) -> str:
        return settings.interpreter[0] if settings.interpreter else machine_python()

    def default_cuda_source(self, settings: Settings, release: str) -> str:
        has_wheels = version(release) >= version(load_catalogue()["cuda"]["first_wheels"])
        return "wheels" if has_wheels else "conda-forge"

    def check_can_compile(self, runtime: str) -> None:
        reason = (
            f"{runtime} must be compiled for these settings, and matrix compiles only in an image"
        )
        raise SettingsConflict(reason, {"launcher": ["docker"]}, "a wheel that you built")

    def provide_system_packages(self, names: list[str]) -> tuple[list[str], list[str]]:
        note = (
            f"On Linux the environment's packages need {', '.join(names)}. A virtualenv cannot "
            "install system packages, so the machine must have them."
        )
        return [], [note] if names else []

    def can_reach_gpu(self, settings: Settings) -> bool:
        # A program chooses its own device, and nothing hides the machine's GPUs from it.
        return settings.uses_gpu or bool(settings.application)

    def must_restart_after_running(self, settings: Settings) -> bool:
        # Each worker has a new sandbox, which is discarded with the worker.
        return False

    def is_portable_interpreter(self, interpreter: object) -> bool:
        # A single word is a path on the original machine. A wrapper or a flag is part of what is
        # being compared, and so is kept.
        return isinstance(interpreter, list) and len(interpreter) > 1
