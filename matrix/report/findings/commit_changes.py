"""Writes the sections of a bisection's report that say what the first bad commit changed."""

from matrix.investigate.findings.bisection import Bisection, CommitDiff
from matrix.report import words
from matrix.report.sections import ReportLine, ReportSection, SectionLabel, optional_section
from matrix.spec.git.repository import short_id

# A diff is shown in pieces, so that a terminal that lacks room for all of it still shows the start.
_LINES_IN_A_PIECE = 12


def _diff_lines(diff: CommitDiff, has_functions: bool) -> list[ReportLine]:
    more = diff.file_count - len(diff.files)
    files = words.abbreviated_list(diff.files) if not more else f"{diff.file_count} files"
    if diff.function:
        title = f"The commit changed {diff.function}:"
    elif not diff.text:
        return [ReportLine(f"The commit changed {files or 'no file'}.")]
    else:
        title = f"The commit changed {files}"
        title += ", but not the slow function itself:" if has_functions else ":"
    lines = diff.text.split("\n")
    return [
        ReportLine(
            "The diff continues:" if start else title,
            code="\n".join(lines[start : start + _LINES_IN_A_PIECE]),
            is_diff=True,
        )
        for start in range(0, len(lines), _LINES_IN_A_PIECE)
    ]


def commit_sections(bisection: Bisection) -> list[ReportSection]:
    """Returns the changed requirements and the diff, or no section if no commit was found."""
    if not (bisection.diff and bisection.last_good and bisection.first_bad):
        return []
    moved = words.abbreviated_list(
        [
            f"{change.package} ({change.baseline or 'not listed'} → "
            f"{change.candidate or 'not listed'})"
            for change in bisection.changed_requirements
        ]
    )
    lines = _diff_lines(bisection.diff, bool(bisection.functions))
    if moved:
        requirements = ReportLine(f"The commit changed the required version of {moved}.")
        lines.insert(len(lines) if bisection.diff.function else 0, requirements)
    ends = " ".join(map(short_id, (bisection.last_good, bisection.first_bad)))
    whole = ReportLine("To see all its changes:", code=f"git diff {ends}")
    return optional_section(SectionLabel.CAUSE, [*lines, whole])
