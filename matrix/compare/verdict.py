"""Turns timed launches into a verdict. docs/method.md gives the reason for each constant.

A free launch runs a program without pauses. A paused launch takes turns with the other environments
every few frames.

A launch is one run of a fresh worker process, and a launch round is one launch in every
environment. A launch round consists of rounds. In a round, every environment times one block, which
is a few inferences in a row.
"""

import math
import statistics
from dataclasses import dataclass, field
from typing import Literal

from matrix.compare import intervals
from matrix.compare.intervals import ConfidenceInterval
from matrix.metrics import Metric
from matrix.results.samples import ProgramPhase, RecordedLaunch

Verdict = Literal["slower", "faster", "same", "inconclusive"]
# Why a program has no verdict: "batches" if the batch sizes differ, and "beyond" if a longer launch
# shows a gap after the timed frames.
ProgramObstacle = Literal["batches", "beyond"]
# The launch counts at which the stopping rule checks for a verdict.
INTERIM_ANALYSES = (4, 8, 16, 32)
ALPHA = 0.05
# How often identical environments may get a false verdict, however noisy the machine is.
FALSE_ALARM_RATE = 0.01
# The error rate of each test for a gain that a search has predicted. The search and this test must
# both be wrong for a false gain, which together stays below FALSE_ALARM_RATE.
PREDICTED_GAIN_ALPHA = 0.005
TOTALS_ALPHA = 0.005
TOTALS_SAME_ALPHA = 0.10
MIN_LAUNCHES_FOR_SAME = 8
# How far one machine drifts between two separate runs. Only taking turns cancels the drift.
UNPAIRED_DRIFT = 0.25
# One tick of the coarsest clock in use. Values are raised to this, since zero has no logarithm.
_MIN_VALUE_MS = 1e-6


@dataclass(frozen=True)
class Thresholds:
    """The tolerance, and the error rates corrected for the number of comparisons."""

    tolerance: float
    comparisons: int = 1
    # Other launches have predicted that the candidate is faster.
    confirms_gain: bool = False

    @property
    def log_tolerance(self) -> float:
        return math.log1p(self.tolerance)

    @property
    def alpha(self) -> float:
        return ALPHA / len(INTERIM_ANALYSES) / self.comparisons

    @property
    def alarm_alpha(self) -> float:
        """The error rate of one false-alarm test.

        Each interim analysis has two such tests: on the typical time and on the total time.
        """
        return FALSE_ALARM_RATE / len(INTERIM_ANALYSES) / 2 / self.comparisons

    def alpha_for_gap(self, interval: ConfidenceInterval, usual: float) -> float:
        """Returns the false-alarm test's error rate. `usual` is for an unpredicted gap."""
        return PREDICTED_GAIN_ALPHA if self.confirms_gain and interval.centre < 0 else usual

    def point_verdict(self, interval: ConfidenceInterval) -> Verdict:
        """Returns the verdict that would hold if the estimate were exact."""
        if abs(interval.centre) <= self.log_tolerance:
            return "same"
        return "slower" if interval.centre > 0 else "faster"

    def significant_verdict(self, interval: ConfidenceInterval) -> Verdict | None:
        """Returns `slower` or `faster` if the gap is significant and beyond the tolerance."""
        if interval.excludes_one and self.point_verdict(interval) != "same":
            return self.point_verdict(interval)
        return None


