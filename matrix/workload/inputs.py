"""Creates a model's input tensors once, and stores them in one file that every environment gets."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from matrix.engines.formats import ModelInput
from matrix.errors import MatrixError, suggest_or_list_choices
from matrix.machine.file_set import FileSet, store_in_cache
from matrix.protocol import SizeRange
from matrix.spec.inputs import DimensionRange, InlineTensor, InputFeed, TensorSource
from matrix.workload import shapes
from matrix.workload.input_generator import InputGenerator, Shape, is_mask
from matrix.workload.tensor_file import NamedTensors, pack_tensors
from matrix.workload.tensors import (
    array_types,
    encoded_image,
    from_arrays,
    from_image,
    from_values,
    generate_tensor,
)

# A model's inputs, in order.
DeclaredInputs = tuple[ModelInput, ...]
_ARRAY_SUFFIXES = (".npy", ".npz")


class FirstInput(NamedTuple):
    """The model's first input, which a preprocessing stage must produce."""

    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class InputFiles:
    """The file of input tensors, and what reports need to know about those tensors."""

    files: FileSet
    first: FirstInput
    # A description of the tensors for each inference of the cycle.
    descriptions: tuple[str, ...]
    # The names of the dynamic dimensions, if every inference uses the same shapes.
    untested_dimensions: tuple[str, ...]
    # If there are ranges, the stored tensors have the largest shape, and each inference uses a
    # slice.
    ranges: tuple[SizeRange, ...] = ()
    # The names of the inputs that are filled with one arbitrary value.
    constant: tuple[str, ...] = ()


def _holds_arrays(source: TensorSource) -> bool:
    return str(source.file).lower().endswith(_ARRAY_SUFFIXES)


def _inputs_implied_by(name: str, source: TensorSource) -> list[ModelInput]:
    if source.file and _holds_arrays(source):
        types = array_types(Path(source.file), name)
        chosen = {name: types[name]} if name in types else types
        return [ModelInput(key, dtype, (), None, has_rank=False) for key, dtype in chosen.items()]
    if source.values:
        are_whole = all(isinstance(number, int) for number in source.values.numbers)
        return [ModelInput(name, "int64" if are_whole else "float32", (), None, has_rank=False)]
    if source.shape:
        return [ModelInput(name, "float32", source.shape, None)]
    return [ModelInput(name, "float32", (1, 3, "height", "width"), None)] if source.file else []


def implied_inputs(feeds: tuple[InputFeed, ...]) -> DeclaredInputs:
    """Returns the inputs that the spec gives, in order, for a model that does not declare its
    inputs.
    """
    sources = feeds[0].named or {"input": feeds[0].unnamed}
    implied = [_inputs_implied_by(name, source) for name, source in sources.items()]
    if not all(implied):
        raise MatrixError(
            "inputs: this model does not declare its inputs. Give a shape for each input, as in "
            "'inputs: 1x3x224x224', or a .npy or .npz file, or compare the model with its "
            "ONNX export."
        )
    # Later entries of the cycle may have other shapes.
    return tuple(
        replace(tensor, shape=tuple("" if isinstance(n, int) else n for n in tensor.shape))
        if len(feeds) > 1 or feeds[0].has_ranges
        else tensor
        for tensors in implied
        for tensor in tensors
    )


def _scalar_sources(declared: DeclaredInputs, feed: InputFeed) -> dict[str, TensorSource]:
    """Returns the scalar input values that the spec's parser read as sizes of dimensions.

    `{rate: 16000}` sets the size of a dimension, unless the model has an input named `rate`.
    """
    dimensions = {size for tensor in declared for size in tensor.shape}
    return {
        tensor.name: TensorSource(values=InlineTensor((feed.dimensions[tensor.name],), ()))
        for tensor in declared
        if tensor.name in feed.dimensions.keys() - feed.sizes.keys() - dimensions
        if len(tensor.shape) < 2 or set(tensor.shape[1:]) == {1}
    }


