"""Narrows a program's confidence interval with paused launches, if its free runs agree.

Paused launches take turns every few frames, which cancels the machine's drift. But sleeps, queues
and quotas advance during a pause, so paused launches count only for a program that waits for none
of them.
"""

import statistics
from dataclasses import replace

from matrix.compare import program_verdict
from matrix.compare.program_verdict import LARGE_GAP, LaunchPairs
from matrix.compare.verdict import Judgement, Thresholds
from matrix.metrics import Metric
from matrix.results.samples import ProgramPhase, RecordedLaunch

# A share of the frame time. Time stolen from a virtual machine also counts as blocked.
_MAX_BLOCKED_SHARE = 0.1


def _blocked_share(launches: tuple[RecordedLaunch, ...]) -> float | None:
    """Returns the share of time spent blocked. None if unknown, or if pausing is not safe."""
    shares = []
    for launch in launches:
        free, counters = launch.start.free, [block.counters for block in launch.blocks]
        is_throttled = any(counter and counter.throttled_periods for counter in counters)
        # `overlaps` marks a program that runs inferences on several threads.
        if not free or free.blocked_ms is None or launch.start.overlaps or is_throttled:
            return None
        shares.append(free.blocked_ms / launch.steady_ms)
    return statistics.fmean(shares)


def can_be_paused(pairs: LaunchPairs, thresholds: Thresholds) -> bool:
    """Returns whether the free runs show that neither side waits, and that the frames are alike."""
    old, new = map(_blocked_share, zip(*pairs, strict=True))
    if old is None or new is None or not program_verdict.are_frames_alike(pairs):
        return False
    return max(old, new) <= _MAX_BLOCKED_SHARE and abs(new - old) <= thresholds.log_tolerance / 2


def free_runs_agree(free: Judgement, paused: Judgement) -> bool:
    """Returns whether the free runs and the paused launches give a similar ratio in every phase."""
    for phase, interval in paused.phases.items():
        reference = free.phases.get(phase)
        if not reference:
            return False
        distance = abs(interval.centre - reference.centre)
        if phase != "startup" and distance > min(
            LARGE_GAP, max(reference.half_width, interval.half_width)
        ):
            return False
    if paused.verdict not in ("slower", "faster"):
        return True
    assert paused.phase
    return paused.phases[paused.phase].centre * free.phases[paused.phase].centre > 0


def refine_with_paused_launches(
    free: Judgement,
    metric: Metric,
    thresholds: Thresholds,
    launches: tuple[LaunchPairs, LaunchPairs, LaunchPairs],
    phase: ProgramPhase | None,
) -> Judgement:
    """Returns the judgement of the paused launches if it is valid and better, and otherwise `free`.

    `launches` are the free launches, the pilot launches and the paused launches.

    A free launch has no pauses. A pilot launch is a longer free launch that sets the length of the
    other launches.
    """
    pairs, pilots, paused_pairs = launches
    if not (paused_pairs and metric.is_warm_time and free.verdict == "inconclusive"):
        return free
    paused = program_verdict.judge_program(
        metric, thresholds, paused_pairs, pilots, phase, free.noise
    )
    is_narrower = paused.largest_log_gap < free.largest_log_gap or paused.verdict != "inconclusive"
    count = free.launches + paused.launches
    # A program that runs for a fixed time completes fewer frames when it is paused.
    is_same_work = {launch.frames for launch in pairs[0]} == {
        launch.frames for launch in paused_pairs[0]
    }
    if not (is_same_work and can_be_paused(pairs, thresholds) and free_runs_agree(free, paused)):
        return replace(free, launches=count, needs_free_runs=True)
    if (
        # An obstacle is a reason why the program gets no verdict. If the paused launches show an
        # obstacle, their judgement is used even though its interval is not narrower.
        not (is_narrower or paused.program_obstacle)
        or paused.launches < program_verdict.FIRST_ANALYSIS_LAUNCHES
    ):
        return replace(free, launches=count)
    return replace(paused, launches=count, uses_paused_launches=True)
