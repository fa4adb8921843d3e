"""A Python that is used as it is, with the variables of whoever started matrix."""

from matrix.launch.connection import Connection, Target
from matrix.launch.launchers.process import Process
from matrix.progress import Progress
from matrix.provision.plan import Planned


def check(planned: Planned, progress: Progress) -> None:
    """Nothing is built, so its worker finds any fault as soon."""


def start(target: Target) -> Connection:
    return Process(target, without=())
