"""The reports that every run folder holds."""

from pathlib import Path

from matrix.compare.summary import Summary
from matrix.investigate.findings import Explanation, Finding
from matrix.report.formats import to_share
from matrix.report.markdown import render_markdown
from matrix.report.mask import Mask, mask_of
from matrix.report.page import render_html
from matrix.report.terminal import render_text
from matrix.report.view import build_report
from matrix.results.run import SPEC, Run
from matrix.summarize.run_summary import summarize


def write_reports(run: Run, summary: Summary, mask: Mask | None = None) -> Path:
    """Writes the summary and the reports, and gives the path of the HTML one."""
    report, details = to_share(summary, run, mask or mask_of(run, summary))
    run.write("summary.json", report.summary.model_dump_json(indent=1))
    run.write("report.md", render_markdown(report, details))
    return run.write("report.html", render_html(report, details))


def conclude(run: Run, spec: str | None, everything: bool = False) -> tuple[Summary, str]:
    """Writes a run's reports. Gives its summary, and the text for the terminal."""
    summary = summarize(run)
    page = write_reports(run, summary)
    return summary, f"{render_text(build_report(summary), spec, everything)}\nReport: {page}"


def conclude_investigation(found: Finding) -> str:
    """Writes an investigation's reports, and gives the text for the terminal."""
    run = Run.open(Path(found.folder))
    page = write_reports(run, summary := summarize(run))
    return f"{render_text(build_report(summary, found))}\nReport: {page}"


def conclude_why(found: Explanation) -> tuple[Summary, str]:
    """Writes the reports of `why`. Gives the summary of its gap, and the text for the terminal."""
    run = Run.open(Path(found.folder))
    page = write_reports(run, summary := summarize(run))
    text = render_text(build_report(summary, found), is_brief=True)
    return summary, f"{text}\nReport: {page}    Spec: {run.folder / SPEC}"
