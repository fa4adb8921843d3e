"""Runs a part of a model in two environments, and says which of its outputs differ."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from matrix.compare.outputs import TOLERANCE, compare_outputs
from matrix.investigate.experimenter import Experimenter
from matrix.investigate.findings.extraction import INPUTS, MODEL
from matrix.investigate.subgraph import Tensors
from matrix.machine.file_set import stored
from matrix.spec.environment import Environment

Pair = tuple[Environment, Environment]


@dataclass(frozen=True)
class Compared:
    # The outputs that differ, the worst first.
    differing: list[str]
    # Every output, as the baseline computed it.
    baseline: Tensors


def can_be_cut(environment: Environment) -> bool:
    settings = environment.settings
    is_converted = settings.precision and settings.precision.type != "fp32"
    return not (settings.command or settings.program or settings.stages or is_converted)


def _npz(feed: Tensors) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **feed)
    return buffer.getvalue()


def running(pair: Pair, model: Any, feed: Tensors, folder: Path | None = None) -> Pair:
    """The files go in `folder` to be kept, or else in the cache."""
    paths = {}
    for name, data in ((MODEL, model.SerializeToString()), (INPUTS, _npz(feed))):
        paths[name] = (folder / name).absolute() if folder else stored(Path(name).name, data).path
        if folder:
            paths[name].parent.mkdir(parents=True, exist_ok=True)
            paths[name].write_bytes(data)
    changes = {"model": str(paths[MODEL]), "inputs": str(paths[INPUTS]) if feed else None}
    return pair[0].changed(pair[0].name, changes), pair[1].changed(pair[1].name, changes)


def differing_outputs(old: Tensors, new: Tensors, tolerance: float) -> list[str]:
    errors = {}
    for name, tensor in old.items():
        agreed = (
            compare_outputs({name: tensor}, {name: new[name]}, tolerance) if name in new else None
        )
        if not agreed or agreed.outputs == "differ":
            errors[name] = (agreed and agreed.error) or np.inf
    return sorted(errors, key=lambda name: -errors[name])


def compare_on(
    experimenter: Experimenter, pair: Pair, model: Any, feed: Tensors
) -> Compared | None:
    """None where either side cannot run the model."""
    trial = experimenter.screen(list(running(pair, model, feed)), 1)
    if not trial or (differ := trial.outputs_differ(pair[1].name)) is None:
        return None
    old, new = (trial.outputs(side.name) for side in pair)
    tolerance = trial.run.manifest.output_tolerance or TOLERANCE
    return Compared(differing_outputs(old, new, tolerance) if differ else [], old)
