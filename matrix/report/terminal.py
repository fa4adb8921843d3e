"""The report as text for a terminal: one screen, or everything."""

import shlex
from collections.abc import Iterator

from matrix.report import difference_text, failures, gap_breakdown, screen, words
from matrix.report.findings.comparison import comparison_sections
from matrix.report.overview import MAX_OVERVIEW_ROWS
from matrix.report.sections import (
    FirstScreen,
    ReportSection,
    ReportTable,
    SectionLabel,
    optional_section,
)
from matrix.report.text import format_columns, printable
from matrix.report.view import Report

# The labels that keep their room longest, and in this order. The others follow as they come.
_NEEDED = (
    *(
        SectionLabel.FAILED,
        SectionLabel.SKIPPED,
        SectionLabel.OUTPUTS,
        SectionLabel.UPGRADE,
        SectionLabel.CAUSE,
        SectionLabel.FIX,
    ),
    *(
        SectionLabel.SECURITY,
        SectionLabel.AXIS,
        SectionLabel.WHERE,
        SectionLabel.CAUTION,
        SectionLabel.HOW,
        SectionLabel.NEXT,
    ),
    *(SectionLabel.ACCEPT, SectionLabel.SCOPE),
)
# A command ends with a line of paths, and this with one that says how to see the rest.
_CLOSING_LINES = 3
_FEW = 3
_BEFORE_FIGURES = " " * 6


def _points(report: Report, answer: FirstScreen) -> list[ReportSection]:
    """Advice to the author joins the next steps."""
    steps, others = answer.split_next_steps()
    return [
        *failures.failure_sections(report.display_summary),
        *others,
        *optional_section("Note", report.notes),
        *optional_section(SectionLabel.NEXT, [*steps, *answer.author_advice]),
    ]


def _closer_look(report: Report) -> list[ReportTable]:
    """The tables that this kind of run is made for."""
    if report.is_pasted:
        [found] = report.comparisons
        return [gap_breakdown.operator_table(found), gap_breakdown.layer_table(found)]
    extras = [table for workload in report.workloads[:1] for table in workload.extra_tables]
    return [] if report.investigation else [table for table in extras if not table.is_secondary]


def _sentences(answer: FirstScreen) -> list[str]:
    """Figures that have no room beside their sentence go below it together."""
    sentences = answer.sentences_with_figures(_BEFORE_FIGURES)
    if answer.figures and len(sentences[0]) > screen.SCREEN_WIDTH:
        sentences[:1] = answer.sentences[0], answer.figures
    return sentences


def _one_screen(report: Report, answer: FirstScreen, is_brief: bool) -> str:
    def blocks(tables: list[ReportTable]) -> list[screen.ScreenPart]:
        return [screen.table_part(table) for table in tables if table.rows]

    title = screen.sentences_part([] if is_brief else [report.title])
    warnings = list(map(screen.section_part, answer.warnings))
    sentences = screen.sentences_part(_sentences(answer))
    points = {own.label: screen.section_part(own) for own in _points(report, answer)}
    needed = [points[label] for label in _NEEDED if label in points]
    results = blocks([] if report.investigation else report.overviews)
    experiments = [table for table in answer.tables if not (is_brief or table.is_secondary)]
    closer = blocks([*experiments, *_closer_look(report)])
    is_single = len(report.workloads) == 1 and not report.investigation
    figures = blocks([report.workloads[0].figures] if is_single else [])
    paragraphs = [
        [title],
        warnings,
        [sentences],
        *([own] for own in results),
        list(points.values()),
    ]
    paragraphs += [[own] for own in (*closer, *figures)]
    fitted = screen.TerminalScreen(paragraphs, screen.SCREEN_LINES - _CLOSING_LINES)
    fitted.allocate_lines([sentences, *warnings, title], 1)
    fitted.allocate_lines([sentences])
    fitted.allocate_lines(results, MAX_OVERVIEW_ROWS)
    fitted.allocate_lines(needed, 1)
    # A breakdown that is cut short no longer adds up.
    fitted.allocate_lines([part for label, part in points.items() if label == SectionLabel.WHERE])
    fitted.allocate_lines([*warnings, *needed], _FEW)
    fitted.allocate_lines(list(points.values()), 1)
    fitted.allocate_lines(closer, MAX_OVERVIEW_ROWS, least=_FEW)
    fitted.allocate_lines([*warnings, *points.values(), *results, *closer])
    fitted.allocate_lines(figures, least=screen.SCREEN_LINES)
    is_whole = fitted.is_whole and len(report.comparisons) < 2 and not report.names.legend.rows
    return f"{fitted.text}\n" + ("" if is_whole else f"\n{_for_the_rest(report)}")


def _for_the_rest(report: Report) -> str:
    command = shlex.join(["matrix", "report", report.stored_at, "--all"])
    is_stored = report.stored_at and len(command) < screen.SCREEN_WIDTH - 12
    return f"Everything: {command}" if is_stored else "Add --all for everything."


def _whole(points: list[ReportSection]) -> str:
    return "\n".join(line for own in points for line in screen.section_lines(own))


def _tables(*tables: ReportTable) -> Iterator[str]:
    return (format_columns(table.headers, table.rows) for table in tables if table.rows)


def _everything(report: Report, answer: FirstScreen) -> Iterator[str]:
    yield printable(report.title)
    yield _whole(answer.warnings)
    yield "\n".join(map(printable, answer.sentences_with_figures(_BEFORE_FIGURES)))
    yield _whole(_points(report, answer))
    yield from _tables(*answer.tables, report.names.legend)
    for workload in report.workloads:
        yield from _tables(workload.overview, workload.figures, *workload.extra_tables)
    for found in report.comparisons:
        heading = f"{found.candidate} on {found.workload}: {words.verdict_words(found)}"
        yield printable(heading)
        yield _whole(
            [
                *comparison_sections(found),
                *optional_section("Layers", gap_breakdown.layer_table_notes(found)),
            ]
        )
        yield from _tables(
            gap_breakdown.operator_table(found),
            gap_breakdown.layer_table(found),
            difference_text.difference_table(found),
        )
    logs = [f"{item.name}: {item.log}" for item in report.display_summary.environments if item.log]
    yield _whole([*optional_section("Inputs", report.inputs), *optional_section("Logs", logs)])


def render_text(
    report: Report, spec: str | None = None, everything: bool = False, is_brief: bool = False
) -> str:
    """With `spec`, a gap comes with the command that finds its cause.

    A brief one, as `why` prints it, has no title and no table of experiments.
    """
    answer = report.first_screen(spec)
    if everything:
        return "\n\n".join(filter(None, _everything(report, answer)))
    return _one_screen(report, answer, is_brief)
