"""Creates one input tensor: generated, given inline in the spec, or read from an image or
an array.
"""

import math
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from matrix.engines.formats import ModelInput
from matrix.errors import MatrixError, suggest_or_list_choices
from matrix.spec.inputs import TensorSource
from matrix.workload import shapes
from matrix.workload.input_generator import GeneratedTensor, InputGenerator, Shape
from matrix.workload.tensor_file import NamedTensors

MAX_ELEMENTS = 2**29
# Networks that halve an image five times need a width and height that are multiples of 32.
_IMAGE_SIZE_MULTIPLE = 32


def _numpy_dtype(tensor: ModelInput) -> Any:
    # NumPy has no bfloat16, so the engine converts from float32.
    return {"object": np.str_, "bfloat16": np.float32}.get(tensor.dtype, tensor.dtype)


def _check_size(shape: Sequence[int]) -> None:
    if math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
        raise MatrixError(f"inputs: {list(shape)} is past the limit of {MAX_ELEMENTS:,} values.")


def _check_fits(tensor: ModelInput, low: float, high: float) -> None:
    """Rejects values that a cast to the input's type would silently wrap around or make
    infinite.
    """
    dtype = np.dtype(_numpy_dtype(tensor))
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else None
    limits = limits or np.iinfo(dtype if dtype.kind in "iu" else np.int64)
    # Compare integers as Python ints, because a float would round the largest int64 up.
    python_type = float if dtype.kind == "f" else int
    if low < python_type(limits.min) or high > python_type(limits.max):
        raise MatrixError(
            f"inputs: values from {low:g} to {high:g} do not fit '{tensor.name}', which takes "
            f"{tensor.dtype}. Narrow the range."
        )


def generate_tensor(
    tensor: ModelInput,
    source: TensorSource,
    shape: Shape,
    generator: InputGenerator,
    others: Mapping[ModelInput, Shape],
) -> GeneratedTensor:
    _check_size(shape)
    _check_fits(tensor, *(source.range or (0, 1)))
    return generator.generate(tensor, source, shape, np.dtype(_numpy_dtype(tensor)), others)


def from_values(tensor: ModelInput, source: TensorSource, sizes: dict[str, int]) -> Any:
    """Returns the spec's inline values, repeated to fill the shape, as one row fills a batch."""
    assert source.values
    numbers, values_shape = source.values
    kind = np.dtype(_numpy_dtype(tensor)).kind
    for number in numbers:
        if (kind in "iu" and number != int(number)) or (kind == "b" and number not in (0, 1)):
            raise MatrixError(f"inputs: '{tensor.name}' takes {tensor.dtype}, not {number}.")
    _check_fits(tensor, min(numbers, default=0), max(numbers, default=0))
    array = np.array(numbers, _numpy_dtype(tensor)).reshape(values_shape)
    shape = source.shape or values_shape
    if not source.shape and len(values_shape) < len(tensor.shape):
        shape = (
            *shapes.resolve_shape(tensor, dict(sizes))[: len(tensor.shape) - len(values_shape)],
            *values_shape,
        )
    _check_size(shape)
    try:
        return np.broadcast_to(array, shape).copy()
    except ValueError as error:
        raise MatrixError(
            f"inputs: the values of '{tensor.name}' have the shape {list(values_shape)}, "
            "which does not "
            f"fill {list(shape)}. Remove its shape."
        ) from error


def _decode_image(path: Path) -> Any:
    import cv2

    data = np.fromfile(path, np.uint8)
    image = cv2.imdecode(data, cv2.IMREAD_COLOR) if data.size else None
    if image is None:
        raise MatrixError(f"inputs: {path} is not an image, a .npy or a .npz file.")
    return image


