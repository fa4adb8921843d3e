"""The first screen of `matrix diff`."""

from matrix.compare.summary import DiffSummary
from matrix.report import difference_text, gap_breakdown, verdicts
from matrix.report.findings import comparison
from matrix.report.findings.base import ReportContext
from matrix.report.sections import FirstScreen, SectionLabel, optional_section


def sections(summary: DiffSummary, context: ReportContext) -> FirstScreen:
    if not summary.is_pasted:
        return comparison.sections(summary, context)
    # Pasted text gives no verdict, so the breakdown and the differences are the result.
    [found] = summary.comparisons
    points = [
        *optional_section(SectionLabel.WHERE, gap_breakdown.breakdown_lines(found)),
        *difference_text.difference_sections(found),
    ]
    return FirstScreen([verdicts.verdict_sentence(found, 0, name_workload=False)], points)
