"""Judges a program from launches that ran without pauses. docs/programs.md explains the rules."""

import math
import statistics
from collections.abc import Callable
from dataclasses import replace

from matrix.compare import intervals
from matrix.compare.intervals import ConfidenceInterval
from matrix.compare.verdict import INTERIM_ANALYSES, Judgement, ProgramObstacle, Thresholds, Verdict
from matrix.metrics import Metric
from matrix.results.samples import ProgramPhase, RecordedLaunch

LaunchPairs = list[tuple[RecordedLaunch, RecordedLaunch]]

# From this count on, every launch is followed by an interim analysis, because launches are long.
FIRST_ANALYSIS_LAUNCHES = 3
# A gap must be significant at this error rate. Over all interim analyses and both phases,
# identical environments then get a false verdict in less than 1 run of 100.
_ALARM_ALPHA = 0.0005
# A gap of this size must never be reported as no gap.
LARGE_GAP = math.log(1.10)
# A share of the longest launch. A smaller start-up difference is no gap in a long-running program.
_STARTUP_SHARE = 0.05
# A late gap in a pilot launch counts if it exceeds this many times the noise between launches.
_PILOT_DEVIATIONS = 2
_FRAME_COUNT_TOLERANCE, _DURATION_TOLERANCE = 0.02, 0.05


def runs_freely(pairs: LaunchPairs) -> bool:
    """Returns whether these are launches of a program that ran without pauses."""
    return any(launch.start.free for pair in pairs[:1] for launch in pair)


def has_only_whole_runs(pairs: LaunchPairs) -> bool:
    """Returns whether the program has no frames, so that each launch is one time."""
    runs = [launch.start.free for pair in pairs[:1] for launch in pair]
    return bool(runs) and all(run and run.frame_lead.kind == "run" for run in runs)


def phase_value(phase: ProgramPhase, metric: Metric) -> Callable[[RecordedLaunch], float | None]:
    """Returns a function that reads a phase's value. Start-up and whole run are in milliseconds."""
    figures: dict[ProgramPhase, Callable[[RecordedLaunch], float | None]] = {
        "startup": lambda launch: launch.start.free.startup_ms if launch.start.free else None,
        "steady": metric.value_of,
        "whole": lambda launch: launch.elapsed_ms if launch.has_ended else None,
    }
    return figures[phase]


def phase_log_ratios(
    figure: Callable[[RecordedLaunch], float | None], pairs: LaunchPairs
) -> list[float]:
    """Returns the log ratio of each pair, or an empty list if any launch lacks the figure."""
    figures = [(figure(old), figure(new)) for old, new in pairs]
    logs = [math.log(new / old) for old, new in figures if old and new]
    return logs if len(logs) == len(pairs) else []


def _interval(logs: list[float], thresholds: Thresholds) -> ConfidenceInterval:
    """Returns the confidence interval.

    A gap that fails the stricter false-alarm test gets that test's wider interval, which includes
    1.
    """
    interval = intervals.paired_interval(logs, thresholds.alpha)
    if len(logs) < FIRST_ANALYSIS_LAUNCHES:
        return ConfidenceInterval(interval.centre, math.inf)
    if not thresholds.significant_verdict(interval):
        return interval
    alpha = thresholds.alpha_for_gap(interval, _ALARM_ALPHA / thresholds.comparisons)
    strict = intervals.paired_interval(logs, alpha)
    return interval if strict.excludes_one else strict


def _mean_gap(figure: Callable[[RecordedLaunch], float | None], pairs: LaunchPairs) -> float:
    return statistics.fmean((figure(new) or 0) - (figure(old) or 0) for old, new in pairs)


def _differs(
    figure: Callable[[RecordedLaunch], float | None], pairs: LaunchPairs, bound: float
) -> bool:
    return abs(statistics.fmean(phase_log_ratios(figure, pairs) or [0])) > bound


def rules_out_large_gain(judgement: Judgement, thresholds: Thresholds) -> bool:
    """Returns whether the estimate shows no gain, and the interval no large gain."""
    interval = judgement.interval
    if not interval or judgement.withheld or thresholds.point_verdict(interval) == "faster":
        return False
    return interval.half_width - interval.centre <= max(LARGE_GAP, thresholds.log_tolerance)


def batch_sizes_differ(pairs: LaunchPairs) -> bool:
    sides = (
        {launch.start.free.batch for launch in side if launch.start.free}
        for side in zip(*pairs, strict=True)
    )
    old, new = sides
    return bool(old and new) and not old & new


