"""Renders a report as one HTML file that needs no network."""

import base64
import functools
import hashlib
from dataclasses import dataclass
from importlib import resources

from markupsafe import Markup
from pydantic_core import to_json

from matrix.metrics import METRICS
from matrix.report import charts, difference_text, gap_breakdown, heat_maps, words
from matrix.report.findings.comparison import comparison_sections, explains_timing
from matrix.report.fit import ReportPart, byte_size, shorten_end, show_what_fits
from matrix.report.function_gaps import function_table
from matrix.report.method import method_sentences
from matrix.report.run_details import RunDetails
from matrix.report.sections import ReportTable, SectionLabel
from matrix.report.speedscope import SPEEDSCOPE_FILE
from matrix.report.system_info import system_table
from matrix.report.text import longest_word, numeric_columns, printable
from matrix.report.view import Report
from matrix.results.run_folder import SPEC_FILE
from matrix.secrets import mask_home_folder
from matrix.templating import render

MAX_BYTES = 1_000_000
_SCRIPTS = ("layers.js", "flame.js", "copy.js")
_MIN_LAYERS = 15


@dataclass(frozen=True)
class _PageLimits:
    """The most entries of each kind that a page shows. The most urgent entries are kept."""

    comparisons: int
    workloads: int
    # This limit applies to the first comparison, and again to all other comparisons together.
    layers: int
    # The limit for any other table.
    rows: int
    flame_graphs: int


_LIMITS_LARGEST_FIRST = (
    _PageLimits(comparisons=60, workloads=30, layers=5000, rows=300, flame_graphs=8),
    _PageLimits(comparisons=24, workloads=10, layers=2500, rows=100, flame_graphs=4),
    _PageLimits(comparisons=12, workloads=3, layers=1000, rows=50, flame_graphs=2),
    _PageLimits(comparisons=2, workloads=1, layers=100, rows=25, flame_graphs=1),
)


def _asset(name: str) -> str:
    return resources.files("matrix.templates").joinpath("report", name).read_text("utf-8")


def _script_json(data: object) -> Markup:
    """Returns JSON in which no text can end the script element that holds it."""
    return Markup(to_json(data).decode().replace("<", "\\u003c"))


def _layer_data(report: Report, limits: _PageLimits) -> Markup:
    """Returns the layer tables as JSON for the page's script.

    Each cell is an index into one list of texts, because environments share their layer names.
    """
    texts: dict[str, int] = {}

    def packed(table: ReportTable, total: int) -> dict[str, object]:
        rows = [[texts.setdefault(cell, len(texts)) for cell in row] for row in table.rows]
        numeric = numeric_columns(table.rows)
        return {"headers": table.headers, "numeric": numeric, "rows": rows, "total": total}

    shown, tables = report.comparisons[: limits.comparisons], []
    for position, comparison in enumerate(shown):
        limit = max(_MIN_LAYERS, limits.layers // (len(shown) if position else 1))
        operators = gap_breakdown.operator_table(comparison)
        tables.append(
            {
                "layer": packed(
                    gap_breakdown.layer_table(comparison, limit), len(comparison.layers)
                ),
                "operator": packed(operators, len(operators.rows)),
            }
        )
    data = {"texts": list(map(printable, texts)), "tables": tables}
    return _script_json(data)


def _flame_data(report: Report, details: RunDetails, limits: _PageLimits) -> dict[int, object]:
    """Returns the boxes of each flame graph, by the position of its comparison on the page."""
    graphs = [
        (position, boxes)
        for position, comparison in enumerate(report.comparisons[: limits.comparisons])
        if (boxes := details.flame_graphs.get((comparison.workload, comparison.candidate)))
    ]
    return {
        position: [
            box._replace(name=printable(box.name), file=printable(box.file)) for box in boxes
        ]
        for position, boxes in graphs[: limits.flame_graphs]
    }


def _render_page(report: Report, details: RunDetails, limits: _PageLimits) -> str:
    script = "\n".join(map(_asset, _SCRIPTS))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    systems = report.display_summary.environments[: limits.comparisons + 1]
    flames = _flame_data(report, details, limits)
    page = render(
        "report/page.html.j2",
        SectionLabel=SectionLabel,
        words=words,
        gap_breakdown=gap_breakdown,
        difference_text=difference_text,
        charts=charts,
        heat_maps=heat_maps,
        comparison_sections=comparison_sections,
        explains_timing=explains_timing,
        longest_word=longest_word,
        numeric_columns=numeric_columns,
        shorten_end=shorten_end,
        report=report,
        first_screen=report.first_screen(SPEC_FILE if details.spec else None),
        metric=METRICS[report.summary.metric],
        details=details,
        limits=limits,
        method=method_sentences(report.summary, details),
        systems=[system_table([environment], details.facts) for environment in systems],
        style=Markup(_asset("page.css")),
        data=_layer_data(report, limits),
        flames=flames,
        flame_data=_script_json(flames),
        function_table=function_table,
        speedscope_file=SPEEDSCOPE_FILE,
        script=Markup(script),
        script_hash=Markup(f"'sha256-{digest}'"),
    )
    return mask_home_folder(page)


def render_html(report: Report, details: RunDetails) -> str:
    """Returns the most detailed page that fits into `MAX_BYTES`."""

    @functools.cache
    def draw(level: int) -> list[str]:
        return [
            _render_page(
                report, details.with_short_names(report.names), _LIMITS_LARGEST_FIRST[-level]
            )
        ]

    # The page with the least detail is used even if it is too large.
    page = ReportPart(len(_LIMITS_LARGEST_FIRST), draw, shown=1)
    show_what_fits([page], lambda _: byte_size(page.lines) <= MAX_BYTES)
    return page.lines[0]
