"""The reports that every run folder holds."""

from pathlib import Path

from matrix.compare.summary import Summary
from matrix.report.background import background_of
from matrix.report.evidence import evidence_of
from matrix.report.markdown import render_markdown
from matrix.report.page import render_html
from matrix.report.view import build_report
from matrix.results.run import Run


def write_reports(run: Run, summary: Summary) -> Path:
    """Gives the one to point the user at."""
    run.write("summary.json", summary.model_dump_json(indent=1))
    report, background = build_report(summary, evidence_of(run)), background_of(run, summary)
    run.write("report.md", render_markdown(report, background))
    return run.write("report.html", render_html(report, background))
