"""The rules of `launcher: docker`, which runs an environment in a container."""

import re
from collections.abc import Callable, Collection

from matrix.catalogue import load_catalogue
from matrix.docker_api.address import remote_daemon_address
from matrix.engines import ENGINES
from matrix.engines.base import SettingProblem
from matrix.spec.flat_settings import FlatSettings
from matrix.spec.launchers.base import Launcher, UnusableSettings
from matrix.spec.launchers.venv import VenvLauncher
from matrix.spec.settings import SETTINGS, Settings
from matrix.spec.traits import SettingTrait
from matrix.spec.wsl import WSL_PREFIX

_USER_IMAGE_KEYS = ("image", "dockerfile")
_CREDENTIAL = re.compile(
    r"https?://([^/\s]+@|[^/\s]+/t/|\S*[?&][\w-]*(token|key|sig|signature|password)=)", re.I
)


class DockerLauncher(Launcher):
    name = "docker"
    title = "Docker"
    needs_daemon = True

    def unusable_settings(self, flat_settings: FlatSettings) -> UnusableSettings:
        for key in _USER_IMAGE_KEYS:
            if key in flat_settings:
                others = tuple(
                    name for name in SETTINGS.having(SettingTrait.INSTALLS) if name != key
                )
                reason = f"your own {key} is used as it is. Use 'base' to build on an image"
                return UnusableSettings(key, others, reason)
        reason = "this setting needs launcher: host or venv, or your own image"
        return UnusableSettings("launcher", ("interpreter",), reason)

    def find_problem(self, settings: Settings, flat_settings: FlatSettings) -> SettingProblem:
        if (settings.machine or "").startswith(WSL_PREFIX):
            return "machine", (
                "the Docker daemon inside a WSL distribution cannot be reached from Windows. "
                "Remove machine to use Docker Desktop, or run matrix inside WSL."
            )
        for key, value in flat_settings.items():
            # These URLs are written into the Dockerfile, and so into the image's history.
            if SETTINGS.has_trait(key, SettingTrait.IN_DOCKERFILE) and _CREDENTIAL.search(
                str(value)
            ):
                return key, (
                    "a credential in this URL would be kept in the image. Use indexes for "
                    "packages, folder for sources, or MATRIX_CONDA_CHANNEL for conda."
                )
        return None

    def supports(self, traits: SettingTrait) -> bool:
        return True

    def default_address(self) -> str | None:
        return remote_daemon_address()

    def shares_local_system(self, settings: Settings) -> bool:
        return False

    def builds_from(self, keys: Collection[str]) -> bool:
        return not any(key in keys for key in _USER_IMAGE_KEYS)

    def default_python(self) -> str:
        return str(load_catalogue()["default_python"])

    def base_python(self, settings: Settings) -> str | None:
        return None if settings.base else self.default_python()

    def python_to_inspect(self, settings: Settings, machine_python: Callable[[], str]) -> None:
        return None

    def default_cuda_source(self, settings: Settings, release: str) -> str:
        return "conda-forge" if settings.base else "image"

    def check_can_compile(self, runtime: str) -> None:
        """Every runtime can be compiled in an image."""

    def system_packages(self, settings: Settings) -> set[str]:
        needed = super().system_packages(settings)
        needed.update(ENGINES[settings.engine].system_programs(settings))
        if "GPU" in settings.intel_devices:
            needed.update(["intel-opencl-icd", "ocl-icd-libopencl1"])
        lines = (*settings.packages.values(), *settings.constraints.values())
        if any("@ git+" in line for line in lines):
            needed.add("git")
        return needed

    def provide_system_packages(self, names: list[str]) -> tuple[list[str], list[str]]:
        return names, []

    def can_reach_gpu(self, settings: Settings) -> bool:
        return settings.uses_gpu

    def must_restart_after_running(self, settings: Settings) -> bool:
        # The container is the sandbox of a program or a command.
        return bool(settings.user_work)

    def is_portable_interpreter(self, interpreter: object) -> bool:
        # The interpreter is a path inside the image.
        return True

    def for_replay(self, default_launcher: Callable[[], str]) -> tuple[str, list[str]]:
        if default_launcher().lower() == self.name:
            return self.name, []
        return VenvLauncher.name, [
            "No Docker daemon answers, so the environment runs in a virtualenv."
        ]
