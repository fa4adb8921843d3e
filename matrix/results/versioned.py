"""Reads a JSON file that came from someone else, perhaps from a later matrix."""

import json
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from matrix.errors import MatrixError
from matrix.results.manifest import FORMAT

Parsed = TypeVar("Parsed", bound=BaseModel)


def parse_versioned(kind: type[Parsed], data: bytes, place: str) -> Parsed:
    try:
        tree = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise MatrixError(f"{place} is damaged or cut short: {error}. Get it again.") from error
    version = tree.get("format") if isinstance(tree, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise MatrixError(
            f"{place} is format {version}, newer than this matrix's {FORMAT}. Upgrade matrix."
        )
    try:
        return kind.model_validate(tree)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "its text"
        raise MatrixError(f"{place} is damaged: {where}: {fault['msg']}. Get it again.") from error