def from_image(tensor: ModelInput, source: TensorSource, sizes: dict[str, int]) -> Any:
    """Returns an image file as a tensor, resized and scaled for the input."""
    import cv2

    image = _decode_image(Path(str(source.file)))
    channels_last = shapes.is_channels_last(tensor)
    if len(tensor.shape) != 4:
        raise MatrixError(
            f"inputs: '{tensor.name}' cannot take an image, which needs four dimensions."
        )
    shape = list(source.shape or shapes.resolve_shape(tensor, dict(sizes)))
    for axis, image_size in zip((1, 2) if channels_last else (2, 3), image.shape, strict=False):
        declared = tensor.shape[axis]
        if isinstance(declared, str) and declared not in sizes and not source.shape:
            shape[axis] = max(1, round(image_size / _IMAGE_SIZE_MULTIPLE)) * _IMAGE_SIZE_MULTIPLE
    shapes.check_shape(tensor, tuple(shape), sizes)
    _check_size(shape)
    if 0 in shape:
        raise MatrixError(f"inputs: {shape} has no room for an image. Use sizes above 0.")
    batch, height, width, channels = shape if channels_last else (shape[0], *shape[2:], shape[1])
    if channels not in (1, 3):
        raise MatrixError(f"inputs: '{tensor.name}' has {channels} channels; an image has 1 or 3.")
    conversion = cv2.COLOR_BGR2RGB if channels == 3 else cv2.COLOR_BGR2GRAY
    pixels: Any = cv2.cvtColor(cv2.resize(image, (width, height)), conversion)
    pixels = pixels.reshape(1, height, width, channels)
    low, high = source.range or ((0, 1) if "float" in tensor.dtype else (0, 255))
    _check_fits(tensor, low, high)
    pixels = np.repeat(low + pixels * ((high - low) / 255), batch, axis=0)
    return np.ascontiguousarray(
        pixels if channels_last else pixels.transpose(0, 3, 1, 2), _numpy_dtype(tensor)
    )


def _read_arrays(path: Path, name: str) -> NamedTensors:
    """Returns the arrays of a .npz file by name, or the array of a .npy file under `name`."""
    try:
        loaded = np.load(path)
        if not isinstance(loaded, np.lib.npyio.NpzFile):
            return {name: loaded}
        with loaded:
            return dict(loaded)
    except (ValueError, EOFError, OSError, zipfile.BadZipFile) as error:
        raise MatrixError(f"inputs: {path} is damaged or holds objects. Save it again.") from error


def array_types(path: Path, name: str) -> dict[str, str]:
    """Returns the type of each array. NumPy's default, float64, becomes float32, which
    models use.
    """
    types = {key: array.dtype.name for key, array in _read_arrays(path, name).items()}
    return {key: "float32" if kind == "float64" else kind for key, kind in types.items()}


def from_arrays(tensor: ModelInput, path: Path, is_only_input: bool) -> Any:
    """Returns the input's array from a .npy or .npz file, converted to the input's type."""
    arrays = _read_arrays(path, tensor.name)
    name = next(iter(arrays)) if is_only_input and len(arrays) == 1 else tensor.name
    if name not in arrays:
        hint = suggest_or_list_choices(tensor.name, arrays)
        raise MatrixError(f"inputs: {path} has no array '{tensor.name}'. {hint}")
    array = arrays[name]
    if not np.can_cast(array.dtype, _numpy_dtype(tensor), "same_kind"):
        raise MatrixError(f"inputs: {path} is {array.dtype}; '{tensor.name}' takes {tensor.dtype}.")
    if array.size and array.dtype.kind in "iu":
        _check_fits(tensor, float(array.min()), float(array.max()))
    return np.asarray(array, _numpy_dtype(tensor), order="C")


def encoded_image(source: TensorSource, seed: list[int]) -> NamedTensors:
    """Returns the input of a preprocessing stage: an image file's bytes, or a generated
    1080p JPEG.
    """
    import cv2

    if source.file:
        _decode_image(Path(source.file))
        return {"encoded": np.fromfile(source.file, np.uint8)}
    patches = np.random.RandomState(seed).randint(0, 256, (27, 48, 3)).astype(np.uint8)
    return {"encoded": cv2.imencode(".jpg", cv2.resize(patches, (1920, 1080)))[1].reshape(-1)}
