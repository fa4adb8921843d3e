"""Parses the `inputs` setting, which says where each input tensor comes from."""

import contextlib
import math
import os
import re
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo

from matrix.errors import suggest_or_list_choices
from matrix.spec.values import existing_path, spec_folder

FILL_MODES = ("random", "zeros", "ones")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm")
MAX_FEEDS = 100
MAX_VALUES = 1000
# The version of the rules that generate input values. Each run records the version that it used.
LATEST_GENERATOR = 2
_SOURCE_KEYS = ("shape", "fill", "file", "range")
# `values` describes one input, so that key is valid only under an input's name.
_NAMED_SOURCE_KEYS = (*_SOURCE_KEYS, "values")
_BOOLEANS = {"false": 0, "true": 1}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|true|false", re.IGNORECASE | re.ASCII)

_SIZE = r"\d+(?:\.\.\d+(?:/\d+)?)?"
_MIN_SHAPES = 8


class DimensionRange(NamedTuple):
    """The sizes of a dimension, written as in `224..640/32`. `high` is included."""

    low: int
    high: int
    step: int


class InlineTensor(NamedTuple):
    """A small tensor whose values are written in the spec."""

    numbers: tuple[int | float, ...]
    shape: tuple[int, ...]


class TensorSource(BaseModel):
    """Where the shape and the values of an input tensor come from."""

    model_config = ConfigDict(frozen=True)

    shape: tuple[int, ...] | None = None
    fill: str | None = None
    file: str | None = None
    range: tuple[float, float] | None = None
    values: InlineTensor | None = None
    # The range of each axis that varies. `shape` holds the largest size of each range.
    sizes: dict[int, DimensionRange] = {}


class InputFeed(BaseModel):
    """The inputs of one inference."""

    model_config = ConfigDict(frozen=True)

    # The source that is given without the name of an input.
    unnamed: TensorSource = TensorSource()
    named: dict[str, TensorSource] = {}
    # The sizes of the model's named dimensions, such as `batch`.
    dimensions: dict[str, int] = {}
    # The range of each named dimension that varies. `dimensions` holds the largest size.
    sizes: dict[str, DimensionRange] = {}

    @property
    def ranges(self) -> list[DimensionRange]:
        sources = (self.unnamed, *self.named.values())
        return [
            *self.sizes.values(),
            *(size_range for source in sources for size_range in source.sizes.values()),
        ]

    @property
    def has_ranges(self) -> bool:
        return bool(self.ranges)


def _parse_size_range(text: Any) -> DimensionRange:
    low, *rest = map(int, re.split(r"\.\.|/", str(text)))
    high, step = [*rest, 1][:2] if rest else (low, 1)
    if rest and not (0 < low < high and 0 < step <= high - low):
        raise ValueError(f"{text} is not a range such as 16..512 or 224..640/32.")
    return DimensionRange(low, high - (high - low) % step, step)


def _parse_shape(value: Any) -> dict[str, Any]:
    """Parses a shape into the `shape` and `sizes` fields of a TensorSource."""
    parts = value if isinstance(value, list) else re.split(r"\s*[xX×,]\s*", str(value))
    if not all(re.fullmatch(_SIZE, str(part)) for part in parts):
        raise ValueError(f"{value} is not a shape such as [1, 3, 640, 640].")
    sizes = list(map(_parse_size_range, parts))
    ranges = {
        axis: size_range
        for axis, size_range in enumerate(sizes)
        if size_range.low < size_range.high
    }
    return {"shape": tuple(size_range.high for size_range in sizes), "sizes": ranges}


def _is_shape(value: Any) -> bool:
    if isinstance(value, list):
        return all(re.fullmatch(f"-?{_SIZE}", str(size)) for size in value)
    return bool(re.fullmatch(rf"{_SIZE}(\s*[xX×,]\s*{_SIZE})+", str(value)))


def _parse_fill(word: str) -> str:
    if word.lower() not in FILL_MODES:
        raise ValueError(f"'{word}' is not known. {suggest_or_list_choices(word, FILL_MODES)}")
    return word.lower()


def _parse_value_range(bounds: Any) -> tuple[float, float]:
    with contextlib.suppress(ValueError, TypeError):
        low, high = map(float, bounds if isinstance(bounds, list) else [])
        if low <= high and math.isfinite(high - low):
            return low, high
    raise ValueError("range must be two numbers: [lowest, highest].")


def _parse_number(value: Any) -> int | float:
    text = str(value).lower()
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if not _NUMBER.fullmatch(text) or not math.isfinite(float(text)):
        raise ValueError(f"values must be numbers, true or false, as in [1, 3]; found '{value}'.")
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


def _parse_inline_tensor(value: Any) -> InlineTensor:
    if not isinstance(value, list):
        return InlineTensor((_parse_number(value),), ())
    rows = list(map(_parse_inline_tensor, value))
    if len({row.shape for row in rows}) > 1:
        raise ValueError(
            "the rows of values have different lengths. Give every row the same length."
        )
    numbers = tuple(number for row in rows for number in row.numbers)
    if len(numbers) > MAX_VALUES:
        raise ValueError(f"more than {MAX_VALUES:,} values are too many. Give a .npy file.")
    return InlineTensor(numbers, (len(rows), *(rows[0].shape if rows else ())))


