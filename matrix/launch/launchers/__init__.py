"""One file for each row of spec/launchers.py, under its name."""

import importlib
from typing import Protocol, cast

from matrix.launch.connection import Connection, Target
from matrix.progress import Progress
from matrix.provision.plan import Planned
from matrix.spec.settings import Settings


class Starter(Protocol):
    """What a launcher's file provides."""

    def check(self, planned: Planned, progress: Progress) -> None:
        """Raises an EnvironmentFailure for what can be known before anything is built."""

    def start(self, target: Target) -> Connection:
        """Starts a supervisor."""


def starter_of(settings: Settings) -> Starter:
    # Only when it is needed: Docker's SDK is slow to import.
    return cast(Starter, importlib.import_module(f"{__name__}.{settings.launcher}"))
