"""Names as parts of file names, and file names as text."""

import hashlib
import re

from matrix.errors import MatrixError

_STRAY_BYTE = re.compile("[\ud800-\udfff]")


def safe_file_name(name: str) -> str:
    """Readable, and distinct even on a disk that ignores case."""
    readable = re.sub(r"[^\w.=,+-]+", "_", name, flags=re.ASCII).lstrip(".=,+-")[:60]
    return f"{readable or 'env'}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def escape_invalid_utf8(text: str) -> str:
    """Python keeps a byte that is not UTF-8 as a character that cannot be written."""
    return _STRAY_BYTE.sub(lambda found: f"\\x{ord(found[0]) & 0xFF:02x}", text)


def not_utf8_error(name: object) -> MatrixError:
    return MatrixError(
        f"'{escape_invalid_utf8(str(name))}' is not valid UTF-8, so no spec or result can "
        "hold it. Rename it."
    )


def require_utf8(*names: object) -> None:
    for name in names:
        if _STRAY_BYTE.search(str(name)):
            raise not_utf8_error(name)
