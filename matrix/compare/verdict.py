"""From launches to a verdict. docs/method.md gives the reason for each number."""

import math
import statistics
from dataclasses import dataclass, field
from typing import Literal

from matrix.compare import intervals
from matrix.compare.intervals import ConfidenceInterval
from matrix.metrics import Metric
from matrix.results.samples import ProgramPhase, RecordedLaunch

Verdict = Literal["slower", "faster", "same", "inconclusive"]
# Why a program's windows give no verdict: its frames differ, or a longer launch disagrees.
ProgramObstacle = Literal["batches", "beyond"]
INTERIM_ANALYSES = (4, 8, 16, 32)
ALPHA = 0.05
# How often identical environments may be told apart, however noisy the machine.
FALSE_ALARM_RATE = 0.01
TOTALS_ALPHA = 0.005
TOTALS_SAME_ALPHA = 0.10
MIN_LAUNCHES_FOR_SAME = 8
# How far one machine drifts between two sittings. Only taking turns cancels it.
UNPAIRED_DRIFT = 0.25
# One tick of the coarsest clock in use, in ms: a figure of zero has no logarithm.
_MIN_VALUE_MS = 1e-6


@dataclass(frozen=True)
class Thresholds:
    tolerance: float
    comparisons: int = 1

    @property
    def log_tolerance(self) -> float:
        return math.log1p(self.tolerance)

    @property
    def alpha(self) -> float:
        return ALPHA / len(INTERIM_ANALYSES) / self.comparisons

    @property
    def alarm_alpha(self) -> float:
        """At each look, both the typical and the total time may raise an alarm."""
        return FALSE_ALARM_RATE / len(INTERIM_ANALYSES) / 2 / self.comparisons

    def point_verdict(self, interval: ConfidenceInterval) -> Verdict:
        """The verdict if the estimate were exact."""
        if abs(interval.centre) <= self.log_tolerance:
            return "same"
        return "slower" if interval.centre > 0 else "faster"

    def significant_verdict(self, interval: ConfidenceInterval) -> Verdict | None:
        if interval.excludes_one and self.point_verdict(interval) != "same":
            return self.point_verdict(interval)
        return None


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    interval: ConfidenceInterval | None
    launches: int
    paired: bool = True
    # The verdict rests on total times: the gap is in stalls that the typical block does not have.
    by_totals: bool = False
    totals: ConfidenceInterval | None = None
    control_interval: ConfidenceInterval | None = None
    # The ratio where buffers go back to the kernel, if that was timed.
    trimmed_heap_interval: ConfidenceInterval | None = None
    # The heap's two states clearly give different verdicts, so no further launch can give one.
    heap_decides: bool = False
    # Whether a slowdown past the tolerance is ruled out. None while that is open.
    not_slower: bool | None = None
    # Those that either side ran under. No further launch can give a verdict then.
    emulators: tuple[str, ...] = ()
    # Of a program: the phase that `interval` is of, and every phase that was timed.
    phase: ProgramPhase | None = None
    phases: dict[ProgramPhase, ConfidenceInterval] = field(default_factory=dict)
    # The least and the greatest log ratio that any phase of its run may have.
    log_ratio_range: tuple[float, float] | None = None
    program_obstacle: ProgramObstacle | None = None
    # The longest that one launch of both sides took.
    launch_round_seconds: float = 0
    # The standard deviation of the free launches' log ratios.
    noise: float = 0
    # The intervals come from paused launches, or those cannot count until more free runs agree.
    uses_paused_launches: bool = False
    needs_free_runs: bool = False

    @property
    def largest_log_gap(self) -> float:
        """The largest gap that is not ruled out, as a logarithm."""
        if self.log_ratio_range:
            return max(map(abs, self.log_ratio_range))
        intervals_in_use = (self.interval, self.totals)
        return max(
            (interval.largest_log_gap for interval in intervals_in_use if interval),
            default=math.inf,
        )

    @property
    def control_differs(self) -> bool:
        return bool(self.control_interval and self.control_interval.excludes_one)


def pair_launches(
    baseline: list[RecordedLaunch], candidate: list[RecordedLaunch]
) -> list[tuple[RecordedLaunch, RecordedLaunch]]:
    by_round = {launch.turn: launch for launch in baseline}
    return [(by_round[launch.turn], launch) for launch in candidate if launch.turn in by_round]


def _log(figure: float) -> float:
    return math.log(max(figure, _MIN_VALUE_MS))


def min_rounds_for_same(cycle_ms: float) -> int:
    """What a launch needs to meet stalls. A block of seconds has met its share by itself."""
    return next(
        rounds
        for rounds, min_cycle_ms in ((4, 2000), (8, 500), (16, 50), (20, 0))
        if cycle_ms >= min_cycle_ms
    )


def round_log_ratios(
    metric: Metric, baseline: RecordedLaunch, candidate: RecordedLaunch
) -> list[float]:
    """The log ratio of each round."""
    before, after = metric.block_values(baseline), metric.block_values(candidate)
    rounds = zip(before, after, strict=True) if len(before) == len(after) else ()
    return [_log(new) - _log(old) for old, new in rounds]


