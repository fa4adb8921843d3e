"""Makes the input tensors once, as one file that every environment gets."""

from dataclasses import dataclass
from pathlib import Path

from matrix.errors import MatrixError, nearest
from matrix.machine.file_set import FileSet, stored
from matrix.spec.inputs import Feed, TensorSource
from matrix.workload import shapes
from matrix.workload.model import ModelFile
from matrix.workload.tensor_file import Tensors, pack
from matrix.workload.tensors import encoded_image, from_arrays, from_image, generated


@dataclass(frozen=True)
class Inputs:
    files: FileSet
    # For each inference of the cycle, its tensors in words.
    descriptions: tuple[str, ...]
    # The dynamic dimensions, where all were tested at one size.
    untested_dimensions: tuple[str, ...]


def _sources(model: ModelFile, feed: Feed) -> dict[str, TensorSource]:
    names = [tensor.name for tensor in model.inputs]
    dimensions = [size for tensor in model.inputs for size in tensor.shape if isinstance(size, str)]
    for given, valid, what in (
        (feed.named, names, "input"),
        (feed.dimensions, dimensions, "dynamic dimension"),
    ):
        for name in sorted(given.keys() - valid):
            if name in names:
                raise MatrixError(f"inputs: '{name}' is an input. Give its shape as a list.")
            hint = nearest(name, filter(None, [*valid, *names]))
            raise MatrixError(f"inputs: the model has no {what} '{name}'. {hint}")
    whole = feed.whole
    is_for_all = not whole.shape and (not whole.file or whole.file.lower().endswith(".npz"))
    # A lone shape, array or image is for the first input.
    takers = names if is_for_all else names[:1]
    return {
        name: feed.named.get(name, whole if name in takers else TensorSource()) for name in names
    }


def _tensors(model: ModelFile, feed: Feed, seed: list[int]) -> Tensors:
    sources, sizes = _sources(model, feed), dict(feed.dimensions)
    made = {}
    # Those with a given size go first: the others take their named dimensions from them.
    for tensor in sorted(
        model.inputs, key=lambda t: not (sources[t.name].file or sources[t.name].shape)
    ):
        source = sources[tensor.name]
        if source.file and Path(source.file).suffix.lower() in (".npy", ".npz"):
            array = from_arrays(tensor, Path(source.file), len(model.inputs) == 1)
        elif source.file:
            array = from_image(tensor, source, sizes)
        else:
            array = generated(tensor, source, source.shape or shapes.resolve(tensor, sizes), seed)
        shapes.accept(tensor, array.shape, sizes)
        made[tensor.name] = array
    return {tensor.name: made[tensor.name] for tensor in model.inputs}


def _describe(tensors: Tensors) -> str:
    if "encoded" in tensors and len(tensors) == 1:
        return "an encoded image"
    return ", ".join(
        f"{name} {'x'.join(map(str, array.shape)) or 'scalar'} {array.dtype.name}"
        for name, array in tensors.items()
    )


def make_tensors(model: ModelFile, feeds: tuple[Feed, ...], seed: int) -> list[Tensors]:
    return [_tensors(model, feed, [seed % 2**32, position]) for position, feed in enumerate(feeds)]


def make_inputs(model: ModelFile, feeds: tuple[Feed, ...], seed: int, encoded: bool) -> Inputs:
    def is_array(feed: Feed) -> bool:
        return bool(feed.named) or str(feed.whole.file).lower().endswith((".npy", ".npz"))

    cycle = [
        encoded_image(feed, [seed % 2**32, position])
        if encoded and not is_array(feed)
        else _tensors(model, feed, [seed % 2**32, position])
        for position, feed in enumerate(feeds)
    ]
    descriptions = tuple(map(_describe, cycle))
    dynamic = [
        size or f"{tensor.name}[{axis}]"
        for tensor in model.inputs
        for axis, size in enumerate(tensor.shape)
        if isinstance(size, str)
    ]
    untested = dict.fromkeys(dynamic) if len(set(descriptions)) == 1 else {}
    return Inputs(stored("inputs.npz", pack(cycle)), descriptions, tuple(untested))
