"""Opens the two arguments of `matrix diff`, each of which is PATH or PATH:ENVIRONMENT."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePath

from matrix.compare.series import ResultSeries
from matrix.errors import MatrixError
from matrix.results.run_folder import RunFolder
from matrix.share.pasted.parse import parse_pasted, read_pasted_file
from matrix.share.pasted.reader import PastedResult
from matrix.share.privacy import hide_home_folders
from matrix.share.stored_results import open_stored
from matrix.summarize.run_summary import measured_series


@dataclass(frozen=True)
class DiffSide:
    """One side of a diff: stored results or pasted text, optionally limited to one environment."""

    path: Path
    content: RunFolder | PastedResult
    environment: str | None = None

    def series(self, workload: str | None) -> list[ResultSeries]:
        """Returns the measured series of this side, and raises MatrixError if there are none."""
        run = self.content
        assert isinstance(run, RunFolder)
        matches = [
            series
            for name in run.manifest.workloads
            for series in measured_series(run, name).values()
            if self.environment in (None, series.environment)
            and (workload in (None, name) or len(run.manifest.workloads) == 1)
        ]
        if not matches:
            environment = self.environment or "any environment"
            raise MatrixError(
                f"{self.path} has no results for {environment} on "
                f"{workload or 'any workload'}. Its "
                f"workloads: {', '.join(run.manifest.workloads)}. `matrix report` says what failed."
            )
        return matches


def _split_argument(argument: str) -> tuple[Path, str | None]:
    """Splits PATH:ENVIRONMENT at the longest path that exists, as both parts may contain a
    colon.
    """
    cuts = [len(argument), *(i for i in reversed(range(len(argument))) if argument[i] == ":")]
    cut = next((i for i in cuts if os.path.exists(argument[:i])), len(argument))
    return Path(argument[:cut]), argument[cut + 1 :] or None


def _open_side(
    path: Path, environment: str | None, scratch: Path, opened_side: DiffSide | None
) -> DiffSide:
    content = (
        opened_side.content
        if opened_side and opened_side.path == path
        else open_stored(path, scratch)
    )
    content = content or parse_pasted(read_pasted_file(path), str(path))
    if environment:
        if not isinstance(content, RunFolder):
            raise MatrixError(f"{path} is text, and has no environments. Remove ':{environment}'.")
        content.environment(environment)
    return DiffSide(path, content, environment)


def open_sides(first: str, second: str, scratch: Path) -> tuple[DiffSide, DiffSide]:
    old = _open_side(*_split_argument(first), scratch, None)
    return old, _open_side(*_split_argument(second), scratch, old)


def side_labels(old: DiffSide, new: DiffSide) -> tuple[str, str]:
    """Returns the shortest names that tell the two sides apart, with home folders hidden."""
    path_parts = [
        PurePath(hide_home_folders(os.path.abspath(side.path))).parts for side in (old, new)
    ]
    first, second = (parts[-1].removesuffix(".capture.json") for parts in path_parts)
    for count in range(1, max(map(len, path_parts)) + 1) if path_parts[0] != path_parts[1] else ():
        if first == second:
            first, second = (PurePath(*parts[-count:]).as_posix() for parts in path_parts)
    return (first, second) if first != second else (f"{first} (A)", f"{second} (B)")
