"""Runs a part of a model in two environments, and reports which outputs differ."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from matrix.compare.outputs import OUTPUT_TOLERANCE, compare_outputs
from matrix.investigate.experimenter import Experimenter
from matrix.investigate.findings.extraction import INPUTS_FILE, MODEL_FILE
from matrix.investigate.subgraph import Tensors
from matrix.machine.file_set import store_in_cache
from matrix.spec.environment import Environment

EnvironmentPair = tuple[Environment, Environment]


@dataclass(frozen=True)
class SubmodelComparison:
    """The outputs of a submodel, compared between two environments."""

    # The outputs that differ, the worst first.
    differing: list[str]
    # Every output, as the baseline computed it.
    baseline: Tensors


def can_be_cut(environment: Environment) -> bool:
    settings = environment.settings
    is_converted = settings.precision and settings.precision.type != "fp32"
    return not (settings.user_work or settings.stages or is_converted)


def _npz(feed: Tensors) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **feed)
    return buffer.getvalue()


def with_submodel(
    pair: EnvironmentPair, model: Any, feed: Tensors, folder: Path | None = None
) -> EnvironmentPair:
    """Returns both environments set to run the submodel. Its files go in `folder` or the cache."""
    paths = {}
    for name, data in ((MODEL_FILE, model.SerializeToString()), (INPUTS_FILE, _npz(feed))):
        paths[name] = (
            (folder / name).absolute() if folder else store_in_cache(Path(name).name, data).path
        )
        if folder:
            paths[name].parent.mkdir(parents=True, exist_ok=True)
            paths[name].write_bytes(data)
    changes = {"model": str(paths[MODEL_FILE]), "inputs": str(paths[INPUTS_FILE]) if feed else None}
    return pair[0].with_changes(pair[0].name, changes), pair[1].with_changes(pair[1].name, changes)


def differing_outputs(old: Tensors, new: Tensors, tolerance: float) -> list[str]:
    """Returns the names of the outputs that differ, with the largest error first."""
    errors = {}
    for name, tensor in old.items():
        agreement = (
            compare_outputs({name: tensor}, {name: new[name]}, tolerance) if name in new else None
        )
        if not agreement or agreement.outputs == "differ":
            errors[name] = (agreement and agreement.error) or np.inf
    return sorted(errors, key=lambda name: -errors[name])


def compare_submodel(
    experimenter: Experimenter, pair: EnvironmentPair, model: Any, feed: Tensors
) -> SubmodelComparison | None:
    """Compares the submodel's outputs, or returns None if either side cannot run it."""
    experiment = experimenter.screen(list(with_submodel(pair, model, feed)), 1)
    if not experiment or (differ := experiment.outputs_differ(pair[1].name)) is None:
        return None
    old, new = (experiment.outputs(side.name) for side in pair)
    tolerance = experiment.run.manifest.output_tolerance or OUTPUT_TOLERANCE
    return SubmodelComparison(differing_outputs(old, new, tolerance) if differ else [], old)
