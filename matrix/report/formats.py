"""Lists the report formats by name, and prepares the masked data that they render.

Pasted text is the output of another tool, such as a profiler, that the user gives to `matrix diff`.
"""

from collections.abc import Callable

from matrix.compare.summary import Summary
from matrix.report.csv_report import render_csv, render_layers_csv
from matrix.report.findings.kinds import stored_investigation
from matrix.report.html_page import render_html
from matrix.report.junit import render_junit
from matrix.report.markdown import render_markdown
from matrix.report.masking import ValueMasker, masker_for
from matrix.report.run_details import RunDetails, read_run_details
from matrix.report.terminal import render_text
from matrix.report.view import Report
from matrix.results.run_folder import RunFolder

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


def _whole_text(report: Report, _: RunDetails) -> str:
    return render_text(report, everything=True) + "\n"


def masked_report(
    summary: Summary, run: RunFolder | None, mask: ValueMasker
) -> tuple[Report, RunDetails]:
    """Returns the data for every format, with the private values masked."""
    investigation = stored_investigation(run) if run else None
    report = Report(
        mask.mask_record(summary), mask.mask_record(investigation) if investigation else None
    )
    commits = investigation.confirmed_commits if investigation else []
    return report, read_run_details(run, summary, mask, commits) if run else RunDetails()


def make_renderer(
    summary: Summary, run: RunFolder | None, everything: bool = False
) -> Callable[[str], str]:
    """Returns a function that renders the report in a named format.

    `run` is None for pasted text.
    """
    report, details = masked_report(summary, run, masker_for(run, summary))
    formats = FORMATS | ({"text": _whole_text} if everything else {})
    return lambda name: formats[name](report, details)
