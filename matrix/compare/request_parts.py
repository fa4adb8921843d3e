"""Splits a server's latency into waiting in a queue, loading models, inference and the rest.

Hooks time the loads and the inferences. The rest is what a request takes outside the models when it
is the only request. The queue time is what a request takes beyond that under load.
"""

import statistics
from collections.abc import Sequence

from matrix.compare import intervals
from matrix.compare.summary import CallSite, PartGap, RequestPartKind
from matrix.compare.verdict import ALPHA
from matrix.results.request_parts import ObservedBlock, RequestPartsRecord

# The kind of a part, and its model if it has one.
RequestPart = tuple[RequestPartKind, str | None]
# If the observed launch's latency is further than this factor from the timed latency, that launch
# did something else than the timed launches.
_MAX_LATENCY_FACTOR = 2


def _latency_ms(block: ObservedBlock) -> float:
    return max(block.latency_ms - block.hooks_ms, block.latency_ms / _MAX_LATENCY_FACTOR)


def _model_parts(block: ObservedBlock) -> dict[RequestPart, float]:
    parts: dict[RequestPart, float] = {("inference", m): use.ms for m, use in block.calls.items()}
    return parts | {("loading", model): use.ms for model, use in block.loads.items()}


def _fractions(loaded: ObservedBlock, alone: ObservedBlock) -> dict[RequestPart, float]:
    """Returns each part's fraction of the latency under load. The fractions add up to 1."""
    latency_ms, parts = _latency_ms(loaded), _model_parts(loaded)
    # One request may run several models at once, or may run a model after its response. Only the
    # time that a request really waits for its models counts.
    waited_ms, alone_ms = (
        min(alone.covered_ms, _latency_ms(alone)),
        sum(_model_parts(alone).values()),
    )
    summed_ms = sum(parts.values())
    models_ms = min(latency_ms, summed_ms * (waited_ms / alone_ms if alone_ms else 1))
    parts = {part: ms * models_ms / summed_ms for part, ms in parts.items() if ms}
    outside_ms = latency_ms - models_ms
    other_ms = min(outside_ms, _latency_ms(alone) - waited_ms) if loaded.clients > 1 else outside_ms
    parts |= {("queue", None): outside_ms - other_ms, ("other", None): other_ms}
    return {part: ms / latency_ms for part, ms in parts.items()}


def resembles_timed_launches(record: RequestPartsRecord, timed_ms: float) -> bool:
    factor = statistics.median(map(_latency_ms, record.loaded)) / timed_ms
    return 1 / _MAX_LATENCY_FACTOR <= factor <= _MAX_LATENCY_FACTOR


def _load_site(records: Sequence[RequestPartsRecord], model: str | None) -> CallSite | None:
    sites = (record.load_sites[model] for record in records if model in record.load_sites)
    return next((CallSite(file=file, line=line, name=name) for file, line, name in sites), None)


def request_part_gaps(
    baseline: RequestPartsRecord, candidate: RequestPartsRecord, latencies_ms: tuple[float, float]
) -> list[PartGap]:
    """Returns the gap in each part, with the largest share first.

    Each side's parts are scaled so that they add up to that side's timed latency.
    """
    old, new = (
        [_fractions(*blocks) for blocks in zip(record.loaded, record.alone, strict=False)]
        for record in (baseline, candidate)
    )
    gap_ms, gaps = latencies_ms[1] - latencies_ms[0], []
    for kind, model in dict.fromkeys(part for fractions in (*old, *new) for part in fractions):
        before, after = (
            [fractions.get((kind, model), 0) * ms for fractions in rounds]
            for rounds, ms in zip((old, new), latencies_ms, strict=True)
        )
        gap = PartGap(
            kind=kind,
            model=model,
            baseline_ms=statistics.fmean(before),
            candidate_ms=statistics.fmean(after),
            loaded_at=_load_site((candidate, baseline), model) if kind == "loading" else None,
        )
        gap.share = (gap.candidate_ms - gap.baseline_ms) / gap_ms
        if min(len(before), len(after)) > 1:
            change = intervals.welch_interval(before, after, ALPHA)
            gap.low_ms = change.centre - change.half_width
            gap.high_ms = change.centre + change.half_width
        gaps += [gap] if gap.baseline_ms or gap.candidate_ms else []
    # A single part would say nothing about where the gap is.
    return sorted(gaps, key=lambda gap: -(gap.share or 0)) if len(gaps) > 1 else []


def is_mostly_inference(gaps: list[PartGap]) -> bool:
    """Returns whether the models' inferences hold at least three quarters of the gap."""
    return sum(gap.share or 0 for gap in gaps if gap.kind == "inference") >= 0.75
