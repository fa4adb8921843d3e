"""Chooses sizes for a model's dynamic dimensions, and checks given shapes against the model."""

from matrix.engines.formats import ModelInput
from matrix.errors import MatrixError

DEFAULT_IMAGE_SIZE = 224
DEFAULT_SEQUENCE_LENGTH = 128


def is_channels_last(tensor: ModelInput) -> bool:
    return len(tensor.shape) == 4 and tensor.shape[3] in (1, 3) and tensor.shape[1] not in (1, 3)


def _default_size(tensor: ModelInput, axis: int) -> int:
    name, rank = str(tensor.shape[axis]).lower(), len(tensor.shape)
    if "past" in name and "+" not in name:
        return 0
    if "seq" in name or "token" in name:
        return DEFAULT_SEQUENCE_LENGTH
    if "batch" in name or axis == 0:
        return 1
    if "channel" in name or (rank == 4 and axis == 1 and not is_channels_last(tensor)):
        return 3
    if "sample" in name:
        return 16000
    return DEFAULT_IMAGE_SIZE if rank >= 4 else DEFAULT_SEQUENCE_LENGTH


def resolve_shape(tensor: ModelInput, sizes: dict[str, int]) -> tuple[int, ...]:
    """Returns the input's shape with a size for every dynamic dimension.

    Dimensions with the same name have the same size, so each default that is used is added to
    `sizes`.
    """
    if not tensor.has_rank:
        raise MatrixError(
            f"inputs: the model gives no shape for '{tensor.name}'. "
            f"Give a shape, such as {{{tensor.name}: [1, 3, 224, 224]}}."
        )
    shape = []
    for axis, size in enumerate(tensor.shape):
        if isinstance(size, str):
            default = _default_size(tensor, axis)
            size = sizes.setdefault(size, default) if size.strip("?") else default
        shape.append(size)
    return tuple(shape)


def check_shape(tensor: ModelInput, shape: tuple[int, ...], sizes: dict[str, int]) -> None:
    """Checks a given shape against the model's, and adds the sizes of named dimensions to
    `sizes`.
    """
    if not tensor.has_rank:
        return
    pairs = list(zip(tensor.shape, shape, strict=False))
    # Some exporters write 0 for a dynamic size, and some runtimes accept that.
    differs = any(isinstance(a, int) and a not in (0, b) for a, b in pairs)
    if len(shape) != len(tensor.shape) or differs:
        expected = ", ".join(str(size) or "?" for size in tensor.shape)
        values_hint = (
            f" To give these as its values, write {{{tensor.name}: {{values: {list(shape)}}}}}."
        )
        may_be_values = tensor.shape[-1:] == (len(shape),) and len(tensor.shape) <= 2
        raise MatrixError(
            f"inputs: '{tensor.name}' takes [{expected}], not "
            f"{list(shape)}.{values_hint * may_be_values}"
        )
    sizes.update({name: size for name, size in pairs if isinstance(name, str) and name})


def inputs_are_compatible(first: tuple[ModelInput, ...], second: tuple[ModelInput, ...]) -> bool:
    """Returns whether the same tensors, in the same order, could be given to both models."""

    def agree(first_input: ModelInput, second_input: ModelInput) -> bool:
        fixed = [
            (a, b)
            for a, b in zip(first_input.shape, second_input.shape, strict=False)
            if isinstance(a, int) and isinstance(b, int)
        ]
        same_type_and_rank = (first_input.dtype, len(first_input.shape)) == (
            second_input.dtype,
            len(second_input.shape),
        )
        return same_type_and_rank and all(a == b for a, b in fixed)

    return len(first) == len(second) and all(map(agree, first, second))
