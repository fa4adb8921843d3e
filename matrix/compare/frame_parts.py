"""Splits a program's frame time into the time in each model and the time between models."""

import statistics
from collections import Counter

from matrix.compare import intervals
from matrix.compare.summary import ModelFigures, PartGap
from matrix.compare.verdict import ALPHA
from matrix.metrics import inference_count, latency
from matrix.results.samples import RecordedLaunch, TimedBlock

# Milliseconds by model name. The key None holds the time between models.
FramePartTimes = dict[str | None, float]


def _parts_ms(blocks: list[TimedBlock]) -> FramePartTimes:
    """Returns the mean time of each part per frame."""
    totals: dict[str | None, float] = {}
    for block in blocks:
        model_ms = {name: ns / 1e6 for name, ns in (block.models_ns or {}).items()}
        between = max(0, latency(block) * inference_count(block) - sum(model_ms.values()))
        for name, ms in (*model_ms.items(), (None, between)):
            totals[name] = totals.get(name, 0) + ms
    frames = sum(map(inference_count, blocks))
    return {name: ms / frames for name, ms in totals.items()}


def model_figures(blocks: list[TimedBlock]) -> tuple[list[ModelFigures] | None, float | None]:
    """Returns each model's figures and the time between models. Only a program has these."""
    if blocks[0].models_ns is None:
        return None, None
    parts, frames = _parts_ms(blocks), sum(map(inference_count, blocks))
    calls = sum((Counter(block.model_calls or {}) for block in blocks), Counter[str]())
    models = [
        ModelFigures(name=name, ms=parts[name], calls=count / frames)
        for name, count in calls.items()
    ]
    return models, parts[None]


def frame_function(launches: list[RecordedLaunch]) -> str | None:
    """Returns the function whose calls were the frames, if a function marked them."""
    run = launches[0].start.free
    return run.frame_lead.name if run and run.frame_lead.kind == "function" else None


def part_gaps(
    baseline: list[RecordedLaunch], candidate: list[RecordedLaunch], has_gap: bool
) -> list[PartGap]:
    """Returns the gap in each part of the frame, with the largest share first.

    The shares are set only if `has_gap`, which means that the whole frame is `slower` or `faster`.
    """
    if any(side[0].blocks[0].models_ns is None for side in (baseline, candidate)):
        return []
    old, new = ([_parts_ms(launch.blocks) for launch in side] for side in (baseline, candidate))
    is_paired = [launch.turn for launch in baseline] == [launch.turn for launch in candidate]
    names = dict.fromkeys(name for parts in (*old, *new) for name in parts)
    gaps = []
    for name in names:
        before, after = ([parts.get(name, 0) for parts in side] for side in (old, new))
        gap = PartGap(
            model=name, baseline_ms=statistics.fmean(before), candidate_ms=statistics.fmean(after)
        )
        if is_paired and len(old) > 1:
            change = intervals.paired_interval(
                [b - a for a, b in zip(before, after, strict=True)], ALPHA
            )
            gap.low_ms, gap.high_ms = (
                change.centre - change.half_width,
                change.centre + change.half_width,
            )
        gaps += [gap] if gap.baseline_ms or gap.candidate_ms else []
    total_gap_ms = sum(gap.candidate_ms - gap.baseline_ms for gap in gaps)
    for gap in gaps if has_gap and total_gap_ms else ():
        gap.share = (gap.candidate_ms - gap.baseline_ms) / total_gap_ms
    return sorted(gaps, key=lambda gap: -(gap.share or 0))
