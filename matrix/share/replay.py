"""Implements `matrix replay`, which measures a bundle again and says whether its finding holds."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from matrix.measure.session import run_spec
from matrix.progress import Progress
from matrix.report import words
from matrix.report.files import write_reports
from matrix.report.terminal import render_text
from matrix.report.text import format_columns, labelled_lines, printable
from matrix.report.view import Report
from matrix.results.run_folder import RunFolder
from matrix.results.run_setup import require_empty_folder, require_writable_results_folder
from matrix.share.bundle_file import unpack_bundle
from matrix.share.recorded_outputs import summarize_stored
from matrix.share.replay_plan import ReplayPlan, plan_replay, prepare_replay_spec
from matrix.share.reproduction import GapVerdict, ReplayResult, check_reproduction
from matrix.summarize.run_summary import summarize

_MAX_SCRIPT_LINES = 60
_HOLDS_LABELS = {True: "holds", False: "does not hold", None: "undecided"}


def _indented(lines: list[str]) -> str:
    return "\n".join(f"    {printable(line.expandtabs())}" for line in lines)


def _plan_text(plan: ReplayPlan, original: RunFolder, findings: list[str]) -> str:
    parts = ["\n".join(labelled_lines("Found", findings[:10]))]
    parts.append(
        f"The replay would build and run this spec:\n\n{_indented(plan.spec.splitlines())}"
    )
    for name in plan.scripts:
        lines = (original.folder / name).read_text("utf-8", errors="replace").splitlines()
        extra_lines = len(lines) - _MAX_SCRIPT_LINES
        rest = (
            [f"... and {extra_lines} more lines: unzip the bundle to read them"]
            if extra_lines > 0
            else []
        )
        parts.append(f"With {printable(name)}:\n\n{_indented(lines[:_MAX_SCRIPT_LINES] + rest)}")
    parts += [
        "\n".join(labelled_lines("Note", plan.notes)),
        "\n".join(labelled_lines("Lacks", plan.missing)),
    ]
    return "\n\n".join(filter(None, parts))


def _verdict_text(finding: GapVerdict | None) -> str:
    if not finding:
        return "not compared"
    size = (
        f", {words.format_ratio(finding.ratio, finding.low, finding.high)}" if finding.ratio else ""
    )
    return finding.verdict + size + (", outputs differ" if finding.outputs == "differ" else "")


def _outcome_text(result: ReplayResult) -> str:
    has_several_workloads = (
        len({reproduction.workload for reproduction in result.reproductions}) > 1
    )
    rows = [
        [
            reproduction.candidate
            + (f" on {reproduction.workload}" if has_several_workloads else ""),
            *(_verdict_text(reproduction.there), _verdict_text(reproduction.here)),
            _HOLDS_LABELS[reproduction.holds]
            + (", at another size" if reproduction.holds and not reproduction.same_size else ""),
        ]
        for reproduction in result.reproductions
    ]
    closing = {
        True: "The finding holds here.",
        False: "The finding does not hold here.",
        None: "This replay cannot say whether the finding holds here.",
    }[result.holds]
    parts = [
        format_columns(["environment", "in the bundle", "here", ""], rows) if rows else "",
        "\n".join(labelled_lines("Warning", result.warnings)),
        closing if rows else "The bundle compared nothing, so there is no finding to check.",
    ]
    return "\n\n".join(filter(None, parts))


class OpenedBundle:
    """An unpacked bundle and its replay plan. No code in the bundle runs until `replay` is
    called.
    """

    def __init__(
        self, path: Path, folder: Path, files: list[Path], lock: bool, out: Path | None
    ) -> None:
        self._name, self._out, self._files = f"{path.stem}-replay", out, files
        self._index = unpack_bundle(path, folder, with_files=True)
        self._original = RunFolder.open(folder)
        self._original_summary = summarize_stored(self._original)
        self.plan = plan_replay(self._original, self._index, files, lock)
        self.plan_text = _plan_text(
            self.plan, self._original, Report(self._original_summary).verdict_sentences
        )

    def replay(self, progress: Progress) -> tuple[ReplayResult, str]:
        """Builds and measures the bundle. Returns the result and the text for the terminal."""
        require_writable_results_folder(self._out)
        spec = prepare_replay_spec(self.plan, self._original, self._index, self._files)
        run = run_spec(spec, self._name, self._out, progress)
        summary = summarize(run)
        page = write_reports(run, summary)
        result = check_reproduction((self._original, run), self._original_summary, summary)
        text = f"{render_text(Report(summary))}\n\n{_outcome_text(result)}\nReport: {page}"
        return result, text


@contextlib.contextmanager
def open_bundle(
    path: Path, files: list[Path], lock: bool, out: Path | None
) -> Iterator[OpenedBundle]:
    """Unpacks a bundle into a temporary folder.

    `files` supplies files that the bundle left out. With `lock`, the replay uses the recorded
    versions.
    """
    if out:
        require_empty_folder(out, "Name another folder with --out.")
    with tempfile.TemporaryDirectory() as scratch:
        yield OpenedBundle(path, Path(scratch), files, lock, out)
