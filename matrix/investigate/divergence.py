"""The first node of a model whose values part between two environments."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from matrix.engines.onnx_format import ONNX
from matrix.errors import MatrixError
from matrix.investigate.experimenter import Experimenter, OutOfBudget
from matrix.investigate.findings import INPUTS, MODEL
from matrix.investigate.subgraph import Tensors, WholeModel, label
from matrix.machine.file_set import stored
from matrix.progress import Progress
from matrix.spec.environment import Environment
from matrix.workload.tensor_file import unpack_first

Pair = tuple[Environment, Environment]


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


def first_divergence(
    experimenter: Experimenter, source: WholeModel, pair: Pair, progress: Progress
) -> str:
    """Halves over how many nodes are run. Exposing every tensor at once would undo all fusion."""
    agreeing, differing = 0, len(source.nodes)
    while differing - agreeing > 1:
        count = (agreeing + differing) // 2
        progress.note(f"Comparing outputs after {count} of {len(source.nodes)} nodes")
        start = source.cut({label(node) for node in source.nodes[:count]})
        trial = experimenter.screen(list(running(pair, *start)), 1)
        differ = trial.outputs_differ(pair[1].name) if trial else None
        if differ is None:
            raise MatrixError(
                f"the first {count} nodes do not run by themselves, so the search cannot go on."
            )
        agreeing, differing = (agreeing, count) if differ else (count, differing)
    return label(source.nodes[differing - 1])


def find_divergence(
    experimenter: Experimenter, pair: Pair, progress: Progress
) -> tuple[str | None, str | None]:
    """For two environments whose outputs differ: the node, or else why none is named."""
    if not all(map(can_be_cut, pair)):
        return None, "that needs a `model`, without stages, fp16 or int8"
    old, new = (experimenter.work_of(side).lanes[0] for side in pair)
    if old.model.format is not ONNX or old.model.files != new.model.files:
        return None, "that needs the same ONNX model on both sides"
    try:
        source = WholeModel(old.model.files.path, unpack_first(old.inputs.files.path))
        # The search sees only the first input, and would otherwise end at the last node.
        if len(old.inputs.descriptions) > 1:
            whole = source.cut(set(map(label, source.nodes)))
            trial = experimenter.screen(list(running(pair, *whole)), 1)
            if not (trial and trial.outputs_differ(pair[1].name)):
                return None, "they agree on the first input. Put one that differs first"
        return first_divergence(experimenter, source, pair, progress), None
    except MatrixError as error:
        return None, str(error).rstrip(".")
    except OutOfBudget:
        return None, "the budget ran out"
