"""Finds a JSON list of objects in pasted text, even if the list is truncated."""

import json
import re
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from matrix.share.pasted.reader import PastedText

Item = TypeVar("Item", bound=BaseModel)
_SEPARATOR = re.compile(r"[\s,]*")


def take_json_objects(
    paste: PastedText, model: type[Item], marker: re.Pattern[str], description: str
) -> tuple[list[Item], bool]:
    """Consumes the objects of a JSON list. Returns them, and whether the list is complete.

    `marker` matches inside every object, so a match after the last valid object means that an
    object is damaged. `description` names such an object in the error message.
    """
    text, objects, decoder = paste.text, list[Item](), json.JSONDecoder()
    opening = re.search(rf"\[\s*(?=\{{)|(?=\{{\s*(?:{marker.pattern}))", text)
    start, position = opening.span() if opening else (len(text), len(text))
    while text.startswith("{", position):
        try:
            data, end = decoder.raw_decode(text, position)
            objects.append(model.model_validate(data))
        except (ValidationError, RecursionError):
            break
        except ValueError:
            if not any(line.rstrip(", ").endswith("}") for line in text[position:].split("\n")[1:]):
                paste.consume_text(start, position)
                return objects, False
            break
        position = _SEPARATOR.match(text, end).end()  # type: ignore[union-attr]
    if marker.search(text, position):
        line = text.count("\n", 0, position) + 1
        raise paste.error(line, f"this is not {description}. Use the original file.")
    is_closed = text.startswith("]", position)
    paste.consume_text(start, position + is_closed)
    return objects, is_closed and bool(opening and opening[0])
