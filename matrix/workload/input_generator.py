"""Generates the values of an input tensor. The values vary whenever a valid range is known."""

import difflib
import math
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from matrix.engines.formats import DimensionSize, InputUsage, ModelInput
from matrix.spec.inputs import LATEST_GENERATOR, TensorSource
from matrix.workload.shapes import is_channels_last

Shape = tuple[int, ...]
_UNKNOWN_USAGE = InputUsage(is_used=True, has_unknown_limits=True)
_LENGTH_NAME = re.compile(r"(?<![a-z])(seq)?(len|length)s?(?![a-z])")
_UNRELATED_LENGTH_NAME = re.compile(r"max|min|past|total|cache|out")
_IMAGE_SIZE_NAME = re.compile(r"size|shape|(?<![a-z])hw")
_PLAIN_INTEGER_RANGE = (1, 100)
_STRING_VALUE_RANGE = (0, 999)


class GeneratedTensor(NamedTuple):
    values: Any
    # The tensor is filled with one arbitrary value, so it exercises little of the model.
    is_constant: bool = False


def is_mask(tensor: ModelInput) -> bool:
    """Returns whether an input is a mask. An index such as `masked_positions` is not a mask."""
    return "mask" in tensor.name.lower() and not (tensor.usage and tensor.usage.indexes)


def _is_token_type(name: str) -> bool:
    return "token_type" in name or "segment" in name


