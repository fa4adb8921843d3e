"""Reads stored JSON, which may be damaged or come from a newer release of matrix."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from matrix.errors import MatrixError
from matrix.results.manifest import FORMAT_VERSION

Parsed = TypeVar("Parsed")


def _refuse_newer(version: object, source: object) -> None:
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise MatrixError(
            f"{source} is format {version}, newer than this matrix's {FORMAT_VERSION}. Upgrade "
            "matrix."
        )


def _damage_message(error: ValidationError, source: object) -> str:
    detail = error.errors()[0]
    return (
        f"{source} is damaged: {'.'.join(map(str, detail['loc'])) or 'its text'}: {detail['msg']}."
    )


def parse_json_file(kind: type[Parsed], path: Path) -> Parsed:
    """Parses a file of a run folder. Raises MatrixError if the file is damaged or too new."""
    try:
        return TypeAdapter(kind).validate_json(path.read_bytes())
    except ValidationError as error:
        for detail in error.errors():
            _refuse_newer(detail["input"] if detail["loc"] == ("format",) else None, path)
        raise MatrixError(_damage_message(error, path)) from error


def parse_versioned_json(kind: type[Parsed], data: bytes, source: str) -> Parsed:
    """Parses a received file, which may be truncated. `source` names the file in errors."""
    try:
        tree = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise MatrixError(
            f"{source} is damaged or cut short: {error}. Get the file again."
        ) from error
    _refuse_newer(tree.get("format") if isinstance(tree, dict) else None, source)
    try:
        return TypeAdapter(kind).validate_python(tree)
    except ValidationError as error:
        raise MatrixError(f"{_damage_message(error, source)} Get the file again.") from error
