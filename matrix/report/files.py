"""The reports that every run folder holds."""

from pathlib import Path

from matrix.compare.summarize import summarize
from matrix.compare.summary import Summary
from matrix.investigate.findings import Explanation, Finding
from matrix.report.answer import answer_text
from matrix.report.evidence import describe, evidence_of, evidence_text
from matrix.report.markdown import render_markdown
from matrix.report.page import render_html
from matrix.report.run_details import details_of
from matrix.report.terminal import render_text
from matrix.report.view import build_report
from matrix.report.words import counted
from matrix.results.run import SPEC, Run


def write_reports(run: Run, summary: Summary) -> Path:
    """Writes the summary and the reports, and gives the path of the HTML one."""
    run.write("summary.json", summary.model_dump_json(indent=1))
    report, details = build_report(summary, evidence_of(run)), details_of(run, summary)
    run.write("report.md", render_markdown(report, details))
    return run.write("report.html", render_html(report, details))


def conclude(run: Run, spec: str | None) -> tuple[Summary, str]:
    """Writes a run's reports. Gives its summary, and the text for the terminal."""
    summary = summarize(run)
    page = write_reports(run, summary)
    return summary, f"{render_text(build_report(summary), spec)}\nReport: {page}"


def conclude_investigation(found: Finding) -> str:
    """Writes an investigation's reports, and gives the text for the terminal."""
    run = Run.open(Path(found.folder))
    page = write_reports(run, summarize(run))
    heading = (
        f"{found.workload} · {counted(found.measurements, 'measurement')} in {found.seconds:.0f} s"
    )
    return f"{heading}\n\n{evidence_text(describe(found))}\nReport: {page}"


def conclude_why(found: Explanation) -> tuple[Summary, str]:
    """Writes the reports of `why`. Gives the summary of its gap, and the text for the terminal."""
    run = Run.open(Path(found.folder))
    page = write_reports(run, summary := summarize(run))
    return summary, f"{answer_text(found, summary)}\n\nReport: {page}    Spec: {run.folder / SPEC}"
