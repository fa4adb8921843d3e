"""Defines the interface through which the rest of matrix learns what a launcher can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import NamedTuple

from matrix.engines import ENGINES
from matrix.engines.base import SettingProblem
from matrix.spec.flat_settings import FlatSettings
from matrix.spec.settings import Settings
from matrix.spec.traits import SettingTrait


class UnusableSettings(NamedTuple):
    """The settings that one key, such as `launcher` or `image`, rules out."""

    deciding_key: str
    names: tuple[str, ...]
    reason: str


class Launcher(ABC):
    """The rules of one value of the `launcher` setting.

    The same name selects a build in matrix/provision/builds and a connection in
    matrix/launch/launchers.
    """

    name: str
    title: str
    # The settings that this launcher can never use. An environment that inherits them drops them.
    ignored: tuple[str, ...] = ()
    why_ignored = ""
    # The status that `matrix plan` shows for an environment that has nothing left to build.
    ready_status = "cached"
    # A Slurm job starts a daemon for the launchers that need a daemon.
    needs_daemon = False

    # Checking a spec.

    def unusable_settings(self, flat_settings: FlatSettings) -> UnusableSettings:
        """Returns the settings that an environment with these flat settings cannot use."""
        return UnusableSettings("launcher", self.ignored, self.why_ignored)

    @abstractmethod
    def find_problem(self, settings: Settings, flat_settings: FlatSettings) -> SettingProblem:
        """Returns the first key that this launcher cannot apply, and the reason."""

    @abstractmethod
    def supports(self, traits: SettingTrait) -> bool:
        """Returns whether a setting with these traits can take effect under this launcher."""

    # Finding the machine.

    @abstractmethod
    def default_address(self) -> str | None:
        """Returns the machine to use when the spec names none. None means this machine."""

    def fallback_note(self, machine: str | None) -> str | None:
        """Returns what to tell the user when matrix chose this launcher for them."""
        return None

    @abstractmethod
    def shares_local_system(self, settings: Settings) -> bool:
        """Returns whether workers see the files and inherit the variables of this process."""

    # Choosing what to install.

    @abstractmethod
    def builds_from(self, keys: Collection[str]) -> bool:
        """Returns whether matrix installs the packages of an environment that sets these keys."""

    @abstractmethod
    def default_python(self) -> str:
        """Returns the version of Python that a build gets when no setting chooses a version."""

    @abstractmethod
    def base_python(self, settings: Settings) -> str | None:
        """Returns the version of the Python that a build starts from, if that is known."""

    @abstractmethod
    def python_to_inspect(
        self, settings: Settings, machine_python: Callable[[], str]
    ) -> str | None:
        """Returns a Python of the workers' platform that can be run before the build, if any."""

    @abstractmethod
    def default_cuda_source(self, settings: Settings, release: str) -> str:
        """Returns the default of `cuda.from` for a release of CUDA."""

    @abstractmethod
    def check_can_compile(self, runtime: str) -> None:
        """Raises SettingsConflict if a build cannot compile a runtime from source."""

    def system_packages(self, settings: Settings) -> set[str]:
        """Returns the Debian packages that the environment needs, other than those in `apt`."""
        return {name for engine in ENGINES.values() for name in engine.system_libraries(settings)}

    @abstractmethod
    def provide_system_packages(self, names: list[str]) -> tuple[list[str], list[str]]:
        """Returns the packages that a build installs, and notes about the other packages."""

    # Measuring.

    @abstractmethod
    def can_reach_gpu(self, settings: Settings) -> bool:
        """Returns whether a worker may use a GPU, which must then be monitored."""

    @abstractmethod
    def must_restart_after_running(self, settings: Settings) -> bool:
        """Returns whether the supervisor must restart to discard the files that a worker wrote.

        The supervisor is the long-lived process in an environment, which starts a fresh worker
        process for each launch.
        """

    # Replaying a bundle.

    @abstractmethod
    def is_portable_interpreter(self, interpreter: object) -> bool:
        """Returns whether a value of `interpreter` means the same on another machine."""

    def for_replay(self, default_launcher: Callable[[], str]) -> tuple[str, list[str]]:
        """Returns the launcher that replays an environment here, and notes for the user."""
        return self.name, []
