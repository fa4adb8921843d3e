"""Writes the first screen of the report of `matrix diff`."""

from matrix.compare.summary import DiffSummary
from matrix.report import difference_text, gap_breakdown, verdicts
from matrix.report.findings import comparison
from matrix.report.findings.base import ReportContext
from matrix.report.sections import FirstScreen, SectionLabel, optional_section


def sections(summary: DiffSummary, context: ReportContext) -> FirstScreen:
    if not summary.is_pasted:
        return comparison.sections(summary, context)
    # Pasted text gives no verdict, so the breakdown and the differences are the result.
    [pasted] = summary.comparisons
    report_sections = [
        *optional_section(SectionLabel.WHERE, gap_breakdown.breakdown_lines(pasted)),
        *difference_text.difference_sections(pasted),
    ]
    return FirstScreen([verdicts.verdict_sentence(pasted, 0, name_workload=False)], report_sections)
