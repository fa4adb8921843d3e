"""The `inputs` setting: where each input tensor comes from."""

import contextlib
import math
import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo

from matrix.errors import nearest
from matrix.spec.values import existing_path, spec_folder

FILLS = ("random", "zeros", "ones")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm")
MAX_FEEDS = 100
_SOURCE_KEYS = ("shape", "fill", "file", "range")


class TensorSource(BaseModel):
    model_config = ConfigDict(frozen=True)

    shape: tuple[int, ...] | None = None
    fill: str | None = None
    file: str | None = None
    range: tuple[float, float] | None = None


class Feed(BaseModel):
    """The inputs of one inference."""

    model_config = ConfigDict(frozen=True)

    whole: TensorSource = TensorSource()
    named: dict[str, TensorSource] = {}
    dimensions: dict[str, int] = {}


def _shape(value: Any) -> tuple[int, ...]:
    sizes = value if isinstance(value, list) else re.split(r"\s*[xX×,]\s*", str(value))
    if not all(str(size).isdecimal() for size in sizes):
        raise ValueError(f"{value} is not a shape such as [1, 3, 640, 640].")
    return tuple(int(size) for size in sizes)


def _is_shape(value: Any) -> bool:
    if isinstance(value, list):
        return all(re.fullmatch(r"-?\d+", str(size)) for size in value)
    return bool(re.fullmatch(r"\d+(\s*[xX×,]\s*\d+)+", str(value)))


def _fill(word: str) -> str:
    if word.lower() not in FILLS:
        raise ValueError(f"'{word}' is not known. {nearest(word, FILLS)}")
    return word.lower()


def _range(bounds: Any) -> tuple[float, float]:
    with contextlib.suppress(ValueError, TypeError):
        low, high = map(float, bounds if isinstance(bounds, list) else [])
        if low <= high and math.isfinite(high - low):
            return low, high
    raise ValueError("range must be two numbers: [lowest, highest].")


def _source(value: Any, folder: Path) -> TensorSource:
    if value is None:
        return TensorSource()
    if isinstance(value, dict):
        fields = {key.lower(): item for key, item in value.items() if item is not None}
        for key in sorted(fields.keys() - _SOURCE_KEYS):
            raise ValueError(f"unknown key '{key}'. {nearest(key, _SOURCE_KEYS)}")
        return TensorSource(
            shape=_shape(fields["shape"]) if "shape" in fields else None,
            fill=_fill(str(fields["fill"])) if "fill" in fields else None,
            file=existing_path(str(fields["file"]), folder) if "file" in fields else None,
            range=_range(fields["range"]) if "range" in fields else None,
        )
    if isinstance(value, list) or _is_shape(value):
        return TensorSource(shape=_shape(value))
    word = str(value)
    if word.lower() in FILLS or (word.isalpha() and not os.path.exists(folder / word)):
        return TensorSource(fill=_fill(word))
    return TensorSource(file=existing_path(word, folder))


def _feeds(value: Any, folder: Path) -> list[Feed]:
    if isinstance(value, dict) and not {key.lower() for key in value} <= set(_SOURCE_KEYS):
        sizes = {name: int(size) for name, size in value.items() if str(size).isdecimal()}
        named = {name: _source(item, folder) for name, item in value.items() if name not in sizes}
        files = {name: _each_file(source) for name, source in named.items()}
        counts = {len(sources) for sources in files.values()} | {1}
        if len(counts) > 2:
            raise ValueError("the folders hold different numbers of files. Make them equal.")
        return [
            Feed(named={name: of[turn % len(of)] for name, of in files.items()}, dimensions=sizes)
            for turn in range(max(counts))
        ]
    return [Feed(whole=source) for source in _each_file(_source(value, folder))]


def _each_file(source: TensorSource) -> list[TensorSource]:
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


def _cycle(value: Any, info: ValidationInfo) -> list[Feed]:
    entries = value if isinstance(value, list) and not _is_shape(value) else [value]
    feeds = [feed for entry in entries for feed in _feeds(entry, spec_folder(info))]
    if len(feeds) > MAX_FEEDS:
        raise ValueError(f"{len(feeds)} inputs are more than the limit of {MAX_FEEDS}. Pick some.")
    return feeds


Cycle = Annotated[tuple[Feed, ...], BeforeValidator(_cycle)]
