"""Splits a program's gap by phase, and finds when in the run the gap arises.

The phases are `startup`, `steady` (the frames after the start-up) and `whole` (the entire run). A
frame is one pass of the program's loop.
"""

import math
import statistics
from typing import Any

import numpy as np

from matrix.compare.program_verdict import (
    LaunchPairs,
    are_frames_alike,
    has_only_whole_runs,
    phase_value,
)
from matrix.compare.summary import GapPattern, PhaseGap
from matrix.compare.verdict import INTERIM_ANALYSES, Judgement, Thresholds, Verdict
from matrix.metrics import Metric

_MIN_FRAMES = 12
# A part of the run is reported if it holds this share of the gap.
_DOMINANT_SHARE = 0.8
# Stalls are at most this share of the frames, and each stall is this many times the mean gap.
_STALL_SHARE, _STALL_SIZE = 0.25, 3
# A late or an early gap leaves at least this share of the frames unaffected.
_MIN_UNAFFECTED_SHARE = 0.3
# Frames count as unaffected if their mean gap is at most this share of the mean gap of all frames.
_MAX_UNAFFECTED_GAP_SHARE = 0.15


def phase_gaps(
    judgement: Judgement, metric: Metric, thresholds: Thresholds, pairs: LaunchPairs
) -> list[PhaseGap]:
    """Returns the gap in each phase. The times are geometric means, so they divide to the ratio."""
    gaps = []
    for name, interval in judgement.phases.items() if metric.is_warm_time else ():
        if name == "steady" and (has_only_whole_runs(pairs) or not are_frames_alike(pairs)):
            continue
        figure = phase_value(name, metric)
        old, new = (
            statistics.geometric_mean([figure(launch) or 0 for launch in side])
            for side in zip(*pairs, strict=True)
        )
        is_same = (
            interval.largest_log_gap <= thresholds.log_tolerance
            and len(pairs) >= INTERIM_ANALYSES[0]
        )
        verdict: Verdict = thresholds.significant_verdict(interval) or (
            "same" if is_same else "inconclusive"
        )
        is_bounded = math.isfinite(interval.half_width)
        gaps.append(
            PhaseGap(
                phase=name,
                verdict=judgement.verdict if name == judgement.phase else verdict,
                baseline_ms=old,
                candidate_ms=new,
                ratio=interval.ratio,
                low=interval.low if is_bounded else None,
                high=interval.high if is_bounded else None,
            )
        )
    return gaps


def _stall_pattern(extra_ms: Any) -> GapPattern | None:
    stalled = np.flatnonzero(extra_ms > max(_STALL_SIZE * extra_ms.mean(), extra_ms.max() / 4))
    share = float(extra_ms[stalled].sum() / extra_ms.sum())
    spacings = np.diff(stalled)
    is_apart = len(stalled) == 1 or (len(stalled) > 1 and np.median(spacings) > 1)
    if not (is_apart and len(stalled) <= _STALL_SHARE * len(extra_ms) and share >= _DOMINANT_SHARE):
        return None
    typical_spacing = int(np.median(spacings)) if len(spacings) > 1 else 0
    is_regular = (
        typical_spacing
        and np.mean(np.abs(spacings - typical_spacing) <= typical_spacing / 10) >= _DOMINANT_SHARE
    )
    return GapPattern(
        kind="stalls",
        # Index 0 is frame 2, because frame 1 belongs to the start-up.
        frame=int(stalled[0]) + 2,
        every=typical_spacing if is_regular else None,
        stall_ms=float(extra_ms[stalled].mean()),
        stalls=len(stalled),
    )


def _stretch_pattern(extra_ms: Any) -> GapPattern | None:
    """Finds a late, early or growing gap from the bend in the cumulative gap."""
    count, total = len(extra_ms), np.cumsum(extra_ms) / extra_ms.sum()
    bend = total - np.arange(1, count + 1) / count
    bend_index = int(np.abs(bend).argmax())
    share_before = (bend_index + 1) / count
    if (
        share_before >= _MIN_UNAFFECTED_SHARE
        and total[bend_index] <= _MAX_UNAFFECTED_GAP_SHARE * share_before
    ):
        # Index 0 is frame 2, and a late gap begins with the frame after the bend.
        return GapPattern(kind="late", frame=bend_index + 3)
    if 1 - share_before >= _MIN_UNAFFECTED_SHARE and 1 - total[
        bend_index
    ] <= _MAX_UNAFFECTED_GAP_SHARE * (1 - share_before):
        return GapPattern(kind="early", frame=bend_index + 2)
    quarters = [part.mean() for part in np.array_split(extra_ms, 4)]
    is_growing = quarters == sorted(quarters) and quarters[-1] > 3 * max(0, quarters[0])
    return GapPattern(kind="growing") if is_growing else None


def gap_pattern(judgement: Judgement, pairs: LaunchPairs) -> GapPattern | None:
    """Returns when the gap arises, or None if every frame has the gap.

    Frames are numbered from 1, and frame 1 belongs to the start-up.
    """
    if judgement.phase != "steady" or judgement.verdict not in ("slower", "faster"):
        return None
    counts = {len(launch.frame_times_ns) for pair in pairs for launch in pair}
    if min(counts) < _MIN_FRAMES or len(counts) > 1:
        return None
    old, new = (
        np.array([launch.frame_times_ns for launch in side]) for side in zip(*pairs, strict=True)
    )
    gaps_ms = (new - old) / 1e6 * (1 if judgement.verdict == "slower" else -1)
    # The median over launches keeps only the stalls that always hit the same frame.
    typical = np.median(gaps_ms, axis=0)
    if (gaps_ms.sum(axis=1) <= 0).any():
        return None
    # The `whole` phase exists only if the program ran to its end.
    if "whole" in judgement.phases and typical[-1] >= _DOMINANT_SHARE * gaps_ms.sum(axis=1).mean():
        return GapPattern(kind="end", stall_ms=float(typical[-1]))
    # `overlaps` marks a program that runs inferences on several threads. Threads begin their frames
    # in bursts, and the waits between bursts would look like stalls.
    if not any(launch.start.overlaps for pair in pairs for launch in pair):
        is_fixed = typical.sum() >= _DOMINANT_SHARE * gaps_ms.sum(axis=1).mean()
        # Stalls that a timer causes hit different frames in every launch.
        launch_patterns = [pattern for pattern in map(_stall_pattern, gaps_ms) if pattern]
        if pattern := (is_fixed and _stall_pattern(typical)) or (
            len(launch_patterns) > len(gaps_ms) / 2 and launch_patterns[0]
        ):
            return pattern
    return _stretch_pattern(gaps_ms.mean(axis=0))
