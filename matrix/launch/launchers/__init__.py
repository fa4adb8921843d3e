"""For each launcher, the module that starts a supervisor."""

from collections.abc import Callable
from typing import Protocol

from matrix.launch.connection import Connection, Target
from matrix.launch.launchers import host, venv
from matrix.progress import Progress
from matrix.provision.plan import Planned
from matrix.spec.settings import Settings


class Starter(Protocol):
    """What a launcher's file provides."""

    def check(self, planned: Planned, progress: Progress) -> None:
        """Raises an EnvironmentFailure for what can be known before anything is built."""

    def start(self, target: Target) -> Connection:
        """Starts a supervisor."""


def _docker() -> Starter:
    # Docker's SDK is slow to import, so it is imported only for a container.
    from matrix.launch.launchers import docker

    return docker


_STARTERS: dict[str, Callable[[], Starter]] = {
    "docker": _docker,
    "venv": lambda: venv,
    "host": lambda: host,
}


def starter_of(settings: Settings) -> Starter:
    return _STARTERS[settings.launcher]()