def _sources_by_input(declared: DeclaredInputs, feed: InputFeed) -> dict[str, TensorSource]:
    names = [tensor.name for tensor in declared]
    dimensions = [size for tensor in declared for size in tensor.shape if isinstance(size, str)]
    named = feed.named | (numbers := _scalar_sources(declared, feed))
    for requested, valid, noun in (
        (named.keys(), names, "input"),
        (feed.dimensions.keys() - numbers.keys(), dimensions, "dynamic dimension"),
    ):
        for name in sorted(requested - set(valid)):
            if name in names:
                raise MatrixError(f"inputs: '{name}' is an input. Give its shape as a list.")
            hint = suggest_or_list_choices(name, filter(None, [*valid, *names]))
            if name == "values" and names:
                hint = f"Name the input, as in {{{names[0]}: {{values: [1, 2]}}}}."
            raise MatrixError(f"inputs: the model has no {noun} '{name}'. {hint}")
    default_source = feed.unnamed
    is_for_all = not default_source.shape and (
        not default_source.file or default_source.file.lower().endswith(".npz")
    )
    # A single shape, array or image applies to the first input.
    target_names = names if is_for_all else names[:1]
    return {
        name: named.get(name, default_source if name in target_names else TensorSource())
        for name in names
    }


def _load_tensor(
    tensor: ModelInput, source: TensorSource, sizes: dict[str, int], is_only_input: bool
) -> Any:
    if source.values:
        return from_values(tensor, source, sizes)
    if _holds_arrays(source):
        return from_arrays(tensor, Path(str(source.file)), is_only_input)
    return from_image(tensor, source, sizes)


def _tensors_for_feed(
    declared: DeclaredInputs, feed: InputFeed, generator: InputGenerator
) -> tuple[NamedTensors, set[str]]:
    """Returns the tensors for one inference, and the names of the constant tensors."""
    sources, sizes = _sources_by_input(declared, feed), dict(feed.dimensions)
    arrays: NamedTensors = {}
    input_shapes: dict[ModelInput, Shape] = {}

    def priority(tensor: ModelInput) -> int:
        """Sorts inputs with a given shape first, because they set the sizes of named dimensions."""
        tensor_source = sources[tensor.name]
        return (
            0
            if tensor_source.file or tensor_source.shape
            else 1
            if tensor_source.values and tensor_source.values.shape
            else 2
        )

    for tensor in sorted(declared, key=priority):
        source = sources[tensor.name]
        if source.file or source.values:
            arrays[tensor.name] = _load_tensor(tensor, source, sizes, len(declared) == 1)
            input_shapes[tensor] = arrays[tensor.name].shape
        else:
            input_shapes[tensor] = source.shape or shapes.resolve_shape(tensor, sizes)
        shapes.check_shape(tensor, input_shapes[tensor], sizes)
    ranges = _size_ranges(declared, feed) if feed.has_ranges else ()
    changing = {name for size_range in ranges for name, _ in size_range["axes"]}
    fixed_shapes = {
        tensor: input_shapes[tensor] for tensor in declared if tensor.name not in changing
    }
    constant, user_shapes = set(), {array.shape for array in arrays.values()}
    for tensor in (tensor for tensor in declared if tensor.name not in arrays):
        source = sources[tensor.name]
        if (
            is_mask(tensor)
            and input_shapes[tensor] in user_shapes
            and not (source.fill or source.range)
        ):
            # A generated mask with padding would hide the last of the user's tokens.
            source = TensorSource(fill="ones")
        generated = generate_tensor(tensor, source, input_shapes[tensor], generator, fixed_shapes)
        arrays[tensor.name] = generated.values
        constant |= {tensor.name} if generated.is_constant else set()
    if all(source.fill in ("zeros", "ones") and not source.file for source in sources.values()):
        constant = set(arrays)
    return {tensor.name: arrays[tensor.name] for tensor in declared}, constant


def _describe(tensors: NamedTensors) -> str:
    if "encoded" in tensors and len(tensors) == 1:
        return "an encoded image"
    return ", ".join(
        f"{name} {'x'.join(map(str, array.shape)) or 'scalar'} {array.dtype.name}"
        for name, array in tensors.items()
    )


