"""Collects the content of a report as plain text. The formats only lay out and escape this text.

Pasted text is the output of another tool, such as a profiler, that the user gives to `matrix diff`.
"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from matrix.compare.summary import Comparison, Measurement, Summary
from matrix.investigate.findings.base import InvestigationResult
from matrix.report import axis_effects, failures, overview, verdicts, words
from matrix.report.extra_tables import extra_tables
from matrix.report.findings.base import ReportContext
from matrix.report.findings.kinds import FINDINGS
from matrix.report.fit import shorten_end
from matrix.report.sections import (
    FirstScreen,
    ReportLine,
    ReportSection,
    ReportTable,
    SectionLabel,
    optional_section,
)
from matrix.report.short_names import ShortNames

_MAX_SHAPES = 3
_BEFORE_NEXT = (
    SectionLabel.OUTPUTS,
    SectionLabel.UPGRADE,
    SectionLabel.WHERE,
    SectionLabel.CAUSE,
    SectionLabel.HOW,
    SectionLabel.FIX,
)


@dataclass(frozen=True)
class WorkloadTables:
    """The title and the tables of one workload."""

    name: str
    title: str
    rows: list[overview.OverviewRow]
    overview: ReportTable
    figures: ReportTable
    # The tables that only some runs have data for: streams, stages, pace and so on.
    extra_tables: list[ReportTable]
    # What was timed, in the plural.
    units: str


def _merge_repeated_notes(notes: list[str], workloads: list[str]) -> list[str]:
    """Merges notes that differ only in the workload name at their start."""
    groups: dict[str, list[str]] = {}
    for note in notes:
        workload = max((w for w in workloads if note.startswith(f"{w} ")), key=len, default="")
        groups.setdefault(note.removeprefix(workload), []).append(note)
    return [
        first
        + (f" This also applies to {words.counted(len(rest), 'more workload')}." if rest else "")
        for first, *rest in groups.values()
    ]


def _timed_units(measured: list[Measurement], compared: list[Comparison]) -> str:
    """Returns what one recorded time covers, in the plural."""
    if any(measurement.server for measurement in measured):
        return "requests"
    phases = {gap.phase for comparison in compared for gap in comparison.phases}
    if phases == {"whole"}:
        return "runs"
    return "frames" if phases else "inferences"


class Report:
    """The content of the report on one run, and on the run's investigation if there is one."""

    def __init__(
        self,
        summary: Summary,
        investigation: InvestigationResult | None = None,
        advice: Sequence[ReportLine] = (),
    ) -> None:
        # Next steps that only the command that made the run can give.
        self._advice = advice
        # Machine-readable formats use `summary`. Text for people uses `display_summary`.
        self.summary = summary
        self.names = ShortNames(summary)
        self.display_summary = overview.with_consistent_figures(self.names.shorten_summary(summary))
        self.investigation = self.names.shorten_record(investigation) if investigation else None
        # The most urgent comparison comes first.
        self.comparisons = words.most_urgent_first(self.display_summary.comparisons)
        self.is_pasted = summary.is_pasted

    @property
    def stored_at(self) -> str:
        """The run folder or bundle that `matrix report` can open again.

        The result of `matrix diff` is not stored, so its `file_name` and this value are empty.
        """
        return self.summary.folder if self.summary.file_name else ""

    def first_screen(self, spec: str | None) -> FirstScreen:
        """Returns the first screen. `spec` is the file for suggested commands, if one exists."""
        finding = self.investigation or self.display_summary
        screen = FINDINGS[type(finding)](
            finding, ReportContext(self.display_summary, self.names, spec)
        )
        screen = replace(
            screen,
            author_advice=[*self._advice, *screen.author_advice],
            warnings=[*failures.run_warnings(self.display_summary), *screen.warnings],
        )
        source = Path(self.stored_at)
        if source.suffix.lower() != ".zip" or not source.is_file():
            return screen
        # The reader of a bundle is not its author, and has no run folder.
        replay = shlex.join(["matrix", "replay", self.summary.folder])
        return replace(
            screen,
            author_advice=[
                ReportLine("Unzip the bundle to see its files. To measure it here:", code=replay)
            ],
        )

    def document_sections(self, first_screen: FirstScreen) -> list[ReportSection]:
        """Returns the sections for a page or a ticket, without the advice to the author."""
        missing = failures.failure_sections(self.display_summary)
        if not first_screen.next_steps:
            return [*missing, *first_screen.sections]
        steps, others = first_screen.split_next_steps()
        leading = [section for section in others if section.label in _BEFORE_NEXT]
        rest = [section for section in others if section.label not in _BEFORE_NEXT]
        return [
            *missing,
            *leading,
            *optional_section(SectionLabel.NEXT, [*steps, *first_screen.next_steps]),
            *rest,
        ]

    @property
    def verdict_sentences(self) -> list[str]:
        """A sentence for each comparison, with the names in full."""
        summary, several = self.summary, len(self.names.workloads) > 1
        ranked = words.most_urgent_first(summary.comparisons)
        sentences = [
            verdicts.standalone_verdict(comparison, summary.tolerance, several)
            for comparison in ranked
        ]
        return [failures.UNFINISHED_WARNING] * summary.interrupted + (
            sentences or self.first_screen(None).sentences
        )

    def _workload(self, name: str) -> WorkloadTables:
        summary = self.display_summary
        measured = [
            measurement for measurement in summary.measurements if measurement.workload == name
        ]
        compared = [comparison for comparison in summary.comparisons if comparison.workload == name]
        rows = overview.rows(summary, measured, compared)
        rows += overview.rows_without_result(summary, measured) if rows else []
        first = name if len(self.names.workloads) > 1 else "environment"
        return WorkloadTables(
            name,
            overview.title(summary, name, measured),
            rows,
            overview.table(summary, rows, "source" if self.is_pasted else first),
            overview.statistics_table([] if self.is_pasted else measured),
            [] if self.is_pasted else extra_tables(summary, name),
            _timed_units(measured, compared),
        )

    @cached_property
    def workloads(self) -> list[WorkloadTables]:
        """The tables of each workload, with the most urgent workload first."""
        names = [
            *(comparison.workload for comparison in self.comparisons),
            *self.names.workloads.values(),
        ]
        return list(map(self._workload, dict.fromkeys(names)))

    @property
    def title(self) -> str:
        names = list(self.names.workloads.values())
        if result := self.investigation:
            cost = f"{words.counted(result.measurements, 'measurement')} in {result.seconds:.0f} s"
            return f"{result.workload} · {cost}"
        name = words.counted(len(names), "workload") if len(names) > 1 else "".join(names)
        return overview.title(self.display_summary, name, self.display_summary.measurements)

    @property
    def overviews(self) -> list[ReportTable]:
        """The tables of all results, or a summary table if there are more than about a dozen."""
        summary = self.display_summary
        tables = [workload.overview for workload in self.workloads if workload.rows]
        if len(tables) > 1 and not summary.comparisons:
            return [overview.uncompared_table(summary)]
        if len(tables) > 1:
            if sum(len(table.rows) + 2 for table in tables) <= overview.MAX_OVERVIEW_ROWS + 2:
                return tables
            tables = [overview.workload_summary_table(summary)]
        if tables and len(tables[0].rows) > overview.MAX_OVERVIEW_ROWS:
            summed = axis_effects.summary_by_axis(summary)
            if 0 < len(summed.rows) < len(tables[0].rows):
                return [summed]
            # The rows may not fit on a screen, so the most urgent rows come first.
            order = [summary.baseline, *(comparison.candidate for comparison in self.comparisons)]
            rows = sorted(tables[0].rows, key=lambda row: [*order, row[0]].index(row[0]))
            return [replace(tables[0], rows=rows)]
        return tables

    @property
    def notes(self) -> list[str]:
        summary = self.display_summary
        names_by_note: dict[str, list[str]] = {}
        for environment in summary.environments:
            for note in environment.notes:
                names_by_note.setdefault(note, []).append(environment.name)
        environment_notes = (
            f"{failures.environment_list(summary, names)}: {note}"
            for note, names in names_by_note.items()
        )
        notes = [
            *environment_notes,
            *_merge_repeated_notes(summary.notes, list(self.names.workloads)),
        ]
        return list(map(words.without_backticks, notes))

    @property
    def inputs(self) -> list[str]:
        """A line for each workload, with the shapes and the source of its inputs."""
        shapes: dict[str, dict[str, None]] = {}
        for measurement in self.display_summary.measurements:
            shapes.setdefault(measurement.workload, {}).update(
                (first.inputs, None) for first in measurement.first_pass
            )
        sources = dict.fromkeys(
            environment.settings.get("inputs") for environment in self.display_summary.environments
        )
        origin = (
            f", from {shorten_end(' or '.join(filter(None, sources)), 80)}" if any(sources) else "."
        )
        return [
            f"Inputs of {name}: {'; '.join(list(listed)[:_MAX_SHAPES])}"
            + (f" and {len(listed) - _MAX_SHAPES} more" if len(listed) > _MAX_SHAPES else "")
            + origin
            for name, listed in shapes.items()
            if listed
        ]
