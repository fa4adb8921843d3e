"""Maps each launcher to the module that starts its supervisors."""

from collections.abc import Callable
from typing import Protocol

from matrix.launch.connection import LaunchTarget, SupervisorConnection
from matrix.launch.launchers import host, venv
from matrix.progress import Progress
from matrix.provision.plan import ResolvedEnvironment
from matrix.spec.settings import Settings


class SupervisorStarter(Protocol):
    """The functions that each launcher's module provides."""

    def check(self, planned: ResolvedEnvironment, progress: Progress) -> None:
        """Raises EnvironmentFailure for a problem that can be found before anything is built."""

    def start(self, target: LaunchTarget) -> SupervisorConnection:
        """Starts a supervisor."""


def _docker() -> SupervisorStarter:
    # Docker's SDK is slow to import, so it is imported only for a container.
    from matrix.launch.launchers import docker

    return docker


_STARTERS: dict[str, Callable[[], SupervisorStarter]] = {
    "docker": _docker,
    "venv": lambda: venv,
    "host": lambda: host,
}


def supervisor_starter_of(settings: Settings) -> SupervisorStarter:
    return _STARTERS[settings.launcher]()