def make_tensors(
    declared: DeclaredInputs, feeds: tuple[InputFeed, ...], generator: InputGenerator
) -> list[NamedTensors]:
    """Returns the input tensors for each inference of the cycle."""
    return [
        _tensors_for_feed(declared, feed, replace(generator, position=position))[0]
        for position, feed in enumerate(feeds)
    ]


def _first_input(declared: DeclaredInputs, feed: InputFeed, arrays: NamedTensors) -> FirstInput:
    if not declared:
        return FirstInput("", (), "")
    tensor, sizes = declared[0], dict(feed.dimensions)
    if tensor.name in arrays:
        return FirstInput(tensor.name, arrays[tensor.name].shape, tensor.dtype)
    shape = _sources_by_input(declared, feed)[tensor.name].shape or shapes.resolve_shape(
        tensor, sizes
    )
    shapes.check_shape(tensor, shape, sizes)
    return FirstInput(tensor.name, shape, tensor.dtype)


def _image_source(declared: DeclaredInputs, feed: InputFeed) -> TensorSource | None:
    """Returns the source of a preprocessing stage's image, or None if the stage is given
    tensors.
    """
    named = feed.named
    is_for_first = len(declared) == 1 and named.keys() == {declared[0].name}
    source = named[declared[0].name] if is_for_first else None if named else feed.unnamed
    return None if source and _holds_arrays(source) else source


def _size_ranges(declared: DeclaredInputs, feed: InputFeed) -> tuple[SizeRange, ...]:
    """Returns the size range of each axis that varies. Axes with the same name share a range."""
    sources, sizes = _sources_by_input(declared, feed), dict[str, DimensionRange](feed.sizes)
    axes: dict[str, list[tuple[str, int]]] = {}
    for tensor in declared:
        source = sources[tensor.name]
        for axis, size in enumerate(
            tensor.shape if tensor.has_rank else [""] * len(source.shape or ())
        ):
            if isinstance(size, int) and axis in source.sizes:
                raise MatrixError(f"inputs: axis {axis} of '{tensor.name}' is fixed at {size}.")
            name = str(size).strip("?") or f"{tensor.name}[{axis}]"
            axes.setdefault(name, []).append((tensor.name, axis))
            sizes |= {name: source.sizes[axis]} if axis in source.sizes else {}
    return tuple(
        {"axes": axes[name], "low": low, "high": high, "step": step}
        for name, (low, high, step) in sizes.items()
    )


def make_inputs(
    declared: DeclaredInputs, feeds: tuple[InputFeed, ...], generator: InputGenerator, encoded: bool
) -> InputFiles:
    """Creates the input tensors and stores them in the cache.

    With `encoded`, an image is stored as the bytes of its file, for a preprocessing stage to
    decode.
    """
    cycle, constant = [], {tensor.name for tensor in declared}
    for position, feed in enumerate(feeds):
        feed_generator = replace(generator, position=position)
        if encoded and (source := _image_source(declared, feed)):
            tensors, constant = encoded_image(source, feed_generator.seeds), set()
        else:
            tensors, constant_in_feed = _tensors_for_feed(declared, feed, feed_generator)
            constant &= constant_in_feed
        cycle.append(tensors)
    first = _first_input(declared, feeds[0], cycle[0])
    descriptions = tuple(map(_describe, cycle))
    dynamic = [
        size or f"{tensor.name}[{axis}]"
        for tensor in declared
        for axis, size in enumerate(tensor.shape)
        if isinstance(size, str)
    ]
    ranges = _size_ranges(declared, feeds[0]) if feeds[0].has_ranges else ()
    untested = dict.fromkeys(dynamic) if len(set(descriptions)) == 1 and not ranges else {}
    descriptions = (f"a new shape each time, up to {descriptions[0]}",) if ranges else descriptions
    files = store_in_cache("inputs.npz", pack_tensors(cycle))
    constant_names = tuple(tensor.name for tensor in declared if tensor.name in constant)
    return InputFiles(files, first, descriptions, tuple(untested), ranges, constant_names)
