"""The reports that every run folder holds."""

from pathlib import Path

from matrix.compare.summary import Summary
from matrix.report.evidence import evidence_of
from matrix.report.markdown import render_markdown
from matrix.report.page import render_html
from matrix.report.run_details import details_of
from matrix.report.view import build_report
from matrix.results.run import Run


def write_reports(run: Run, summary: Summary) -> Path:
    """Gives the one to point the user at."""
    run.write("summary.json", summary.model_dump_json(indent=1))
    report, details = build_report(summary, evidence_of(run)), details_of(run, summary)
    run.write("report.md", render_markdown(report, details))
    return run.write("report.html", render_html(report, details))
