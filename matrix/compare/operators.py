"""Layers summed by their operator."""

from matrix.compare.summary import LayerGap
from matrix.results.samples import Record


class OperatorGap(Record):
    op: str
    layers: int
    baseline_ms: float
    candidate_ms: float
    share: float | None


def by_operator(layers: list[LayerGap]) -> list[OperatorGap]:
    """Only layers with a time on both sides: an unknown one would count as zero."""
    groups: dict[str, list[LayerGap]] = {}
    for layer in layers:
        if layer.baseline_ms is not None and layer.candidate_ms is not None:
            groups.setdefault(layer.op, []).append(layer)
    operators = [
        OperatorGap(
            op=op,
            layers=len(group),
            baseline_ms=sum(layer.baseline_ms or 0 for layer in group),
            candidate_ms=sum(layer.candidate_ms or 0 for layer in group),
            share=None if group[0].share is None else sum(layer.share or 0 for layer in group),
        )
        for op, group in groups.items()
    ]
    return sorted(operators, key=lambda o: (-(o.share or 0), -abs(o.candidate_ms - o.baseline_ms)))