@dataclass(frozen=True)
class Judgement:
    """A verdict and the confidence intervals behind it."""

    verdict: Verdict
    interval: ConfidenceInterval | None
    launches: int
    paired: bool = True
    # The verdict comes from total times, because the gap is in stalls that a typical block lacks.
    by_totals: bool = False
    totals: ConfidenceInterval | None = None
    control_interval: ConfidenceInterval | None = None
    # The interval from blocks in which free heap pages were given back to the kernel before each
    # inference (heap trimming), if such blocks were timed.
    trimmed_heap_interval: ConfidenceInterval | None = None
    # The verdicts with and without heap trimming clearly differ, so more launches cannot help.
    heap_decides: bool = False
    # Whether a slowdown beyond the tolerance is ruled out. None if that is undecided.
    not_slower: bool | None = None
    # The emulators that either side ran under. With an emulator, more launches cannot help.
    emulators: tuple[str, ...] = ()
    # For a program: the phase that `interval` refers to, and every phase that was timed.
    phase: ProgramPhase | None = None
    phases: dict[ProgramPhase, ConfidenceInterval] = field(default_factory=dict)
    # The lowest and the highest log ratio that any phase of the program may have.
    log_ratio_range: tuple[float, float] | None = None
    program_obstacle: ProgramObstacle | None = None
    # The duration of the longest launch round.
    launch_round_seconds: float = 0
    # The standard deviation of the free launches' log ratios.
    noise: float = 0
    # The intervals come from paused launches.
    uses_paused_launches: bool = False
    # The paused launches do not count until more free runs agree with them.
    needs_free_runs: bool = False
    # For a server: why there is no verdict, and whether more launches cannot change that.
    withheld: str | None = None
    is_final: bool = False
    # The interval comes from a server's sustained runs, with which the short blocks disagree.
    sustained: bool = False

    @property
    def largest_log_gap(self) -> float:
        """The largest gap that is not ruled out, as a logarithm."""
        if self.withheld:
            return math.inf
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
    """Pairs the launches of two environments that belong to the same launch round."""
    by_round = {launch.turn: launch for launch in baseline}
    return [(by_round[launch.turn], launch) for launch in candidate if launch.turn in by_round]


def _log(figure: float) -> float:
    return math.log(max(figure, _MIN_VALUE_MS))


def min_rounds_for_same(cycle_ms: float) -> int:
    """Returns the rounds that a launch needs to include stalls. Longer blocks need fewer rounds.

    `cycle_ms` is the time of one pass over all the inputs. A stall is a rare long delay.
    """
    return next(
        rounds
        for rounds, min_cycle_ms in ((4, 2000), (8, 500), (16, 50), (20, 0))
        if cycle_ms >= min_cycle_ms
    )


def round_log_ratios(
    metric: Metric, baseline: RecordedLaunch, candidate: RecordedLaunch
) -> list[float]:
    """Returns the log ratio of each round."""
    before, after = metric.block_values(baseline), metric.block_values(candidate)
    rounds = zip(before, after, strict=True) if len(before) == len(after) else ()
    return [_log(new) - _log(old) for old, new in rounds]


def log_ratios(
    metric: Metric, pairs: list[tuple[RecordedLaunch, RecordedLaunch]]
) -> tuple[list[float], list[float]]:
    """Returns each pair's typical log ratio and, for block metrics, the log ratio of its totals."""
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
    """Returns `interval`, unless its gap fails the false-alarm test.

    Such a gap gets that test's wider interval, which includes 1.
    """
    if not thresholds.significant_verdict(interval):
        return interval
    gaps, control, control_to_candidate = differences
    alpha = thresholds.alpha_for_gap(interval, thresholds.alarm_alpha)
    if len(gaps) == len(control) == len(control_to_candidate):
        noise = intervals.pooled_interval(gaps, control, control_to_candidate, alpha)
    else:
        noise = intervals.paired_interval(gaps, alpha)
    return interval if noise.excludes_one else noise


def judge_launches(
    metric: Metric,
    thresholds: Thresholds,
    baseline: list[RecordedLaunch],
    candidate: list[RecordedLaunch],
    control: list[RecordedLaunch],
) -> Judgement:
    """Returns the verdict that these launches support.

    `control` is a second copy of the baseline.
    """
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
    """Returns the warning. `emulated` maps each emulated environment to its emulator."""
    names = " and ".join(emulated) if len(emulated) <= 2 else f"{len(emulated)} environments"
    emulators = ", ".join(dict.fromkeys(emulated.values()))
    return f"{names} ran under emulation ({emulators}), so the times prove nothing."
