"""The report as text for a terminal."""

import math
from collections.abc import Iterator
from pathlib import Path

from matrix.compare.summary import Comparison, LayerGap, SampleComparison, SideGap
from matrix.protocol import COPY
from matrix.report import words
from matrix.report.evidence import evidence_text
from matrix.report.text import columns, labelled, printable, shortened
from matrix.report.view import (
    Report,
    difference_table,
    explain_command,
    layer_table,
    operator_table,
)
from matrix.report.words import number, percent

_LAYERS, _DIFFERENCES, _DETAILED = 4, 5, 6
_PASTED_ROWS = 25
_LEAST_SHARE = 0.05
_ALIKE = 0.2
_LONGEST_VALUE = 48


def _aligned(rows: list[list[str]]) -> list[str]:
    return columns([], rows).splitlines() if rows else []


def _devices(layer: LayerGap) -> str:
    sides = dict.fromkeys(filter(None, (layer.baseline_provider, layer.candidate_provider)))
    return f" on {' → '.join(sides)}" if sides.keys() - {COPY} else ""


def _where_in_frame(comparison: Comparison) -> list[str]:
    rows = [
        [
            words.part_label(part),
            f"{number(part.baseline_ms)} → {number(part.candidate_ms)} ms",
            f"{percent(part.share)} of the gap{words.layers_within(part, comparison.layers)}",
        ]
        for part in comparison.parts[:_LAYERS]
        if (part.share or 0) >= _LEAST_SHARE
    ]
    return _aligned(rows)


def where_lines(comparison: Comparison) -> list[str]:
    if comparison.parts:
        return _where_in_frame(comparison)
    sides = ((layer.baseline_provider, layer.candidate_provider) for layer in comparison.layers)
    on_several = len({provider for pair in sides for provider in pair} - {None}) > 1
    rows = [
        [
            words.layer_label(layer) + (_devices(layer) if on_several else ""),
            f"{number(layer.baseline_ms)} → {number(layer.candidate_ms)} ms",
            f"{percent(layer.share)} of the gap"
            + ("" if words.is_clear(layer) else ", within its noise"),
        ]
        for layer in comparison.layers[:_LAYERS]
        if (layer.share or 0) >= _LEAST_SHARE
    ]
    lines = _aligned(rows)
    if (comparison.unexplained_share or 0) >= 2 * _LEAST_SHARE:
        lines.append(f"{percent(comparison.unexplained_share)} of the gap is in no layer")
    elif comparison.unexplained_share is not None and not rows:
        lines.append("spread over many layers")
    return lines + (comparison.layer_notes if lines else [])


def _also(comparison: Comparison) -> list[str]:
    def repeats_the_verdict(gap: SideGap) -> bool:
        follows = gap.metric in ("cpu", "first") and gap.verdict == comparison.verdict
        return follows and abs(math.log(gap.ratio / (comparison.ratio or 1))) < _ALIKE

    return [words.side_gap(gap) for gap in comparison.other_gaps if not repeats_the_verdict(gap)]


def _short(value: str | None) -> str:
    return shortened("-" if value is None else value or '""', _LONGEST_VALUE)


def _differs(comparison: Comparison) -> list[str]:
    # A setting and the package that it chose are one difference.
    distinct = {
        (d.key.removeprefix("packages."), d.baseline, d.candidate): d
        for d in reversed(comparison.differences)
    }
    ordered = [d for d in comparison.differences if d in distinct.values()]
    shown = [d for d in ordered if d.likely][:_DIFFERENCES] or ordered[:_DIFFERENCES]
    shown = ordered if len(ordered) == len(shown) + 1 else shown
    lines = _aligned([[d.key, f"{_short(d.baseline)} → {_short(d.candidate)}"] for d in shown])
    more = len(ordered) - len(shown)
    return lines + ([f"and {more} more in the report"] if more else [])


def _details(comparison: Comparison, spec: str | None) -> list[str]:
    hints = words.hints(comparison)
    if hints and spec:
        hints.append(f"To test that: {explain_command(comparison, spec)}")
    return [
        *labelled("Where", where_lines(comparison)),
        *labelled("How", words.how(comparison)),
        *labelled("Also", _also(comparison)),
        *labelled("Differs", _differs(comparison)),
        *labelled("Hint", hints),
        *labelled("Caution", words.cautions(comparison)),
    ]


def _sample_details(comparison: SampleComparison) -> Iterator[str]:
    """With no verdict to sum them up, the tables are the result."""
    for table, count in (
        (operator_table(comparison, _PASTED_ROWS), 0),
        (layer_table(comparison, _PASTED_ROWS), len(comparison.layers)),
        (difference_table(comparison), 0),
    ):
        rows = [[shortened(cell, 2 * _LONGEST_VALUE) for cell in row] for row in table.rows]
        more = f"\nand {count - len(rows)} more in the report" if count > len(rows) else ""
        yield columns(table.headers, rows) + more if rows else ""
    yield "\n".join(labelled("Caution", words.layer_remarks(comparison)))


def _is_notable(comparison: Comparison) -> bool:
    found = comparison.verdict in ("slower", "faster") or comparison.outputs == "differ"
    return found or bool(comparison.other_gaps) or comparison.twins_differ or bool(comparison.heap)


def _paragraphs(report: Report, spec: str | None) -> Iterator[str]:
    for workload in report.workloads:
        yield printable(workload.title)
        for table in (workload.overview, workload.figures, *workload.extras):
            yield columns(table.headers, table.rows) if table.rows else ""
        several = len(workload.comparisons) > 1
        notable = [c for c in workload.comparisons if _is_notable(c) or not several]
        for comparison in notable[:_DETAILED]:
            if isinstance(comparison, SampleComparison):
                yield from _sample_details(comparison)
                continue
            yield "\n".join(
                ([printable(comparison.candidate)] if several else []) + _details(comparison, spec)
            )
    yield "\n".join(labelled("Note", report.notes))
    logs = [item.log for item in report.summary.environments if item.status != "ok"]
    for problem, log in zip(report.problems, logs, strict=True):
        yield printable(problem) + (f"\nLog: {Path(report.summary.folder, log)}" if log else "")
    yield "\n".join(labelled("Warning", report.warnings))
    yield "\n".join(map(printable, report.findings))
    yield evidence_text(report.evidence) if report.evidence else ""


def render_text(report: Report, spec: str | None = None) -> str:
    """With `spec`, a hint comes with the command that tests it."""
    return "\n\n".join(filter(None, _paragraphs(report, spec)))
