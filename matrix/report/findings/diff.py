"""The first screen of `matrix diff`."""

from matrix.compare.summary import DiffSummary
from matrix.report import differs, verdicts, where
from matrix.report.findings import comparison
from matrix.report.findings.base import ReportContext
from matrix.report.pieces import Answer, Topic, point


def sections(summary: DiffSummary, context: ReportContext) -> Answer:
    if not summary.is_pasted:
        return comparison.sections(summary, context)
    # Pasted text gives no verdict, so the breakdown and the differences are the result.
    [found] = summary.comparisons
    points = [*point(Topic.WHERE, where.lines(found)), *differs.point(found)]
    return Answer([verdicts.claim(found, 0, name_workload=False)], points)
