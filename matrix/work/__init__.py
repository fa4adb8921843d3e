"""The kinds of work that can be timed. Each kind is a subclass of `Work` in base.py."""

from collections.abc import Callable

from matrix.launch.connection import LaunchTarget
from matrix.launch.supervisor_pool import SupervisorPool
from matrix.spec.settings import Settings
from matrix.work.base import Work
from matrix.work.command import CommandWork
from matrix.work.model import ModelWork
from matrix.work.program import ProgramWork
from matrix.work.server import ServerWork

# The first kind that matches is used. A model comes last, because a command may name a model too.
WORK_KINDS: tuple[type[Work], ...] = (ProgramWork, ServerWork, CommandWork, ModelWork)
# `open_work`, with the timeout and the supervisor pool already filled in.
WorkOpener = Callable[[LaunchTarget], Work]


def work_kind(settings: Settings) -> type[Work]:
    """Returns the kind of work that the settings ask for."""
    return next(kind for kind in WORK_KINDS if kind.matches(settings))


def open_work(
    target: LaunchTarget, timeout: float, supervisors: SupervisorPool | None = None
) -> Work:
    """Starts or reuses a supervisor in the environment. The caller must close the returned work."""
    return work_kind(target.settings)(target, timeout, supervisors)
