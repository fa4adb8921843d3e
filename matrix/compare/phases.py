"""A program's run in parts: its start-up and steady rate, and when in the run a gap arises."""

import math
import statistics
from typing import Any

import numpy as np

from matrix.compare.program_verdict import LaunchPairs, are_frames_alike, phase_value
from matrix.compare.summary import GapPattern, PhaseGap
from matrix.compare.verdict import INTERIM_ANALYSES, Judgement, Thresholds, Verdict
from matrix.metrics import Metric

_LEAST_FRAMES = 12
# A part of the run is named if it holds this much of the gap.
_MOST = 0.8
# Stalls are at most this share of the frames, and each is this many times the mean gap.
_STALL_SHARE, _STALL_SIZE = 0.25, 3
# A late or an early gap leaves at least this share of the frames alone.
_SPARED = 0.3
_SPARED_SHARE_OF_GAP = 0.15


def phase_gaps(
    judged: Judgement, metric: Metric, standard: Thresholds, pairs: LaunchPairs
) -> list[PhaseGap]:
    """Both figures are geometric means, so that they divide to exactly the ratio."""
    gaps = []
    for name, interval in judged.phases.items() if metric.is_warm_time else ():
        if name == "steady" and not are_frames_alike(pairs):
            continue
        figure = phase_value(name, metric)
        old, new = (
            statistics.geometric_mean([figure(launch) or 0 for launch in side])
            for side in zip(*pairs, strict=True)
        )
        is_same = (
            interval.largest_log_gap <= standard.log_tolerance and len(pairs) >= INTERIM_ANALYSES[0]
        )
        verdict: Verdict = standard.significant_verdict(interval) or (
            "same" if is_same else "inconclusive"
        )
        is_bounded = math.isfinite(interval.half_width)
        gaps.append(
            PhaseGap(
                phase=name,
                verdict=judged.verdict if name == judged.phase else verdict,
                baseline_ms=old,
                candidate_ms=new,
                ratio=interval.ratio,
                low=interval.low if is_bounded else None,
                high=interval.high if is_bounded else None,
            )
        )
    return gaps


def _stalls(extra: Any) -> GapPattern | None:
    stalled = np.flatnonzero(extra > max(_STALL_SIZE * extra.mean(), extra.max() / 4))
    share = float(extra[stalled].sum() / extra.sum())
    spacings = np.diff(stalled)
    is_apart = len(stalled) == 1 or (len(stalled) > 1 and np.median(spacings) > 1)
    if not (is_apart and len(stalled) <= _STALL_SHARE * len(extra) and share >= _MOST):
        return None
    usual = int(np.median(spacings)) if len(spacings) > 1 else 0
    is_regular = usual and np.mean(np.abs(spacings - usual) <= usual / 10) >= _MOST
    return GapPattern(
        kind="stalls",
        frame=int(stalled[0]) + 2,
        every=usual if is_regular else None,
        stall_ms=float(extra[stalled].mean()),
        stalls=len(stalled),
    )


def _one_stretch(extra: Any) -> GapPattern | None:
    """A gap that starts late or stops early bends its running total away from a straight line."""
    count, total = len(extra), np.cumsum(extra) / extra.sum()
    bend = total - np.arange(1, count + 1) / count
    turn = int(np.abs(bend).argmax())
    before = (turn + 1) / count
    if before >= _SPARED and total[turn] <= _SPARED_SHARE_OF_GAP * before:
        return GapPattern(kind="late", frame=turn + 3)
    if 1 - before >= _SPARED and 1 - total[turn] <= _SPARED_SHARE_OF_GAP * (1 - before):
        return GapPattern(kind="early", frame=turn + 2)
    quarters = [part.mean() for part in np.array_split(extra, 4)]
    is_growing = quarters == sorted(quarters) and quarters[-1] > 3 * max(0, quarters[0])
    return GapPattern(kind="growing") if is_growing else None


def gap_pattern(judged: Judgement, pairs: LaunchPairs) -> GapPattern | None:
    """None for a gap that every frame has. Frames count from 1, and the first is start-up."""
    if judged.phase != "steady" or judged.verdict not in ("slower", "faster"):
        return None
    counts = {len(launch.frame_times_ns) for pair in pairs for launch in pair}
    if min(counts) < _LEAST_FRAMES or len(counts) > 1:
        return None
    old, new = (np.array([own.frame_times_ns for own in side]) for side in zip(*pairs, strict=True))
    each = (new - old) / 1e6 * (1 if judged.verdict == "slower" else -1)
    # In the median over launches, a stall counts only if it belongs to its frame.
    typical = np.median(each, axis=0)
    if (each.sum(axis=1) <= 0).any():
        return None
    if "whole" in judged.phases and typical[-1] >= _MOST * each.sum(axis=1).mean():
        return GapPattern(kind="end", stall_ms=float(typical[-1]))
    # Threads begin their frames in bursts, and the waits between those would pass for stalls.
    if not any(launch.start.overlaps for pair in pairs for launch in pair):
        is_fixed = typical.sum() >= _MOST * each.sum(axis=1).mean()
        # Stalls that a timer sets off fall on other frames in every launch.
        moving = [found for found in map(_stalls, each) if found]
        if found := (is_fixed and _stalls(typical)) or (len(moving) > len(each) / 2 and moving[0]):
            return found
    return _one_stretch(each.mean(axis=0))
