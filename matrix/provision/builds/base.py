"""Defines `Build`, the interface of every kind of build, and `BuildResult`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

from matrix.errors import EnvironmentFailure
from matrix.machine.lookup import machine_of
from matrix.provision.building.build_log import BuildLog
from matrix.provision.building.context import BuildContext
from matrix.provision.building.virtualenv import build_overlay
from matrix.provision.versions.install_plan import InstallPlan, InstallStep
from matrix.spec.settings import Settings

# A function that chooses what to install for the settings, or raises a SettingsConflict.
InstallPlanner = Callable[[Settings], InstallPlan]


@dataclass(frozen=True)
class BuildResult:
    """What a build made: the command that starts Python, and the image and paths that it needs."""

    python: tuple[str, ...]
    image: str | None = None
    # An image that provides a Python, for a load generator and for an image that may have none.
    portable_python_image: str | None = None
    library_paths: tuple[str, ...] = ()
    python_paths: tuple[str, ...] = ()
    log: str = ""
    # The part of the image's entrypoint that is run, and the names of the variables that the user's
    # image sets.
    entrypoint: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    # The name and the image of each service in `depends_on`.
    dependency_images: tuple[tuple[str, str], ...] = ()
    # The rest of the entrypoint, and that rest with the image's command, which may start a server.
    skipped_entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()


class Build(ABC):
    """One thing to build, such as an image or a virtualenv.

    All environments on one machine that differ only in run-time settings share one build. The
    methods accept the settings of any of those environments.
    """

    # Two builds of one kind on one machine are the same if their keys are equal.
    key = ""
    # What matrix installs, and the Docker build context that matrix generates to install it.
    install_plan: InstallPlan | None = None
    context: BuildContext | None = None
    # Why the settings cannot be built.
    conflict: str | None = None
    # False if there is nothing to build or download.
    is_needed = True

    @abstractmethod
    def is_cached(self, settings: Settings) -> bool | None:
        """Returns whether the result exists already, or None if only building can tell."""

    @abstractmethod
    def run(self, settings: Settings, log: BuildLog) -> BuildResult:
        """Builds whatever is not cached, or raises an EnvironmentFailure."""

    def pull(self, settings: Settings, repository: str, log: BuildLog) -> BuildResult | None:
        """Downloads the result from a registry. Returns None if the registry lacks the result."""
        return None

    def obstacles(self, settings: Settings) -> list[str]:
        """Returns what would make this build fail on its machine right now."""
        return []

    def for_environment(self, built: BuildResult, settings: Settings, log: BuildLog) -> BuildResult:
        """Returns the shared result with the changes that one environment's settings call for."""
        return built

    def add_overlay(
        self, built: BuildResult, install: InstallStep, settings: Settings, log: BuildLog
    ) -> BuildResult:
        """Installs the packages of `overlay` into a folder that takes priority on Python's path."""
        folder = build_overlay(machine_of(settings), built.python, install, settings.indexes, log)
        return replace(built, python_paths=(str(folder),))


class ImpossibleBuild(Build):
    """The build of settings that contradict each other."""

    conflict: str

    def __init__(self, conflict: str) -> None:
        self.conflict = conflict

    def is_cached(self, settings: Settings) -> None:
        return None

    def run(self, settings: Settings, log: BuildLog) -> BuildResult:
        raise EnvironmentFailure(self.conflict)