def are_frames_alike(pairs: LaunchPairs) -> bool:
    """Returns whether a frame is the same work on both sides.

    Two runs that end after different numbers of frames have split their work differently, unless
    both run for a fixed time.
    """
    has_ended = all(launch.has_ended for pair in pairs for launch in pair)
    counts_differ = _differs(lambda launch: launch.frames, pairs, _FRAME_COUNT_TOLERANCE)
    durations_differ = _differs(lambda launch: launch.steady_ms, pairs, _DURATION_TOLERANCE)
    return not batch_sizes_differ(pairs) and not (has_ended and counts_differ and durations_differ)


def steady_log_ratio(
    pair: tuple[RecordedLaunch, RecordedLaunch], frames: int | None = None
) -> float:
    """Returns the log ratio of the first `frames` steady frames, or of all comparable frames."""
    old, new = (launch.frame_times_ns for launch in pair)
    if frames or not all(launch.has_ended for launch in pair):
        count = min(len(old), len(new), frames or len(old))
        old, new = old[:count], new[:count]
    return math.log(max(1, statistics.fmean(new)) / max(1, statistics.fmean(old)))


def _startup_effect(ratio: float, pairs: LaunchPairs, pilots: LaunchPairs) -> float:
    """Returns the log ratio by which a start-up of this ratio changes the longest launch."""
    startup = statistics.fmean(old.elapsed_ms - old.steady_ms for old, _ in pairs)
    longest = max(old.elapsed_ms for old, _ in (*pairs, *pilots))
    return math.log1p((ratio - 1) * startup / longest)


def _deciding_phase(
    phases: dict[ProgramPhase, ConfidenceInterval],
    thresholds: Thresholds,
    pairs: LaunchPairs,
    pilots: LaunchPairs,
) -> ProgramPhase:
    """Returns the phase that decides the verdict.

    The steady rate decides, unless the start-up changes the run by more or in the opposite
    direction.
    """
    steady = phases["steady"]
    other_phase: ProgramPhase
    if "whole" in phases:
        if not are_frames_alike(pairs):
            return "whole"
        other_phase, effect = "whole", phases["whole"].centre
        in_frames = _mean_gap(lambda launch: launch.steady_ms, pairs)
        in_startup = _mean_gap(lambda launch: launch.elapsed_ms, pairs) - in_frames
        matters = abs(effect) > thresholds.log_tolerance and abs(in_startup) > abs(in_frames)
        is_significant = bool(thresholds.significant_verdict(phases["whole"]))
    elif "startup" in phases:
        other_phase, effect = "startup", _startup_effect(phases["startup"].ratio, pairs, pilots)
        matters = abs(effect) > max(thresholds.log_tolerance, _STARTUP_SHARE)
        is_significant = matters and bool(thresholds.significant_verdict(phases["startup"]))
    else:
        return "steady"
    is_reversed = other_phase == "whole" and effect * steady.centre < 0
    outweighs = matters and (abs(effect) > abs(steady.centre) or is_reversed)
    is_only_gap = is_significant and thresholds.point_verdict(steady) == "same"
    return other_phase if outweighs or is_only_gap else "steady"


def _interval_bounds(
    phases: dict[ProgramPhase, ConfidenceInterval],
    pairs: LaunchPairs,
    pilots: LaunchPairs,
    thresholds: Thresholds,
) -> list[float]:
    """Returns the interval bounds that must all be within the tolerance for the verdict `same`."""
    covering = [phases[name] for name in ("steady", "whole") if name in phases]
    bounds = [
        interval.centre + sign * interval.half_width for interval in covering for sign in (-1, 1)
    ]
    if "startup" in phases and "whole" not in phases:
        scale = thresholds.log_tolerance / max(thresholds.log_tolerance, _STARTUP_SHARE)
        startup = phases["startup"]
        bounds += [
            scale * _startup_effect(bound, pairs, pilots) for bound in (startup.low, startup.high)
        ]
    return bounds


def _verdict_from_ending(pair: tuple[RecordedLaunch, RecordedLaunch]) -> Verdict | None:
    """Returns the verdict if one side ended while the other side ran on for much longer."""
    old, new = pair
    gap = math.log(new.elapsed_ms / old.elapsed_ms)
    if old.has_ended and not new.has_ended and gap > LARGE_GAP:
        return "slower"
    return "faster" if new.has_ended and not old.has_ended and gap < -LARGE_GAP else None


