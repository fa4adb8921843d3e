"""Finds a JSON list of objects in pasted text, even if the list is truncated."""

import json
import re
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from matrix.share.pasted.reader import PastedText

Item = TypeVar("Item", bound=BaseModel)
_BETWEEN = re.compile(r"[\s,]*")


def take_json_objects(
    paste: PastedText, model: type[Item], mark: re.Pattern[str], what: str
) -> tuple[list[Item], bool]:
    """Consumes the objects of a JSON list. Returns them, and whether the list is complete.

    `marker` matches inside every object, so a match after the last valid object means that an
    object is damaged. `description` names such an object in the error message.
    """
    text, items, decoder = paste.text, list[Item](), json.JSONDecoder()
    opening = re.search(rf"\[\s*(?=\{{)|(?=\{{\s*(?:{mark.pattern}))", text)
    start, position = opening.span() if opening else (len(text), len(text))
    while text.startswith("{", position):
        try:
            item, end = decoder.raw_decode(text, position)
            items.append(model.model_validate(item))
        except (ValidationError, RecursionError):
            break
        except ValueError:
            if not any(line.rstrip(", ").endswith("}") for line in text[position:].split("\n")[1:]):
                paste.consume_text(start, position)
                return items, False
            break
        position = _BETWEEN.match(text, end).end()  # type: ignore[union-attr]
    if mark.search(text, position):
        line = text.count("\n", 0, position) + 1
        raise paste.error(line, f"this is not {what}. Use the original file.")
    is_closed = text.startswith("]", position)
    paste.consume_text(start, position + is_closed)
    return items, is_closed and bool(opening and opening[0])
