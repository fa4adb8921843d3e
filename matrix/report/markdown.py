"""Renders a report as Markdown for a bug ticket: the first screen, then folded details."""

from collections.abc import Iterator
from dataclasses import replace

from matrix.compare.summary import Comparison
from matrix.report import difference_text, gap_breakdown, words
from matrix.report.findings.comparison import comparison_sections
from matrix.report.fit import ReportPart, byte_size, show_what_fits
from matrix.report.function_gaps import function_table
from matrix.report.markdown_syntax import (
    bullets,
    code_block,
    details_block,
    inline,
    paragraph,
    table,
)
from matrix.report.method import method_sentences
from matrix.report.run_details import RunDetails
from matrix.report.sections import ReportLine, ReportSection, ReportTable, SectionLabel
from matrix.report.system_info import system_table
from matrix.report.view import Report, WorkloadTables
from matrix.results.run_folder import SPEC_FILE

# GitHub allows 65,536 characters. This limit is in bytes, and leaves room for the reporter's text.
MAX_BYTES = 60_000
_MAX_LAYERS, _MAX_DIFFERENCES, _MAX_LINES = 10, 30, 6
# This is far more than can fit. The limit avoids rendering blocks that would be left out.
_MAX_FOLDED = 100
_LEFT_OUT = "Some details were left out to fit a ticket. `matrix report RUN --all` prints them."


def _titled_table(content: ReportTable) -> str:
    title = f"**{inline(content.title)}**\n\n" if content.title.strip() else ""
    return title + table(content) if content.rows else ""


def _text(line: ReportLine) -> str:
    return f"{line.text}: {', '.join(filter(None, line.cells))}" if line.cells else line.text


def _section(section: ReportSection) -> str:
    lines = section.lines[:_MAX_LINES]
    more = len(section.lines) - len(lines) + section.omitted_count
    label, rest = (
        f"**{section.label}:**",
        [f"and {words.counted(more, f'more {section.entry_noun}')}"] * bool(more),
    )
    if any(line.code for line in lines):
        parts = [
            block
            for line in lines
            for block in (
                paragraph(line.text),
                line.code and code_block(line.code, "diff" * line.is_diff),
            )
        ]
        return "\n\n".join(filter(None, [f"{label} {parts[0]}".strip(), *parts[1:], *rest]))
    texts = [*map(_text, lines), *rest]
    return f"{label} {paragraph(texts[0])}" if len(texts) == 1 else f"{label}\n{bullets(texts)}"


def _opening(report: Report, has_spec: bool) -> Iterator[str]:
    first_screen = report.first_screen(SPEC_FILE if has_spec else None)
    headline, *sentences = first_screen.document_sentences
    yield from ("> " + _section(section).replace("\n", "\n> ") for section in first_screen.warnings)
    yield f"### {paragraph(headline)}"
    yield from map(paragraph, sentences)
    yield from map(_section, report.document_sections(first_screen))
    yield from (
        _titled_table(table_data)
        for table_data in first_screen.tables
        if not table_data.is_secondary
    )
    yield f"#### {inline(report.title)}" if report.overviews else ""
    yield from map(table, report.overviews)
    extras = [
        table_data for workload in report.workloads[:1] for table_data in workload.extra_tables
    ]
    yield from (_titled_table(table_data) for table_data in extras if not table_data.is_secondary)
    secondary = (
        *(table_data for table_data in first_screen.tables if table_data.is_secondary),
        report.names.legend,
    )
    yield from (details_block(table_data.title, [table(table_data)]) for table_data in secondary)


def _comparison(comparison: Comparison, name_workload: bool) -> str:
    operators = gap_breakdown.operator_table(comparison)
    blocks = [
        *(
            _section(section)
            for section in comparison_sections(comparison)
            if section.label != SectionLabel.WHERE
        ),
        table(function_table(comparison)),
        table(replace(operators, rows=operators.rows[:_MAX_LAYERS]), len(operators.rows)),
        table(gap_breakdown.layer_table(comparison, _MAX_LAYERS), len(comparison.layers)),
        bullets(gap_breakdown.layer_table_notes(comparison)),
        table(
            difference_text.difference_table(comparison, _MAX_DIFFERENCES),
            len(comparison.differences),
        ),
    ]
    name = comparison.candidate + (f" on {comparison.workload}" if name_workload else "")
    title = "Layers and differences of" if comparison.layers else "Details and differences of"
    return details_block(title, blocks, f"{name}: {words.brief_verdict(comparison)}")


def _figures(workload: WorkloadTables, report: Report) -> str:
    is_first = workload is report.workloads[0]
    blocks = [
        "" if workload.overview in report.overviews else table(workload.overview),
        table(workload.figures),
        *(
            _titled_table(table_data)
            for table_data in workload.extra_tables
            if table_data.is_secondary or not is_first
        ),
    ]
    return details_block("Figures for", blocks, workload.name)


def _closing(report: Report, details: RunDetails) -> Iterator[str]:
    summary = report.display_summary
    named = [name for c in report.comparisons[:3] for name in (c.baseline, c.candidate)]
    chosen = [
        environment
        for environment in summary.environments
        if environment.name in (named or [summary.baseline])
    ]
    yield details_block("System information", [table(system_table(chosen, details.facts))])
    if details.spec:
        steps = (
            "Save this as `spec.yaml`, beside any files it names, and run `matrix run spec.yaml`."
        )
        steps += " It compares the first bad commit with the last good one." * bool(
            details.step_spec
        )
        yield details_block(
            "Steps to reproduce", [steps, code_block(details.step_spec or details.spec, "yaml")]
        )
    measured = [*method_sentences(summary, details), *report.notes, *report.inputs]
    yield details_block("How it was measured", [bullets(measured)])


def _part(block: str) -> ReportPart:
    return ReportPart(1, lambda _: [block, ""] if block else [])


def render_markdown(report: Report, details: RunDetails) -> str:
    details, several = details.with_short_names(report.names), len(report.workloads) > 1
    compared = [_comparison(comparison, several) for comparison in report.comparisons[:_MAX_FOLDED]]
    figures = [_figures(workload, report) for workload in report.workloads[:_MAX_FOLDED]]
    opening = list(map(_part, [*_opening(report, bool(details.spec)), *compared[:1]]))
    secondary = list(map(_part, [*compared[1:], *figures]))
    closing = list(map(_part, _closing(report, details)))
    parts = [*opening, *secondary, *closing]

    def lines() -> list[str]:
        return [line for part in parts for line in part.lines]

    # A maintainer needs the closing details, so they get room before the secondary comparisons.
    show_what_fits(
        [*opening, *closing, *secondary], lambda _: byte_size([*lines(), _LEFT_OUT]) <= MAX_BYTES
    )
    is_whole = all(part.is_whole for part in parts) and len(compared) == len(report.comparisons)
    return "\n".join(lines() + ([] if is_whole else [_LEFT_OUT, ""]))
