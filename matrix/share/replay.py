"""`matrix replay`: builds and measures a bundle here, and says whether its finding holds."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from matrix.measure.session import run_spec
from matrix.progress import Progress
from matrix.report.files import write_reports
from matrix.report.terminal import render_text
from matrix.report.view import Report
from matrix.results.begin import require_empty, require_room
from matrix.results.run import Run
from matrix.share.bundle_file import unpack
from matrix.share.recorded_outputs import summarize_stored
from matrix.share.replay_plan import plan_replay, spec_in_cache
from matrix.share.replay_text import outcome_text, plan_text
from matrix.share.reproduction import Replayed, reproduce
from matrix.summarize.run_summary import summarize


class OpenedBundle:
    """Nothing of it runs before `replay` is called."""

    def __init__(
        self, path: Path, folder: Path, files: list[Path], lock: bool, out: Path | None
    ) -> None:
        self._name, self._out, self._files = f"{path.stem}-replay", out, files
        self._index = unpack(path, folder, with_files=True)
        self._original = Run.open(folder)
        self._found = summarize_stored(self._original)
        self.plan = plan_replay(self._original, self._index, files, lock)
        self.plan_text = plan_text(self.plan, self._original, Report(self._found).findings)

    def replay(self, progress: Progress) -> tuple[Replayed, str]:
        """Gives what was found here, and the text for the terminal."""
        require_room(self._out)
        spec = spec_in_cache(self.plan, self._original, self._index, self._files)
        run = run_spec(spec, self._name, self._out, progress)
        summary = summarize(run)
        page = write_reports(run, summary)
        replayed = reproduce((self._original, run), self._found, summary)
        text = f"{render_text(Report(summary))}\n\n{outcome_text(replayed)}\nReport: {page}"
        return replayed, text


@contextlib.contextmanager
def opened_bundle(
    path: Path, files: list[Path], lock: bool, out: Path | None
) -> Iterator[OpenedBundle]:
    """`files` are those that it was made without. With `lock`, it gets the versions it had."""
    if out:
        require_empty(out, "Name another folder with --out.")
    with tempfile.TemporaryDirectory() as scratch:
        yield OpenedBundle(path, Path(scratch), files, lock, out)
