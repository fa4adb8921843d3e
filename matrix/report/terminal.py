"""Renders a report as text for a terminal, either as one screen or in full.

Pasted text is the output of another tool, such as a profiler, that the user gives to `matrix diff`.
"""

import shlex
from collections.abc import Iterator

from matrix.report import difference_text, failures, gap_breakdown, screen, words
from matrix.report.findings.comparison import comparison_sections
from matrix.report.function_gaps import function_table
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

# The sections that get room first, in this order. Other sections follow in their own order.
_LABELS_BY_PRIORITY = (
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
# Lines reserved for the hint about the full report, and for the paths that a command prints last.
_CLOSING_LINES = 3
_FEW_ENTRIES = 3
_BEFORE_FIGURES = " " * 6


def _sections(report: Report, first_screen: FirstScreen) -> list[ReportSection]:
    """Returns all sections for the terminal.

    Next also gets `author_advice`, the steps that only the person who made the run can take.
    """
    steps, others = first_screen.split_next_steps()
    return [
        *failures.failure_sections(report.display_summary),
        *others,
        *optional_section("Note", report.notes),
        *optional_section(SectionLabel.NEXT, [*steps, *first_screen.author_advice]),
    ]


def _detail_tables(report: Report) -> list[ReportTable]:
    """Returns the tables that are specific to this kind of run, such as the precision table."""
    if report.is_pasted:
        [comparison] = report.comparisons
        return [gap_breakdown.operator_table(comparison), gap_breakdown.layer_table(comparison)]
    extras = [table for workload in report.workloads[:1] for table in workload.extra_tables]
    return [] if report.investigation else [table for table in extras if not table.is_secondary]


def _sentences(first_screen: FirstScreen) -> list[str]:
    """Returns the sentences. Figures that do not fit beside the headline get their own line."""
    sentences = first_screen.sentences_with_figures(_BEFORE_FIGURES)
    if first_screen.figures and len(sentences[0]) > screen.SCREEN_WIDTH:
        sentences[:1] = first_screen.sentences[0], first_screen.figures
    return sentences


def _one_screen(report: Report, first_screen: FirstScreen, is_brief: bool) -> str:
    def blocks(tables: list[ReportTable]) -> list[screen.ScreenPart]:
        return [screen.table_part(table) for table in tables if table.rows]

    title = screen.sentences_part([] if is_brief else [report.title])
    warnings = list(map(screen.section_part, first_screen.warnings))
    sentences = screen.sentences_part(_sentences(first_screen))
    report_sections = {
        section.label: screen.section_part(section) for section in _sections(report, first_screen)
    }
    needed = [report_sections[label] for label in _LABELS_BY_PRIORITY if label in report_sections]
    results = blocks([] if report.investigation else report.overviews)
    experiments = [table for table in first_screen.tables if not (is_brief or table.is_secondary)]
    details = blocks([*experiments, *_detail_tables(report)])
    is_single = len(report.workloads) == 1 and not report.investigation
    figures = blocks([report.workloads[0].figures] if is_single else [])
    paragraphs = [
        [title],
        warnings,
        [sentences],
        *([part] for part in results),
        list(report_sections.values()),
    ]
    paragraphs += [[part] for part in (*details, *figures)]
    fitted = screen.TerminalScreen(paragraphs, screen.SCREEN_LINES - _CLOSING_LINES)
    fitted.allocate_lines([sentences, *warnings, title], 1)
    fitted.allocate_lines([sentences])
    fitted.allocate_lines(results, MAX_OVERVIEW_ROWS)
    fitted.allocate_lines(needed, 1)
    # A breakdown that is cut short no longer adds up.
    fitted.allocate_lines(
        [part for label, part in report_sections.items() if label == SectionLabel.WHERE]
    )
    fitted.allocate_lines([*warnings, *needed], _FEW_ENTRIES)
    fitted.allocate_lines(list(report_sections.values()), 1)
    fitted.allocate_lines(details, MAX_OVERVIEW_ROWS, least=_FEW_ENTRIES)
    fitted.allocate_lines([*warnings, *report_sections.values(), *results, *details])
    fitted.allocate_lines(figures, least=screen.SCREEN_LINES)
    is_whole = fitted.is_whole and len(report.comparisons) < 2 and not report.names.legend.rows
    return f"{fitted.text}\n" + ("" if is_whole else f"\n{_full_report_hint(report)}")


def _full_report_hint(report: Report) -> str:
    command = shlex.join(["matrix", "report", report.stored_at, "--all"])
    is_stored = report.stored_at and len(command) < screen.SCREEN_WIDTH - 13
    return f"Full report: {command}" if is_stored else "Add --all for the full report."


def _full_sections(report_sections: list[ReportSection]) -> str:
    return "\n".join(line for section in report_sections for line in screen.section_lines(section))


def _tables(*tables: ReportTable) -> Iterator[str]:
    return (format_columns(table.headers, table.rows) for table in tables if table.rows)


def _everything(report: Report, first_screen: FirstScreen) -> Iterator[str]:
    yield printable(report.title)
    yield _full_sections(first_screen.warnings)
    yield "\n".join(map(printable, first_screen.sentences_with_figures(_BEFORE_FIGURES)))
    yield _full_sections(_sections(report, first_screen))
    yield from _tables(*first_screen.tables, report.names.legend)
    for workload in report.workloads:
        yield from _tables(workload.overview, workload.figures, *workload.extra_tables)
    for comparison in report.comparisons:
        heading = (
            f"{comparison.candidate} on {comparison.workload}: {words.verdict_words(comparison)}"
        )
        yield printable(heading)
        yield _full_sections(
            [
                *comparison_sections(comparison),
                *optional_section("Layers", gap_breakdown.layer_table_notes(comparison)),
            ]
        )
        yield from _tables(
            function_table(comparison),
            gap_breakdown.operator_table(comparison),
            gap_breakdown.layer_table(comparison),
            difference_text.difference_table(comparison),
        )
    logs = [
        f"{environment.name}: {environment.log}"
        for environment in report.display_summary.environments
        if environment.log
    ]
    yield _full_sections(
        [*optional_section("Inputs", report.inputs), *optional_section("Logs", logs)]
    )


def render_text(
    report: Report, spec: str | None = None, everything: bool = False, is_brief: bool = False
) -> str:
    """Returns the report as text.

    If `spec` is given, the report includes the command that finds a gap's cause. A brief report,
    which `why` prints, has no title and no table of experiments.
    """
    first_screen = report.first_screen(spec)
    if everything:
        return "\n\n".join(filter(None, _everything(report, first_screen)))
    return _one_screen(report, first_screen, is_brief)
