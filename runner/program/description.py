"""Describes a program's models (options, shapes, nodes and outputs) from the first frames."""

from __future__ import annotations

import hashlib
from typing import Iterator

from .. import tensors
from ..engines.base import InputTensors
from ..protocol import DescriptionReply, NodeMessage
from .models import ProgramModel, RecordedCall
from .onnx_nodes import read_nodes


def within(model: ProgramModel, name: str) -> str:
    """Returns the name of a node or a tensor, prefixed with the name of the model."""
    return f"{model.name}: {name}"


def _arrays(feed: InputTensors) -> InputTensors:
    return {name: array for name, array in feed.items() if array is not None}


def _shapes(call: RecordedCall) -> str:
    return ", ".join(
        f"{name} {'x'.join(map(str, array.shape)) or 'scalar'} {array.dtype.name}".strip()
        for name, array in _arrays(call.inputs).items()
    )


def _digest(call: RecordedCall) -> str:
    digest = hashlib.sha256()
    for array in _arrays(call.inputs).values():
        digest.update(array.tobytes())
    return digest.hexdigest()[:12]


def _nodes(model: ProgramModel) -> Iterator[NodeMessage]:
    nodes = read_nodes(memoryview(model.content)) if model.content else []
    compute_nodes = (node for node in nodes if node[1] != "Constant")
    for position, (name, operator, inputs, outputs) in enumerate(compute_nodes):
        yield (
            # onnxruntime gives an unnamed node this same name.
            within(model, name or f"{operator}_{position}"),
            operator,
            [within(model, tensor) for tensor in inputs],
            [within(model, tensor) for tensor in outputs],
        )


def model_outputs(model: ProgramModel, in_any_order: bool) -> InputTensors:
    outputs = {}
    for number, call in enumerate(model.calls, start=1):
        if in_any_order and not _arrays(call.inputs):
            continue
        suffix = f" (for input {_digest(call)})" if in_any_order else f" (call {number})"
        for name, array in _arrays(call.outputs).items():
            outputs[within(model, name) + suffix] = array
    return outputs


def describe_without_outputs(used: list[ProgramModel], in_any_order: bool) -> DescriptionReply:
    """Returns the description of the models that a program has called.

    `used` is ordered by first call. `in_any_order` means that several threads make the calls, so
    the order of the calls differs between launches.
    """
    facts: dict[str, str] = {}
    inputs = []
    for model in used:
        model_facts = model.facts()
        for key in model_facts.keys() & {"runtime", "provider"}:
            facts.setdefault(key, model_facts[key])
        model_facts = {key: value for key, value in model_facts.items() if key != "runtime"}
        shapes = list(dict.fromkeys(filter(None, map(_shapes, model.calls))))
        if shapes:
            inputs.append(within(model, shapes[0]))
        # With several threads, the first few inputs differ between launches.
        if shapes and not in_any_order:
            model_facts["inputs"] = "; ".join(shapes)
        facts.update({f"program.{model.name}.{key}": value for key, value in model_facts.items()})
    return {
        "facts": facts,
        "build_information": used[0].build_information(),
        "found": {
            "hashes": [model.digest for model in used],
            "inputs": "; ".join(inputs) or "not seen",
            "nodes": [node for model in used for node in _nodes(model)],
        },
    }


def describe_models(used: list[ProgramModel], in_any_order: bool) -> DescriptionReply:
    """Returns the description of the models, with the first piece of their outputs."""
    description, outputs = describe_without_outputs(used, in_any_order), {}
    for model in used:
        outputs.update(model_outputs(model, in_any_order))
    return {**description, "outputs": tensors.encode_outputs(outputs)} if outputs else description
