"""One input tensor: generated, or read from an image or an array."""

import math
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from matrix.engines.formats import ModelInput
from matrix.errors import MatrixError, nearest
from matrix.spec.inputs import TensorSource
from matrix.workload import shapes
from matrix.workload.tensor_file import Tensors

MAX_ELEMENTS = 2**29
# Networks that halve an image five times need sides that are multiples of this.
_STRIDE = 32


def _dtype(tensor: ModelInput) -> Any:
    # NumPy has no bfloat16; the engine narrows it.
    return {"object": np.str_, "bfloat16": np.float32}.get(tensor.dtype, tensor.dtype)


def _check_size(shape: Sequence[int]) -> None:
    if math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
        raise MatrixError(f"inputs: {list(shape)} is past the limit of {MAX_ELEMENTS:,} values.")


def _check_fits(tensor: ModelInput, low: float, high: float) -> None:
    """A cast would wrap such values round, or make them infinite, in silence."""
    dtype = np.dtype(_dtype(tensor))
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else None
    limits = limits or np.iinfo(dtype if dtype.kind in "iu" else np.int64)
    if low < float(limits.min) or high > float(limits.max):
        raise MatrixError(
            f"inputs: values from {low:g} to {high:g} do not fit '{tensor.name}', which takes "
            f"{tensor.dtype}. Narrow the range."
        )


def generated(
    tensor: ModelInput, source: TensorSource, shape: tuple[int, ...], seed: list[int]
) -> Any:
    shapes.accept(tensor, shape, {})
    _check_size(shape)
    _check_fits(tensor, *(source.range or (0, 1)))
    random = np.random.RandomState([*seed, zlib.crc32(tensor.name.encode())])
    dtype, name = np.dtype(_dtype(tensor)), tensor.name.lower()
    if source.fill in ("zeros", "ones"):
        return np.full(shape, source.fill == "ones", dtype)
    if dtype.kind in "fV" and ("mask" not in name or source.range):
        lowest, highest = source.range or (0, 1)
        return np.asarray(random.uniform(lowest, highest, shape)).astype(dtype)
    if source.range:
        low, high = map(int, source.range)
    elif "mask" in name:
        low, high = 1, 1
    elif "token_type" in name or "segment" in name or name.startswith("use_cache"):
        low, high = 0, 0
    elif "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape).astype(dtype)
    elif tensor.table_rows:
        low, high = 0, tensor.table_rows - 1
    elif dtype.kind == "b" or dtype.itemsize == 1:
        low, high = 0, 1 if dtype.kind == "b" else np.iinfo(dtype).max
    else:
        # An integer of unknown use may be a size, an index or a divisor: 1 suits them all.
        low, high = (0, 999) if dtype.kind == "U" else (1, 1)
    return np.asarray(random.randint(low, high + 1, shape, dtype=np.int64)).astype(dtype)


def _decoded(path: Path) -> Any:
    import cv2

    data = np.fromfile(path, np.uint8)
    image = cv2.imdecode(data, cv2.IMREAD_COLOR) if data.size else None
    if image is None:
        raise MatrixError(f"inputs: {path} is not an image, a .npy or a .npz file.")
    return image


def from_image(tensor: ModelInput, source: TensorSource, sizes: dict[str, int]) -> Any:
    import cv2

    image = _decoded(Path(str(source.file)))
    last = shapes.is_channels_last(tensor)
    if len(tensor.shape) != 4:
        raise MatrixError(f"inputs: '{tensor.name}' has no four dimensions to take an image.")
    shape = list(source.shape or shapes.resolve(tensor, dict(sizes)))
    for axis, side in zip((1, 2) if last else (2, 3), image.shape, strict=False):
        declared = tensor.shape[axis]
        if isinstance(declared, str) and declared not in sizes and not source.shape:
            shape[axis] = max(1, round(side / _STRIDE)) * _STRIDE
    shapes.accept(tensor, tuple(shape), sizes)
    _check_size(shape)
    if 0 in shape:
        raise MatrixError(f"inputs: {shape} has no room for an image. Use sizes above 0.")
    batch, height, width, channels = shape if last else (shape[0], *shape[2:], shape[1])
    if channels not in (1, 3):
        raise MatrixError(f"inputs: '{tensor.name}' has {channels} channels; an image has 1 or 3.")
    colours = cv2.COLOR_BGR2RGB if channels == 3 else cv2.COLOR_BGR2GRAY
    pixels: Any = cv2.cvtColor(cv2.resize(image, (width, height)), colours)
    pixels = pixels.reshape(1, height, width, channels)
    low, high = source.range or ((0, 1) if "float" in tensor.dtype else (0, 255))
    _check_fits(tensor, low, high)
    pixels = np.repeat(low + pixels * ((high - low) / 255), batch, axis=0)
    return np.ascontiguousarray(pixels if last else pixels.transpose(0, 3, 1, 2), _dtype(tensor))


def _read_arrays(path: Path, name: str) -> Tensors:
    """The arrays of a .npz file, or that of a .npy file under `name`."""
    try:
        loaded = np.load(path)
        if not isinstance(loaded, np.lib.npyio.NpzFile):
            return {name: loaded}
        with loaded:
            return dict(loaded)
    except (ValueError, EOFError, OSError, zipfile.BadZipFile) as error:
        raise MatrixError(f"inputs: {path} is damaged or holds objects. Save it again.") from error


def array_types(path: Path, name: str) -> dict[str, str]:
    """NumPy's default of 64-bit floats is hardly ever a model's."""
    types = {key: array.dtype.name for key, array in _read_arrays(path, name).items()}
    return {key: "float32" if kind == "float64" else kind for key, kind in types.items()}


def from_arrays(tensor: ModelInput, path: Path, is_only_input: bool) -> Any:
    arrays = _read_arrays(path, tensor.name)
    name = next(iter(arrays)) if is_only_input and len(arrays) == 1 else tensor.name
    if name not in arrays:
        hint = nearest(tensor.name, arrays)
        raise MatrixError(f"inputs: {path} has no array '{tensor.name}'. {hint}")
    array = arrays[name]
    if not np.can_cast(array.dtype, _dtype(tensor), "same_kind"):
        raise MatrixError(f"inputs: {path} is {array.dtype}; '{tensor.name}' takes {tensor.dtype}.")
    if array.size and array.dtype.kind in "iu":
        _check_fits(tensor, float(array.min()), float(array.max()))
    return np.asarray(array, _dtype(tensor), order="C")


def encoded_image(source: TensorSource, seed: list[int]) -> Tensors:
    """For a preprocessing stage: the file's own bytes, or a made-up 1080p JPEG."""
    import cv2

    if source.file:
        _decoded(Path(source.file))
        return {"encoded": np.fromfile(source.file, np.uint8)}
    patches = np.random.RandomState(seed).randint(0, 256, (27, 48, 3)).astype(np.uint8)
    return {"encoded": cv2.imencode(".jpg", cv2.resize(patches, (1920, 1080)))[1].reshape(-1)}
