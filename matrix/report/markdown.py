"""The report as Markdown for a bug ticket."""

import re
from collections.abc import Iterator

from tabulate import tabulate

from matrix.compare.summary import Comparison
from matrix.report import words
from matrix.report.tables import Table
from matrix.report.text import printable
from matrix.report.view import Report, difference_table, layer_table

_LAYERS, _DIFFERENCES = 10, 30


def escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&#@~$!]", lambda found: f"&#{ord(found[0])};", printable(text))


def _table(table: Table) -> str:
    rows = [[escape(cell) for cell in row] for row in table.rows]
    return tabulate(
        rows, [escape(header) for header in table.headers], "github", disable_numparse=True
    )


def _comparison(comparison: Comparison) -> Iterator[str]:
    yield f"### {escape(comparison.candidate)}"
    yield from (escape(words.side_gap(gap)) for gap in comparison.other_gaps)
    yield from map(escape, (*words.cautions(comparison), *comparison.layer_notes))
    for table in (layer_table(comparison, _LAYERS), difference_table(comparison, _DIFFERENCES)):
        if table.rows:
            yield _table(table)


def render_markdown(report: Report) -> str:
    parts = [escape(line) for line in (*report.findings, *report.problems)]
    for workload in report.workloads:
        parts.append(f"## {escape(workload.title)}")
        parts += map(_table, (workload.overview, workload.figures, *workload.extras))
        for comparison in workload.comparisons:
            parts += _comparison(comparison)
    return "\n\n".join([*parts, *map(escape, report.notes)]) + "\n"
