"""Makes the input tensors once, as one file that every environment gets."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from matrix.engines.formats import ModelInput
from matrix.errors import MatrixError, nearest
from matrix.machine.file_set import FileSet, stored
from matrix.protocol import SizeRange
from matrix.spec.inputs import Feed, Sizes, TensorSource
from matrix.workload import shapes
from matrix.workload.tensor_file import Tensors, pack
from matrix.workload.tensors import array_types, encoded_image, from_arrays, from_image, generated

# A model's inputs, in order.
Declared = tuple[ModelInput, ...]
_ARRAY_FILES = (".npy", ".npz")


class FirstInput(NamedTuple):
    """What a preprocessing stage has to make."""

    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Inputs:
    files: FileSet
    first: FirstInput
    # For each inference of the cycle, its tensors in words.
    descriptions: tuple[str, ...]
    # The dynamic dimensions, where all were tested at one size.
    untested_dimensions: tuple[str, ...]
    # With any, the tensors are the largest that each inference's are cut from.
    ranges: tuple[SizeRange, ...] = ()


def _holds_arrays(source: TensorSource) -> bool:
    return str(source.file).lower().endswith(_ARRAY_FILES)


def _implied(name: str, source: TensorSource) -> list[ModelInput]:
    if source.file and _holds_arrays(source):
        types = array_types(Path(source.file), name)
        chosen = {name: types[name]} if name in types else types
        return [ModelInput(key, dtype, (), None, has_rank=False) for key, dtype in chosen.items()]
    if source.shape:
        return [ModelInput(name, "float32", source.shape, None)]
    return [ModelInput(name, "float32", (1, 3, "height", "width"), None)] if source.file else []


def implied_inputs(feeds: tuple[Feed, ...]) -> Declared:
    """For a model that does not say what it takes: the inputs that the spec gives, in order."""
    sources = feeds[0].named or {"input": feeds[0].whole}
    implied = [_implied(name, source) for name, source in sources.items()]
    if not all(implied):
        raise MatrixError(
            "inputs: this model does not say what it takes. Give a shape for each input, as in "
            "'inputs: 1x3x224x224', or a .npy or .npz file, or compare it with its ONNX export."
        )
    # Later entries of the cycle may have other shapes.
    return tuple(
        replace(tensor, shape=tuple("" if isinstance(n, int) else n for n in tensor.shape))
        if len(feeds) > 1 or feeds[0].has_ranges
        else tensor
        for tensors in implied
        for tensor in tensors
    )


def _sources(declared: Declared, feed: Feed) -> dict[str, TensorSource]:
    names = [tensor.name for tensor in declared]
    dimensions = [size for tensor in declared for size in tensor.shape if isinstance(size, str)]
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


def _tensors(declared: Declared, feed: Feed, seed: list[int]) -> Tensors:
    sources, sizes = _sources(declared, feed), dict(feed.dimensions)
    made = {}
    # Those with a given size go first: the others take their named dimensions from them.
    for tensor in sorted(
        declared, key=lambda t: not (sources[t.name].file or sources[t.name].shape)
    ):
        source = sources[tensor.name]
        if source.file and _holds_arrays(source):
            array = from_arrays(tensor, Path(source.file), len(declared) == 1)
        elif source.file:
            array = from_image(tensor, source, sizes)
        else:
            array = generated(tensor, source, source.shape or shapes.resolve(tensor, sizes), seed)
        shapes.accept(tensor, array.shape, sizes)
        made[tensor.name] = array
    return {tensor.name: made[tensor.name] for tensor in declared}


def _describe(tensors: Tensors) -> str:
    if "encoded" in tensors and len(tensors) == 1:
        return "an encoded image"
    return ", ".join(
        f"{name} {'x'.join(map(str, array.shape)) or 'scalar'} {array.dtype.name}"
        for name, array in tensors.items()
    )


def make_tensors(declared: Declared, feeds: tuple[Feed, ...], seed: int) -> list[Tensors]:
    return [
        _tensors(declared, feed, [seed % 2**32, position]) for position, feed in enumerate(feeds)
    ]


def _first_input(declared: Declared, feed: Feed, made: Tensors) -> FirstInput:
    if not declared:
        return FirstInput("", (), "")
    tensor, sizes = declared[0], dict(feed.dimensions)
    if tensor.name in made:
        return FirstInput(tensor.name, made[tensor.name].shape, tensor.dtype)
    shape = _sources(declared, feed)[tensor.name].shape or shapes.resolve(tensor, sizes)
    shapes.accept(tensor, shape, sizes)
    return FirstInput(tensor.name, shape, tensor.dtype)


def _image_source(declared: Declared, feed: Feed) -> TensorSource | None:
    """The source of a preprocessing stage's image, unless the stage is given tensors."""
    named = feed.named
    is_for_first = len(declared) == 1 and named.keys() == {declared[0].name}
    source = named[declared[0].name] if is_for_first else None if named else feed.whole
    return None if source and _holds_arrays(source) else source


def _ranges(declared: Declared, feed: Feed) -> tuple[SizeRange, ...]:
    """Axes that share a name share a range."""
    sources, sizes = _sources(declared, feed), dict[str, Sizes](feed.sizes)
    axes: dict[str, list[tuple[str, int]]] = {}
    for tensor in declared:
        own = sources[tensor.name]
        for axis, size in enumerate(
            tensor.shape if tensor.has_rank else [""] * len(own.shape or ())
        ):
            if isinstance(size, int) and axis in own.sizes:
                raise MatrixError(f"inputs: axis {axis} of '{tensor.name}' is fixed at {size}.")
            name = str(size).strip("?") or f"{tensor.name}[{axis}]"
            axes.setdefault(name, []).append((tensor.name, axis))
            sizes |= {name: own.sizes[axis]} if axis in own.sizes else {}
    return tuple(
        {"axes": axes[name], "low": low, "high": high, "step": step}
        for name, (low, high, step) in sizes.items()
    )


def make_inputs(declared: Declared, feeds: tuple[Feed, ...], seed: int, encoded: bool) -> Inputs:
    """With `encoded`, an image stays a file's bytes, for a preprocessing stage to decode."""
    cycle = [
        encoded_image(source, [seed % 2**32, position])
        if encoded and (source := _image_source(declared, feed))
        else _tensors(declared, feed, [seed % 2**32, position])
        for position, feed in enumerate(feeds)
    ]
    first = _first_input(declared, feeds[0], cycle[0])
    descriptions = tuple(map(_describe, cycle))
    dynamic = [
        size or f"{tensor.name}[{axis}]"
        for tensor in declared
        for axis, size in enumerate(tensor.shape)
        if isinstance(size, str)
    ]
    ranges = _ranges(declared, feeds[0]) if feeds[0].has_ranges else ()
    untested = dict.fromkeys(dynamic) if len(set(descriptions)) == 1 and not ranges else {}
    descriptions = (f"a new shape each time, up to {descriptions[0]}",) if ranges else descriptions
    return Inputs(stored("inputs.npz", pack(cycle)), first, descriptions, tuple(untested), ranges)
