"""Splits the gap of a program's whole run into imports, model loading, first inference and rest."""

import math
import statistics

from matrix.compare import intervals
from matrix.compare.program_verdict import LaunchPairs
from matrix.compare.summary import RunPartGap
from matrix.compare.verdict import ALPHA, Judgement


def launch_weights(times: list[float]) -> list[float]:
    """Returns the weights with which the mean of `times` equals their geometric mean.

    A whole run's time is a geometric mean, so parts that are averaged with these weights add up to
    it. Each weight is the inverse of the logarithmic mean of the time and the geometric mean.
    """
    centre = statistics.geometric_mean(times)
    return [
        1 / centre if math.isclose(time, centre) else math.log(time / centre) / (time - centre)
        for time in times
    ]


def run_part_gaps(pairs: LaunchPairs, judgement: Judgement) -> list[RunPartGap]:
    """Returns the gap in each part, in the order of the run, if the verdict is about whole runs.

    The shares are set only if the verdict is `slower` or `faster`.
    """
    runs = [[launch.start.free for launch in side] for side in zip(*pairs, strict=True)]
    sides = [[run.parts_ms for run in side if run and run.ended and run.parts_ms] for side in runs]
    if judgement.phase != "whole" or not pairs or any(len(side) < len(pairs) for side in sides):
        return []
    weights = [
        launch_weights([launch.elapsed_ms for launch in side]) for side in zip(*pairs, strict=True)
    ]
    gaps = []
    for part in ("imports", "model_loading", "first_inference", "rest"):
        before, after = ([parts.get(part, 0) for parts in side] for side in sides)
        gap = RunPartGap(
            part=part,
            baseline_ms=statistics.fmean(before, weights[0]),
            candidate_ms=statistics.fmean(after, weights[1]),
        )
        if len(pairs) > 1:
            changes = [new - old for old, new in zip(before, after, strict=True)]
            change = intervals.paired_interval(changes, ALPHA)
            gap.low_ms = gap.candidate_ms - gap.baseline_ms - change.half_width
            gap.high_ms = gap.candidate_ms - gap.baseline_ms + change.half_width
        gaps += [gap] if gap.baseline_ms or gap.candidate_ms else []
    total_ms = sum(gap.candidate_ms - gap.baseline_ms for gap in gaps)
    for gap in gaps if judgement.verdict in ("slower", "faster") and total_ms else ():
        gap.share = (gap.candidate_ms - gap.baseline_ms) / total_ms
    return gaps