def _parse_source_mapping(value: dict[str, Any], folder: Path) -> TensorSource:
    fields = {key.lower(): entry for key, entry in value.items() if entry is not None}
    for key in sorted(fields.keys() - _NAMED_SOURCE_KEYS):
        raise ValueError(f"unknown key '{key}'. {suggest_or_list_choices(key, _NAMED_SOURCE_KEYS)}")
    for key in sorted(fields.keys() - {"values", "shape"}) if "values" in fields else ():
        raise ValueError(
            f"values and {key} both say what the input holds. Keep one of the two keys."
        )
    return TensorSource(
        **(_parse_shape(fields["shape"]) if "shape" in fields else {}),
        fill=_parse_fill(str(fields["fill"])) if "fill" in fields else None,
        file=existing_path(str(fields["file"]), folder) if "file" in fields else None,
        range=_parse_value_range(fields["range"]) if "range" in fields else None,
        values=_parse_inline_tensor(fields["values"]) if "values" in fields else None,
    )


def _parse_source(value: Any, folder: Path) -> TensorSource:
    if value is None:
        return TensorSource()
    if isinstance(value, dict):
        return _parse_source_mapping(value, folder)
    if isinstance(value, list) or _is_shape(value):
        return TensorSource(**_parse_shape(value))
    word = str(value)
    if word.lower() in FILL_MODES or (word.isalpha() and not os.path.exists(folder / word)):
        return TensorSource(fill=_parse_fill(word))
    return TensorSource(file=existing_path(word, folder))


def _parse_named_source(value: Any, folder: Path) -> TensorSource:
    if _NUMBER.fullmatch(str(value)) and not os.path.exists(folder / str(value)):
        return TensorSource(values=_parse_inline_tensor(value))
    return _parse_source(value, folder)


def _names_inputs(value: dict[str, Any]) -> bool:
    """Returns whether the keys are names of inputs, and not the keys of one TensorSource.

    An input may be called `shape`. Its value is then a mapping instead of a list.
    """
    return any(key.lower() not in _SOURCE_KEYS or isinstance(value[key], dict) for key in value)


def _parse_feeds(value: Any, folder: Path) -> list[InputFeed]:
    if isinstance(value, dict) and _names_inputs(value):
        sizes = {
            name: _parse_size_range(size)
            for name, size in value.items()
            if re.fullmatch(_SIZE, str(size))
        }
        named = {
            name: _parse_named_source(entry, folder)
            for name, entry in value.items()
            if name not in sizes
        }
        files = {name: _source_per_file(source) for name, source in named.items()}
        counts = {len(sources) for sources in files.values()} | {1}
        if len(counts) > 2:
            raise ValueError(
                "the folders hold different numbers of files. Put the same number in each folder."
            )
        return [
            InputFeed(
                named={name: choices[index % len(choices)] for name, choices in files.items()},
                dimensions={name: size_range.high for name, size_range in sizes.items()},
                sizes={
                    name: size_range
                    for name, size_range in sizes.items()
                    if size_range.low < size_range.high
                },
            )
            for index in range(max(counts))
        ]
    return [InputFeed(unnamed=source) for source in _source_per_file(_parse_source(value, folder))]


def _source_per_file(source: TensorSource) -> list[TensorSource]:
    if not source.file or not Path(source.file).is_dir():
        return [source]
    suffixes = (*IMAGE_SUFFIXES, ".npy", ".npz")
    files = sorted(
        path
        for path in Path(source.file).glob("*")
        if path.suffix.lower() in suffixes and not path.name.startswith(".") and path.is_file()
    )
    if not files:
        raise ValueError(f"{source.file} holds no image, .npy or .npz file.")
    return [source.model_copy(update={"file": str(path)}) for path in files]


def _parse_input_cycle(value: Any, info: ValidationInfo) -> list[InputFeed]:
    entries = value if isinstance(value, list) and not _is_shape(value) else [value]
    feeds = [feed for entry in entries for feed in _parse_feeds(entry, spec_folder(info))]
    if len(feeds) > MAX_FEEDS:
        raise ValueError(
            f"{len(feeds)} inputs are more than the limit of {MAX_FEEDS}. Use fewer inputs."
        )
    for feed in (feed for feed in feeds if feed.has_ranges):
        if math.prod((span.high - span.low) // span.step + 1 for span in feed.ranges) < _MIN_SHAPES:
            raise ValueError(
                f"a range needs at least {_MIN_SHAPES} shapes. Widen the range, or list the shapes."
            )
    return feeds


# The feeds that successive inferences use, in a repeating cycle.
InputCycle = Annotated[tuple[InputFeed, ...], BeforeValidator(_parse_input_cycle)]