def _find_obstacle(
    judgement: Judgement, pairs: LaunchPairs, pilots: LaunchPairs, thresholds: Thresholds
) -> ProgramObstacle | None:
    """Returns why launches that stop before the program's end cannot give a verdict.

    "batches" means that the batch sizes differ. "beyond" means that a longer pilot launch shows a
    gap after the frames that the other launches time.
    """
    if judgement.phase != "steady" or "whole" in judgement.phases:
        return None
    if batch_sizes_differ(pairs):
        return "batches"
    assert judgement.interval
    if any(
        thresholds.point_verdict(judgement.interval) != verdict
        for verdict in map(_verdict_from_ending, pilots)
        if verdict
    ):
        return "beyond"
    frames = len(pairs[0][0].frame_times_ns)
    longer = [pair for pair in pilots if len(pair[0].frame_times_ns) > frames]
    if not longer:
        return None
    in_all = statistics.fmean(map(steady_log_ratio, longer))
    in_window = statistics.fmean(steady_log_ratio(pair, frames) for pair in longer)
    # The window is the first frames, which every launch times. A gap that the pilot also has within
    # the window is not late: the other launches already measure those frames, with less noise.
    is_late = abs(in_all) > LARGE_GAP and abs(in_all - in_window) > LARGE_GAP / 2
    # A single pilot is noisy, but a late gap in the pilot always prevents the verdict `same`.
    noise = 0 if judgement.verdict == "same" else _PILOT_DEVIATIONS * judgement.noise
    # The other launches already show a gap in the same direction as the pilot.
    is_known = (
        in_all * judgement.interval.centre > 0
        and thresholds.point_verdict(judgement.interval) != "same"
    )
    return (
        "beyond"
        if is_late and abs(in_all) > max(thresholds.log_tolerance, noise) and not is_known
        else None
    )


def judge_program(
    metric: Metric,
    thresholds: Thresholds,
    pairs: LaunchPairs,
    pilots: LaunchPairs,
    phase: ProgramPhase | None = None,
    noise: float = 0,
) -> Judgement:
    """Returns the verdict on a program.

    `pilots` are the longer launches that set the length of the others. If `phase` is given, only
    that phase decides. `pairs` may also be paused launches, in which the programs took turns every
    few frames. `noise` is then the noise of the launches that ran without pauses.
    """
    # Start-up and the whole run are elapsed times, so only a metric of elapsed time judges them.
    phase_names: tuple[ProgramPhase, ...] = (
        ("startup", "steady", "whole") if metric.is_warm_time else ("steady",)
    )
    if metric.is_warm_time and has_only_whole_runs(pairs):
        phase = "whole"
    logs = {name: phase_log_ratios(phase_value(name, metric), pairs) for name in phase_names}
    phases = {
        name: _interval(phase_logs, thresholds) for name, phase_logs in logs.items() if phase_logs
    }
    if "steady" not in phases or (phase and phase not in phases):
        return Judgement("inconclusive", None, 0)
    deciding = phase or _deciding_phase(phases, thresholds, pairs, pilots)
    interval, count = phases[deciding], len(pairs)
    decides_alone = phase or (deciding == "whole" and not are_frames_alike(pairs))
    # Ruling out a large gap uses the intervals that were not widened against false alarms.
    unwidened = {name: intervals.paired_interval(logs[name], thresholds.alpha) for name in phases}
    bounds = _interval_bounds(
        {"steady": unwidened[deciding]} if decides_alone else unwidened, pairs, pilots, thresholds
    )
    verdict: Verdict | None = (
        thresholds.significant_verdict(interval) if count >= FIRST_ANALYSIS_LAUNCHES else None
    )
    if (
        not verdict
        and count >= INTERIM_ANALYSES[0]
        and max(map(abs, bounds)) <= thresholds.log_tolerance
    ):
        verdict = "same"
    judgement = Judgement(
        verdict or "inconclusive",
        interval,
        count,
        phase=deciding,
        phases=phases,
        log_ratio_range=(min(bounds), max(bounds)),
        noise=noise or (statistics.stdev(logs["steady"]) if count > 1 else 0),
        launch_round_seconds=max(old.elapsed_ms + new.elapsed_ms for old, new in (*pairs, *pilots))
        / 1e3,
    )
    if metric.is_warm_time and (obstacle := _find_obstacle(judgement, pairs, pilots, thresholds)):
        return replace(
            judgement,
            verdict="inconclusive",
            program_obstacle=obstacle,
            log_ratio_range=(-math.inf, math.inf),
        )
    return judgement