class _ValueChooser:
    """Chooses values for one input that is not plain floating-point data."""

    def __init__(
        self,
        tensor: ModelInput,
        shape: Shape,
        dtype: Any,
        others: Mapping[ModelInput, Shape],
        rng: Any,
    ) -> None:
        self._tensor = tensor
        self._name = tensor.name.lower()
        self._usage = tensor.usage or _UNKNOWN_USAGE
        self._shape = shape
        self._dtype = dtype
        self._input_shapes = {other.name: other_shape for other, other_shape in others.items()}
        self._declared_inputs = {other.name: other for other in others}
        self._rng = rng

    def between(self, low: int, high: int) -> GeneratedTensor:
        return GeneratedTensor(self._rng.randint(low, high + 1, self._shape, dtype=np.int64))

    def _constant(self, value: int) -> GeneratedTensor:
        return GeneratedTensor(np.full(self._shape, value), self._usage.is_used)

    def _resolve_size(self, size: DimensionSize) -> int | None:
        if isinstance(size, int):
            return size
        name, axis = size
        return self._input_shapes[name][axis] if name in self._input_shapes else None

    def _index_range(self) -> tuple[int, int] | None:
        """Returns the lowest and highest value that is a valid index into every table, if known."""
        indexes = [(self._resolve_size(size), offset) for size, offset in self._usage.indexes]
        highest = [size - 1 - offset for size, offset in indexes if size]
        if self._usage.has_unknown_limits or len(highest) < len(indexes):
            # An input that indexes a table of weights holds ids, whatever its other uses are.
            highest = [self._tensor.table_rows - 1] if self._tensor.table_rows else []
        if not highest or self._dtype.kind not in "iu":
            return None
        low = max([0, *(-offset for _, offset in indexes)])
        high = min(*highest, np.iinfo(self._dtype).max)
        return (low, high) if low <= high else None

    def _mask(self) -> GeneratedTensor:
        """Returns ones followed by some zeros for padding, like a tokenizer's attention mask."""
        size = self._shape[-1] if self._shape else 1
        if size < 2 or self._usage.counts_cached_tokens:
            return self._constant(1)
        lengths = self._rng.randint(size * 3 // 4, size, (*self._shape[:-1], 1))
        return GeneratedTensor(np.arange(size) < lengths)

    def _sequence_size(self) -> int | None:
        """Returns the size of the axis whose lengths this input holds, or None for other inputs."""
        if self._usage.length:
            return self._resolve_size(self._usage.length)
        if len(self._shape) != 1 or not _LENGTH_NAME.search(self._name):
            return None
        batches = [
            name
            for name, shape in self._input_shapes.items()
            if shape[1:] and shape[:1] == self._shape
        ]
        if not batches or _UNRELATED_LENGTH_NAME.search(self._name):
            return None
        [owner] = difflib.get_close_matches(self._tensor.name, batches, n=1, cutoff=0)
        sizes = self._input_shapes[owner][1:]
        declared = self._declared_inputs[owner].shape[1:]
        dynamic = [
            size for size, axis in zip(sizes, declared, strict=False) if isinstance(axis, str)
        ]
        # The time axis is the only axis after the batch axis, or else the only dynamic axis.
        return next((axes[0] for axes in (sizes, dynamic) if len(axes) == 1), None)

    def _size_values(self) -> GeneratedTensor | None:
        """Returns values for an input that holds another tensor's shape or lengths, or else
        None.
        """
        sizes = [self._resolve_size(size) for size in self._usage.shape]
        if sizes and None not in sizes and self._shape == (len(sizes),):
            return GeneratedTensor(np.array(sizes))
        if size := self._sequence_size():
            lengths = self.between(math.ceil(size / 2), size).values
            # Models assume that the longest length equals the size of the axis.
            lengths.flat[:1] = size
            return GeneratedTensor(lengths)
        image = next(
            (other for other in self._declared_inputs.values() if len(other.shape) == 4), None
        )
        if image and self._shape[-1:] == (2,) and _IMAGE_SIZE_NAME.search(self._name):
            sides = self._input_shapes[image.name][
                slice(1, 3) if is_channels_last(image) else slice(2, 4)
            ]
            return GeneratedTensor(np.broadcast_to(sides, self._shape))
        return None

    def _values_without_index_range(self) -> GeneratedTensor:
        usage, kind = self._usage, self._dtype.kind
        is_unconstrained = not (usage.has_unknown_limits or usage.chooses_branch or usage.indexes)
        if _is_token_type(self._name):
            return self.between(0, 1) if is_unconstrained else self._constant(0)
        if self._name.startswith("use_cache"):
            return self._constant(0)
        if kind == "b":
            return self.between(0, 1)._replace(is_constant=usage.chooses_branch)
        if kind == "U":
            return self.between(*_STRING_VALUE_RANGE)
        if self._dtype.itemsize == 1:
            return self.between(np.iinfo(self._dtype).min, np.iinfo(self._dtype).max)
        # An integer of unknown use may be a size, an index or a divisor, and 1 is valid for all
        # three.
        return self._size_values() or (
            self.between(*_PLAIN_INTEGER_RANGE) if is_unconstrained else self._constant(1)
        )

    def varied(self) -> GeneratedTensor:
        """Returns values that vary as far as the model's use of the input allows."""
        index_range = self._index_range()
        if is_mask(self._tensor):
            return self._mask()
        if "position" in self._name and self._shape and (self._shape[-1] > 1 or not index_range):
            low, high = index_range or (0, self._shape[-1])
            positions = low + np.arange(self._shape[-1]) % (high - low + 1)
            return GeneratedTensor(np.broadcast_to(positions, self._shape), self._shape[-1] == 1)
        return self.between(*index_range) if index_range else self._values_without_index_range()

    def by_name(self) -> GeneratedTensor:
        """Returns the values of generator version 1, which stored runs need to stay unchanged."""
        if "mask" in self._name:
            return self._constant(1)
        if _is_token_type(self._name) or self._name.startswith("use_cache"):
            return self._constant(0)
        if "position" in self._name and self._shape:
            return GeneratedTensor(np.broadcast_to(np.arange(self._shape[-1]), self._shape))
        if self._tensor.table_rows:
            return self.between(0, self._tensor.table_rows - 1)
        if self._dtype.kind == "b" or self._dtype.itemsize == 1:
            return self.between(0, 1 if self._dtype.kind == "b" else np.iinfo(self._dtype).max)
        return self.between(*_STRING_VALUE_RANGE) if self._dtype.kind == "U" else self._constant(1)


@dataclass(frozen=True)
class InputGenerator:
    """Generates reproducible input tensors from a seed."""

    seed: int = 0
    version: int = LATEST_GENERATOR
    # The index of the inference within the cycle of inputs.
    position: int = 0

    @property
    def seeds(self) -> list[int]:
        return [self.seed % 2**32, self.position]

    def generate(
        self,
        tensor: ModelInput,
        source: TensorSource,
        shape: Shape,
        dtype: Any,
        others: Mapping[ModelInput, Shape],
    ) -> GeneratedTensor:
        """Returns the values for one input.

        `others` has the shape of every input whose shape stays the same between inferences.
        """
        rng = np.random.RandomState([*self.seeds, zlib.crc32(tensor.name.encode())])
        if source.fill in ("zeros", "ones"):
            return GeneratedTensor(np.full(shape, source.fill == "ones", dtype))
        if dtype.kind in "fV" and ("mask" not in tensor.name.lower() or source.range):
            lowest, highest = source.range or (0, 1)
            return GeneratedTensor(np.asarray(rng.uniform(lowest, highest, shape)).astype(dtype))
        chooser = _ValueChooser(tensor, shape, dtype, others, rng)
        if source.range:
            generated = chooser.between(*map(int, source.range))
        else:
            generated = chooser.varied() if self.version > 1 else chooser.by_name()
        values = np.asarray(generated.values).astype(dtype)
        return GeneratedTensor(values, generated.is_constant and values.size > 0)
