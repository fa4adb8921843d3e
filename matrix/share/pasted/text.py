"""Recognises what people paste into tickets. One file may hold several kinds."""

from pathlib import Path

from matrix.errors import MatrixError
from matrix.share.pasted import (
    build_information,
    layer_list,
    onnxruntime_profile,
    opencv_trace,
    package_list,
)
from matrix.share.pasted.reader import Paste, Pasted, Reader
from matrix.spec.document import decoded
from matrix.spec.leaves import redact_tree

MOST_BYTES = 2**28
# In the order that they are tried: the less sure a reader can be of its format, the later.
READERS: dict[str, Reader] = {
    "onnxruntime profile": onnxruntime_profile.read,
    "build information": build_information.read,
    "package list": package_list.read,
    "trace table": opencv_trace.read,
    "layer list": layer_list.read,
}


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = b"" if path.stat().st_size > MOST_BYTES else file.read(MOST_BYTES + 1)
    if max(len(data), path.stat().st_size) > MOST_BYTES:
        raise MatrixError(f"{path} is larger than the limit of {MOST_BYTES // 2**20} MiB.")
    return decoded(data, path)


def parse_pasted(text: str, place: str) -> Pasted:
    """What every reader finds in a text. One in which none finds anything is refused."""
    paste, pasted = Paste(text, place), Pasted()
    pasted.kinds = [kind for kind, read in READERS.items() if read(paste, pasted)]
    if not pasted.kinds:
        raise MatrixError(
            f"{place} {'is not' if text.strip() else 'is empty. It should be'} a run, a bundle, a "
            f"capture or text of a known kind: {', '.join(READERS)}."
        )
    pasted.facts = redact_tree(pasted.facts)
    return pasted
