"""The reports that every run folder holds."""

from pathlib import Path

from matrix.compare.summary import Summary
from matrix.investigate.findings.base import InvestigationResult
from matrix.report.formats import to_share
from matrix.report.markdown import render_markdown
from matrix.report.mask import Mask, mask_of
from matrix.report.page import render_html
from matrix.report.terminal import render_text
from matrix.report.view import Report
from matrix.results.run import Run
from matrix.summarize.run_summary import summarize


def write_reports(run: Run, summary: Summary, mask: Mask | None = None) -> Path:
    """Writes the summary and the reports, and gives the path of the HTML one."""
    report, details = to_share(summary, run, mask or mask_of(run, summary))
    run.write(summary.file_name, report.summary.model_dump_json(indent=1))
    run.write("report.md", render_markdown(report, details))
    return run.write("report.html", render_html(report, details))


def report_run(
    run: Run,
    investigation: InvestigationResult | None = None,
    *,
    spec: str | None = None,
    everything: bool = False,
    is_brief: bool = False,
) -> tuple[Summary, str]:
    """Writes the reports of a run, and returns its summary and the text for the terminal.

    The keyword arguments are those of `render_text`.
    """
    summary = summarize(run)
    page = write_reports(run, summary)
    text = render_text(Report(summary, investigation), spec, everything, is_brief)
    return summary, f"{text}\nReport: {page}"
