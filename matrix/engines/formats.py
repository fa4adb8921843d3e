"""What matrix needs to know of a model file, whichever format it has."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from matrix.errors import MatrixError

# Name, operator, inputs and outputs.
GraphNode = tuple[str, str, list[str], list[str]]
# Brings a file that belongs beside the model, where the model is a download.
FileFetcher = Callable[[str], None]
# What walking a damaged document raises.
PARSE_ERRORS = (ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError)
# A number, or that of an input's axis: the input's name, and the axis.
DimensionSize = int | tuple[str, int]


@dataclass(frozen=True)
class InputUsage:
    """What a graph does with the values of an integer or boolean input."""

    is_used: bool = False
    # For each table that it indexes: the number of rows, and what is added to it first.
    indexes: tuple[tuple[DimensionSize, int], ...] = ()
    # It is the shape of a tensor that the model declares with these sizes.
    shape: tuple[DimensionSize, ...] = ()
    # It holds the lengths of sequences along an axis of this size.
    length: DimensionSize | None = None
    # It reaches an operand that takes only some values, such as an axis, a count or a divisor.
    has_unknown_limits: bool = False
    chooses_branch: bool = False
    # Its sum tells an attention kernel how much of the cache is filled.
    counts_cached_tokens: bool = False


@dataclass(frozen=True)
class ModelInput:
    name: str
    dtype: str
    # A size, or the name of a dynamic dimension ("" where it has none).
    shape: tuple[int | str, ...]
    # The number of rows in the table that this input indexes, if it indexes one.
    table_rows: int | None
    # An empty shape is a scalar's only where the model gives the rank.
    has_rank: bool = True
    # None where the format's reader does not follow the graph.
    usage: InputUsage | None = None


@dataclass(frozen=True)
class ModelContents:
    """What a model file holds."""

    # None where the file does not say.
    inputs: tuple[ModelInput, ...] | None
    # In the graph's order.
    nodes: tuple[GraphNode, ...] = ()
    # The files that must stay beside it, relative to its folder.
    companions: tuple[str, ...] = ()
    # For a Python file: the names in it, one of which must be given as the function.
    functions: tuple[str, ...] | None = None


@dataclass(frozen=True)
class ModelFormat:
    title: str
    suffixes: tuple[str, ...]
    example: str
    read: Callable[[Path, FileFetcher], ModelContents]
    # Its models take their inputs in order, so those made for an export of one serve.
    takes_inputs_in_order: bool = False


def split_model_reference(reference: str) -> tuple[str, str | None]:
    """The file and the function of `FILE.py:FUNCTION`. Any other reference has no function."""
    found = re.fullmatch(r"(.+\.py):(\w+)", reference, re.IGNORECASE)
    return (found[1], found[2]) if found else (reference, None)


def parse_dimension(text: object) -> int | str:
    """A size, or "" for a dynamic dimension."""
    digits = str(text).strip()
    return int(digits) if digits.isdecimal() and int(digits) > 0 else ""


def check_download_complete(path: Path, suffix: str) -> bytes:
    """Refuses what a failed download leaves behind, and gives the file's first bytes."""
    if not path.is_file():
        raise MatrixError(f"{path} is a folder. Name the {suffix} file in it.")
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise MatrixError(f"{path} is empty. Export or download the model again.")
    if start.startswith(b"version https://git-lfs"):
        raise MatrixError(f"{path} is a Git LFS pointer, not a model. Run `git lfs pull`.")
    return start


def fetch_weight_files(path: Path, names: list[str], fetch: FileFetcher) -> tuple[str, ...]:
    """Fetches the named files, and checks that they are beside the model."""
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise MatrixError(f"{path}: its weights, {name}, lie outside its folder. Export again.")
        fetch(name)
        if not (path.parent / name).is_file():
            raise MatrixError(f"{path}: its weights, {name}, are missing. Put them beside it.")
    return tuple(names)
