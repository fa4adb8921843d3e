"""Turns names into safe file names, and handles file names that are not valid UTF-8."""

import hashlib
import re

from matrix.errors import MatrixError

_SURROGATE = re.compile("[\ud800-\udfff]")


def safe_file_name(name: str) -> str:
    """Returns a readable file name that is unique even on a file system that ignores case."""
    readable = re.sub(r"[^\w.=,+-]+", "_", name, flags=re.ASCII).lstrip(".=,+-")[:60]
    return f"{readable or 'env'}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def escape_invalid_utf8(text: str) -> str:
    """Writes each byte that is not UTF-8 as an escape.

    Python keeps such a byte as a surrogate character, which cannot be written to a file.
    """
    return _SURROGATE.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", text)


def not_utf8_error(name: object) -> MatrixError:
    return MatrixError(
        f"'{escape_invalid_utf8(str(name))}' is not valid UTF-8, so the name cannot be stored in "
        "a spec or a result. Rename the file or folder."
    )


def require_utf8(*names: object) -> None:
    for name in names:
        if _SURROGATE.search(str(name)):
            raise not_utf8_error(name)
