"""The description of a model file that all formats share, and helpers for the format readers."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from matrix.errors import MatrixError

# A node's name, operator, input names and output names.
GraphNode = tuple[str, str, list[str], list[str]]
# Downloads a file that belongs next to the model, if the model itself was downloaded.
FileFetcher = Callable[[str], None]
# The errors that can be raised while a damaged model file is read.
PARSE_ERRORS = (ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError)
# A fixed size, or a reference to the size of an input's axis, as (input name, axis).
DimensionSize = int | tuple[str, int]


@dataclass(frozen=True)
class InputUsage:
    """How a graph uses the values of an integer or boolean input."""

    is_used: bool = False
    # For each table that the input indexes: the number of rows, and the offset that is first added
    # to the input.
    indexes: tuple[tuple[DimensionSize, int], ...] = ()
    # If the input gives the shape of a tensor: the sizes that the model declares for that tensor.
    shape: tuple[DimensionSize, ...] = ()
    # If the input holds sequence lengths: the size of the sequence axis.
    length: DimensionSize | None = None
    # The input reaches an operand that accepts only some values, such as an axis or a divisor.
    has_unknown_limits: bool = False
    chooses_branch: bool = False
    # The sum of the input tells an attention kernel how much of the cache is filled.
    counts_cached_tokens: bool = False


@dataclass(frozen=True)
class ModelInput:
    """One input tensor that a model declares."""

    name: str
    dtype: str
    # For each dimension: the size, or the name of a dynamic dimension ("" if it has no name).
    shape: tuple[int | str, ...]
    # The number of rows in the table that this input indexes, if there is such a table.
    table_rows: int | None
    # An empty shape means a scalar only if the model declares the rank.
    has_rank: bool = True
    # None if the format's reader does not trace inputs through the graph.
    usage: InputUsage | None = None


@dataclass(frozen=True)
class ModelContents:
    """The inputs, nodes and companion files of a model."""

    # None if the file does not declare its inputs.
    inputs: tuple[ModelInput, ...] | None
    # The nodes, in graph order.
    nodes: tuple[GraphNode, ...] = ()
    # The files that must stay next to the model, as paths relative to the model's folder.
    companions: tuple[str, ...] = ()
    # For a Python file: the functions and classes that it defines. The user must name one of them.
    functions: tuple[str, ...] | None = None


@dataclass(frozen=True)
class ModelFormat:
    """A model file format, with the function that reads files of this format."""

    title: str
    suffixes: tuple[str, ...]
    example: str
    read: Callable[[Path, FileFetcher], ModelContents]
    # The models take inputs by position, so the inputs made for an export of a model also fit the
    # original.
    takes_inputs_in_order: bool = False


def split_model_reference(reference: str) -> tuple[str, str | None]:
    """Splits `FILE.py:FUNCTION` into file and function.

    For other references, the function is None.
    """
    match = re.fullmatch(r"(.+\.py):(\w+)", reference, re.IGNORECASE)
    return (match[1], match[2]) if match else (reference, None)


def parse_dimension(text: object) -> int | str:
    """Returns a dimension's size, or "" for a dynamic dimension."""
    digits = str(text).strip()
    return int(digits) if digits.isdecimal() and int(digits) > 0 else ""


def check_download_complete(path: Path, suffix: str) -> bytes:
    """Returns the file's first bytes.

    Raises MatrixError if the file looks like a failed download.
    """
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
    """Fetches the weight files, checks that they are next to the model, and returns the names."""
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise MatrixError(
                f"{path}: the weight file {name} is outside the model's folder. Export the "
                "model again."
            )
        fetch(name)
        if not (path.parent / name).is_file():
            raise MatrixError(
                f"{path}: the weight file {name} is missing. Put that file next to the model."
            )
    return tuple(names)
