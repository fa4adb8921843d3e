"""Every format that a report comes in, by name."""

from collections.abc import Callable

from matrix.report.junit import render_junit
from matrix.report.markdown import render_markdown
from matrix.report.page import render_html
from matrix.report.run_details import RunDetails
from matrix.report.spreadsheet import render_csv, render_layers_csv
from matrix.report.terminal import render_text
from matrix.report.view import Report

FORMATS: dict[str, Callable[[Report, RunDetails], str]] = {
    "text": lambda report, _: render_text(report) + "\n",
    "html": render_html,
    "md": render_markdown,
    "github": render_markdown,
    "csv": lambda report, _: render_csv(report.summary),
    "layers-csv": lambda report, _: render_layers_csv(report.summary),
    "junit": lambda report, _: render_junit(report),
    "json": lambda report, _: report.summary.model_dump_json() + "\n",
}
