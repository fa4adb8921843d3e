"""Which of a machine's GPUs an environment will use."""

import os

from matrix.catalogue import version
from matrix.machine.gpu import Gpu
from matrix.spec.launchers import launcher_of
from matrix.spec.settings import Settings


def _named(gpus: tuple[Gpu, ...], names: str) -> tuple[Gpu, ...]:
    """By position or UUID. A name that is not understood, such as a MIG slice's, leaves all."""
    ids = [name.strip().rpartition("=")[2].partition(":")[0] for name in names.split(",")]
    chosen = [
        gpu
        for wanted in ids
        for position, gpu in enumerate(gpus)
        if wanted == str(position) or (wanted and (gpu.uuid or "").startswith(wanted))
    ]
    return tuple(chosen) or gpus


def _variable(settings: Settings, name: str) -> str | None:
    inherits = launcher_of(settings).shares_local_system(settings) and name not in settings.unset
    return settings.env.get(name, os.environ.get(name) if inherits else None)


def visible_gpus(settings: Settings, gpus: tuple[Gpu, ...]) -> tuple[Gpu, ...]:
    """The GPUs that its workers can see, with the one that they will use first."""
    passed = settings.gpus or "all"
    gpus = gpus[: int(passed)] if passed.isdecimal() and int(passed) else _named(gpus, passed)
    if _variable(settings, "CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        # CUDA counts from the fastest, for which the newest is the best guess.
        gpus = tuple(sorted(gpus, key=lambda gpu: version(gpu.architecture or "0"), reverse=True))
    if visible := _variable(settings, "CUDA_VISIBLE_DEVICES"):
        gpus = _named(gpus, visible)
    return gpus[settings.gpu_number :] + gpus[: settings.gpu_number]
