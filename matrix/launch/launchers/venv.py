"""A virtualenv that matrix has built."""

from matrix.errors import NoGpu
from matrix.launch.connection import Connection, Target
from matrix.launch.launchers.process import Process
from matrix.machine.lookup import machine_of
from matrix.progress import Progress
from matrix.provision.plan import Planned


def check(planned: Planned, progress: Progress) -> None:
    settings = planned.environment.settings
    machine = machine_of(settings)
    if settings.wants_cuda and not machine.gpus:
        raise NoGpu(f"nvidia-smi finds no GPU on {machine.name}")


def start(target: Target) -> Connection:
    return Process(target, without=("PYTHONPATH", "PYTHONHOME"))
