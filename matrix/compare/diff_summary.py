"""What `matrix diff` adds to a summary."""

from pydantic import SerializeAsAny

from matrix.compare.operators import OperatorGap
from matrix.compare.summary import Comparison, Summary


class SampleComparison(Comparison):
    """Pasted text is one sample: it has differences and shares, but no interval or verdict."""

    verdict: None = None  # type: ignore[assignment]
    baseline_ms: float | None = None
    candidate_ms: float | None = None
    operators: list[OperatorGap] = []


class DiffSummary(Summary):
    comparisons: list[SerializeAsAny[Comparison]]
    warnings: list[str] = []
