"""Opens stored results in any of their forms: a run folder, a bundle or a capture."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from matrix.compare.summary import Summary
from matrix.errors import MatrixError
from matrix.results.run_folder import MANIFEST_FILE, RunFolder
from matrix.share.bundle_file import unpack_bundle
from matrix.share.capture_file import capture_as_run
from matrix.share.recorded_outputs import summarize_stored

_HEAD_BYTES = 4096
# Matches a key near the start of a capture, even if the capture's keys have been sorted.
_CAPTURE_KEY = re.compile(rb'"kind"\s*:\s*"capture"|"(format|created)"\s*:')


def open_stored(path: Path, scratch: Path) -> RunFolder | None:
    """Returns the results as a run folder, or None for any other kind of file.

    A bundle or a capture is unpacked under `scratch`.
    """
    if not path.exists():
        raise MatrixError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        return RunFolder.open(path)
    if not path.is_file():
        return None
    if path.name in (MANIFEST_FILE, "summary.json"):
        return RunFolder.open(path.parent)
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    folder = Path(tempfile.mkdtemp(dir=scratch))
    if head.startswith(b"PK\x03\x04") or path.suffix.lower() == ".zip":
        unpack_bundle(path, folder, with_files=False)
        return RunFolder.open(folder)
    # Any other JSON file, such as a profile, is left to the readers of pasted text.
    has_capture_suffix = path.name.lower().endswith(".capture.json")
    if re.match(rb"[^\w\[]*\{", head) and (has_capture_suffix or _CAPTURE_KEY.search(head)):
        return capture_as_run(path, folder)
    return None


def require_stored(path: Path, scratch: Path) -> RunFolder:
    if run := open_stored(path, scratch):
        return run
    raise MatrixError(
        f"{path} is not a run folder, a bundle or a capture. `matrix diff` reads pasted text."
    )


@contextlib.contextmanager
def open_and_summarize(path: Path, baseline: str | None) -> Iterator[tuple[Summary, RunFolder]]:
    """Yields the summary and the run folder of stored results. Unpacked files are deleted
    on exit.
    """
    with tempfile.TemporaryDirectory() as scratch:
        run = require_stored(path, Path(scratch))
        summary = summarize_stored(run, baseline)
        summary.folder = str(path if run.folder.is_relative_to(scratch) else run.folder)
        yield summary, run
