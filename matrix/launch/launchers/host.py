"""Implements the `host` launcher, which uses an existing Python and the caller's variables."""

from matrix.launch.connection import LaunchTarget, SupervisorConnection
from matrix.launch.launchers.process import ProcessConnection
from matrix.progress import Progress
from matrix.provision.plan import ResolvedEnvironment


def check(planned: ResolvedEnvironment, progress: Progress) -> None:
    """Checks nothing. No build comes first, so the worker finds any error just as early."""


def start(target: LaunchTarget) -> SupervisorConnection:
    return ProcessConnection(target, without=())