def log_ratios(
    metric: Metric, pairs: list[tuple[RecordedLaunch, RecordedLaunch]]
) -> tuple[list[float], list[float]]:
    """For each launch, its typical log ratio and, where it has blocks, that of its totals."""
    typical: list[float] = []
    totals: list[float] = []
    for pair in pairs:
        # A program's blocks did not take turns, so only its totals can be compared.
        has_rounds = metric.block_value and not any(launch.start.free for launch in pair)
        if has_rounds and (rounds := round_log_ratios(metric, *pair)):
            typical.append(statistics.median(rounds))
        old, new = map(metric.value_of, pair)
        if old is not None and new is not None:
            (totals if has_rounds else typical).append(_log(new) - _log(old))
    return typical, totals


def _widen_unless_above_noise(
    interval: ConfidenceInterval, thresholds: Thresholds, differences: tuple[list[float], ...]
) -> ConfidenceInterval:
    """A gap that does not stand out of the noise gets the noise's interval, which takes in 1."""
    if not thresholds.significant_verdict(interval):
        return interval
    gaps, control, control_to_candidate = differences
    if len(gaps) == len(control) == len(control_to_candidate):
        noise = intervals.pooled_interval(
            gaps, control, control_to_candidate, thresholds.alarm_alpha
        )
    else:
        noise = intervals.paired_interval(gaps, thresholds.alarm_alpha)
    return interval if noise.excludes_one else noise


def judge_launches(
    metric: Metric,
    thresholds: Thresholds,
    baseline: list[RecordedLaunch],
    candidate: list[RecordedLaunch],
    control: list[RecordedLaunch],
) -> Judgement:
    """The verdict that these launches allow. `twin` is a second copy of the baseline."""
    pairs = pair_launches(baseline, candidate)
    if not pairs:
        return _judge_unpaired(metric, thresholds, baseline, candidate)
    typical, totals = log_ratios(metric, pairs)
    if not typical:
        return Judgement("inconclusive", None, 0)
    (control_logs, control_totals), (control_to_candidate, control_to_candidate_totals) = (
        log_ratios(metric, pair_launches(list(side), control)) for side in zip(*pairs, strict=True)
    )
    control_interval = (
        intervals.paired_interval(control_logs, thresholds.alpha) if len(control_logs) > 1 else None
    )
    margin = (
        abs(control_interval.centre) if control_interval and control_interval.excludes_one else 0
    )

    def interval(logs: list[float], alpha: float) -> ConfidenceInterval:
        return intervals.paired_interval(logs, alpha).widened(margin)

    count = len(typical)
    typical_interval = _widen_unless_above_noise(
        interval(typical, thresholds.alpha),
        thresholds,
        (typical, control_logs, control_to_candidate),
    )
    loose = interval(totals, TOTALS_SAME_ALPHA) if totals else None
    verdict = thresholds.significant_verdict(typical_interval)
    if count < INTERIM_ANALYSES[0]:
        verdict = None
    elif totals:
        strict = interval(totals, TOTALS_ALPHA / thresholds.comparisons)
        strict = _widen_unless_above_noise(
            strict, thresholds, (totals, control_totals, control_to_candidate_totals)
        )
        by_totals = thresholds.significant_verdict(strict)
        if by_totals and by_totals != verdict:
            return Judgement(
                by_totals,
                strict,
                count,
                by_totals=True,
                totals=loose,
                control_interval=control_interval,
            )
    has_enough_launches = count >= (MIN_LAUNCHES_FOR_SAME if totals else INTERIM_ANALYSES[0])
    if (
        not verdict
        and has_enough_launches
        and all(
            bounds.largest_log_gap <= thresholds.log_tolerance
            for bounds in (typical_interval, loose)
            if bounds
        )
    ):
        verdict = "same"
    return Judgement(
        verdict or "inconclusive",
        typical_interval,
        count,
        totals=loose,
        control_interval=control_interval,
    )


def _judge_unpaired(
    metric: Metric,
    thresholds: Thresholds,
    baseline: list[RecordedLaunch],
    candidate: list[RecordedLaunch],
) -> Judgement:
    before, after = (
        [_log(figure) for figure in map(metric.value_of, side) if figure is not None]
        for side in (baseline, candidate)
    )
    count = min(len(before), len(after))
    if not count:
        return Judgement("inconclusive", None, 0, paired=False)
    drift = math.log1p(UNPAIRED_DRIFT) if metric.drifts else 0
    interval = intervals.welch_interval(before, after, thresholds.alpha).widened(drift)
    verdict = thresholds.significant_verdict(interval) or (
        "same" if interval.largest_log_gap <= thresholds.log_tolerance else None
    )
    return Judgement(
        verdict if verdict and count >= INTERIM_ANALYSES[0] else "inconclusive",
        interval,
        count,
        paired=False,
    )


def emulation_warning_text(emulated: dict[str, str]) -> str:
    """`emulated` has the emulator of each environment that ran under one."""
    names = " and ".join(emulated) if len(emulated) <= 2 else f"{len(emulated)} environments"
    emulators = ", ".join(dict.fromkeys(emulated.values()))
    return f"{names} ran under emulation ({emulators}), so the times prove nothing."
