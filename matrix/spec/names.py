"""Names as parts of file names."""

import hashlib
import re


def file_name(name: str) -> str:
    """Readable, and distinct even on a disk that ignores case."""
    readable = re.sub(r"[^\w.=,+-]+", "_", name, flags=re.ASCII).lstrip(".=,+-")[:60]
    return f"{readable or 'env'}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
