"""Provides the phrases that the reports of several investigations use."""

from matrix.investigate.findings.base import MeasuredRatio
from matrix.metrics import METRICS
from matrix.report import words


def ratio_words(gap: MeasuredRatio | None) -> str:
    return words.format_ratio(gap.ratio, gap.low, gap.high) if gap and gap.ratio else "-"


def gap_words(gap: MeasuredRatio, metric: str) -> str:
    return f"{ratio_words(gap)} the {METRICS[metric].title}"


def divergence(first_node: str | None, reason_for_none: str | None) -> list[str]:
    """Returns the sentence that names the first node whose values differ, or says why not."""
    if first_node:
        return [f"The first node whose values differ is {first_node}."]
    return [f"No node was identified: {reason_for_none}."] if reason_for_none else []
