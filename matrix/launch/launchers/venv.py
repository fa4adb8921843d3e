"""Implements the `venv` launcher, which runs a supervisor in a virtualenv that matrix built."""

from matrix.errors import NoGpuError
from matrix.launch.connection import LaunchTarget, SupervisorConnection
from matrix.launch.launchers.process import ProcessConnection
from matrix.machine.lookup import machine_of
from matrix.progress import Progress
from matrix.provision.plan import ResolvedEnvironment


def check(planned: ResolvedEnvironment, progress: Progress) -> None:
    settings = planned.environment.settings
    machine = machine_of(settings)
    if settings.wants_cuda and not machine.gpus:
        raise NoGpuError(f"nvidia-smi finds no GPU on {machine.name}")


def start(target: LaunchTarget) -> SupervisorConnection:
    return ProcessConnection(target, without=("PYTHONPATH", "PYTHONHOME"))
