"""A Python that is used as it is, with the variables of whoever started matrix."""

from matrix.launch.connection import LaunchTarget, SupervisorConnection
from matrix.launch.launchers.process import ProcessConnection
from matrix.progress import Progress
from matrix.provision.plan import ResolvedEnvironment


def check(planned: ResolvedEnvironment, progress: Progress) -> None:
    """Nothing is built, so its worker finds any fault as soon."""


def start(target: LaunchTarget) -> SupervisorConnection:
    return ProcessConnection(target, without=())
