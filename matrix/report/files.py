"""Writes the summary and the reports that every run folder contains."""

from collections.abc import Sequence
from pathlib import Path

from matrix.compare.summary import Summary
from matrix.investigate.findings.base import InvestigationResult
from matrix.report.formats import masked_report
from matrix.report.html_page import render_html
from matrix.report.markdown import render_markdown
from matrix.report.masking import ValueMasker, masker_for
from matrix.report.sections import ReportLine
from matrix.report.speedscope import SPEEDSCOPE_FILE, render_speedscope
from matrix.report.terminal import render_text
from matrix.report.view import Report
from matrix.results.run_folder import RunFolder
from matrix.summarize.run_summary import summarize


def write_reports(run: RunFolder, summary: Summary, mask: ValueMasker | None = None) -> Path:
    """Writes the summary and the reports, and returns the path of the HTML report."""
    mask = mask or masker_for(run, summary)
    report, details = masked_report(summary, run, mask)
    if stacks := render_speedscope(run, summary, mask):
        run.write(SPEEDSCOPE_FILE, stacks)
    run.write(summary.file_name, report.summary.model_dump_json(indent=1))
    run.write("report.md", render_markdown(report, details))
    return run.write("report.html", render_html(report, details))


def report_run(
    run: RunFolder,
    investigation: InvestigationResult | None = None,
    *,
    spec: str | None = None,
    everything: bool = False,
    is_brief: bool = False,
    advice: Sequence[ReportLine] = (),
) -> tuple[Summary, str]:
    """Writes the reports of a run, and returns its summary and the text for the terminal.

    `advice` holds next steps for the terminal. The other keyword arguments are for `render_text`.
    """
    summary = summarize(run)
    page = write_reports(run, summary)
    text = render_text(Report(summary, investigation, advice), spec, everything, is_brief)
    return summary, f"{text}\nReport: {page}"
