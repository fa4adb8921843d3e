"""From launches to a verdict. docs/method.md gives the reason for each number."""

import math
import statistics
from dataclasses import dataclass, field
from typing import Literal

from matrix.compare import intervals
from matrix.compare.intervals import Interval
from matrix.metrics import Metric
from matrix.results.samples import Launch, Phase

Verdict = Literal["slower", "faster", "same", "inconclusive"]
# Why a program's windows give no verdict: its frames differ, or a longer launch disagrees.
Doubt = Literal["batches", "beyond"]
LOOKS = (4, 8, 16, 32)
ALPHA = 0.05
# How often identical environments may be told apart, however noisy the machine.
FALSE_ALARMS = 0.01
TOTALS_ALPHA = 0.005
TOTALS_SAME_ALPHA = 0.10
LEAST_FOR_SAME = 8
# How far one machine drifts between two sittings. Only taking turns cancels it.
DRIFT = 0.25
# One tick of the coarsest clock in use, in ms: a figure of zero has no logarithm.
_SMALLEST = 1e-6


@dataclass(frozen=True)
class Standard:
    tolerance: float
    comparisons: int = 1

    @property
    def bound(self) -> float:
        return math.log1p(self.tolerance)

    @property
    def alpha(self) -> float:
        return ALPHA / len(LOOKS) / self.comparisons

    @property
    def alarm_alpha(self) -> float:
        """At each look, both the typical and the total time may raise an alarm."""
        return FALSE_ALARMS / len(LOOKS) / 2 / self.comparisons

    def lean(self, interval: Interval) -> Verdict:
        """The verdict if the estimate were exact."""
        if abs(interval.centre) <= self.bound:
            return "same"
        return "slower" if interval.centre > 0 else "faster"

    def direction(self, interval: Interval) -> Verdict | None:
        if interval.excludes_one and self.lean(interval) != "same":
            return self.lean(interval)
        return None


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    interval: Interval | None
    launches: int
    paired: bool = True
    # The verdict rests on total times: the gap is in stalls that the typical block does not have.
    by_totals: bool = False
    totals: Interval | None = None
    twins: Interval | None = None
    # The ratio where buffers go back to the kernel, if that was timed.
    returning: Interval | None = None
    # The heap's two states clearly give different verdicts, so no further launch can give one.
    heap_decides: bool = False
    # Whether a slowdown past the tolerance is ruled out. None while that is open.
    not_slower: bool | None = None
    # Those that either side ran under. No further launch can give a verdict then.
    emulators: tuple[str, ...] = ()
    # Of a program: the phase that `interval` is of, and every phase that was timed.
    phase: Phase | None = None
    phases: dict[Phase, Interval] = field(default_factory=dict)
    # The least and the greatest log ratio that any phase of its run may have.
    extremes: tuple[float, float] | None = None
    doubt: Doubt | None = None
    # The longest that one launch of both sides took.
    turn_seconds: float = 0
    # The standard deviation of the free launches' log ratios.
    noise: float = 0
    # The intervals come from paused launches, or those cannot count until more free runs agree.
    is_sharpened: bool = False
    needs_free_runs: bool = False

    @property
    def farthest(self) -> float:
        """The largest gap that is not ruled out, as a logarithm."""
        if self.extremes:
            return max(map(abs, self.extremes))
        known = (self.interval, self.totals)
        return max((own.farthest for own in known if own), default=math.inf)

    @property
    def twins_differ(self) -> bool:
        return bool(self.twins and self.twins.excludes_one)


def pairs_of(baseline: list[Launch], candidate: list[Launch]) -> list[tuple[Launch, Launch]]:
    by_turn = {launch.turn: launch for launch in baseline}
    return [(by_turn[launch.turn], launch) for launch in candidate if launch.turn in by_turn]


def _log(figure: float) -> float:
    return math.log(max(figure, _SMALLEST))


def rounds_for_same(cycle_ms: float) -> int:
    """What a launch needs to meet stalls. A block of seconds has met its share by itself."""
    return next(n for n, least in ((4, 2000), (8, 500), (16, 50), (20, 0)) if cycle_ms >= least)


def round_ratios(metric: Metric, baseline: Launch, candidate: Launch) -> list[float]:
    """The log ratio of each round."""
    before, after = metric.block_figures(baseline), metric.block_figures(candidate)
    rounds = zip(before, after, strict=True) if len(before) == len(after) else ()
    return [_log(new) - _log(old) for old, new in rounds]


def log_ratios(
    metric: Metric, pairs: list[tuple[Launch, Launch]]
) -> tuple[list[float], list[float]]:
    """For each launch, its typical log ratio and, where it has blocks, that of its totals."""
    typical: list[float] = []
    totals: list[float] = []
    for pair in pairs:
        # A program's blocks did not take turns, so only its totals can be compared.
        has_rounds = metric.of_block and not any(launch.start.free for launch in pair)
        if has_rounds and (rounds := round_ratios(metric, *pair)):
            typical.append(statistics.median(rounds))
        old, new = map(metric.figure, pair)
        if old is not None and new is not None:
            (totals if has_rounds else typical).append(_log(new) - _log(old))
    return typical, totals


def _above_noise(
    interval: Interval, standard: Standard, differences: tuple[list[float], ...]
) -> Interval:
    """A gap that does not stand out of the noise gets the noise's interval, which takes in 1."""
    if not standard.direction(interval):
        return interval
    gaps, control, across = differences
    if len(gaps) == len(control) == len(across):
        noise = intervals.among_three(gaps, control, across, standard.alarm_alpha)
    else:
        noise = intervals.paired(gaps, standard.alarm_alpha)
    return interval if noise.excludes_one else noise


def judge(
    metric: Metric,
    standard: Standard,
    baseline: list[Launch],
    candidate: list[Launch],
    twin: list[Launch],
) -> Judgement:
    """The verdict that these launches allow. `twin` is a second copy of the baseline."""
    pairs = pairs_of(baseline, candidate)
    if not pairs:
        return _judge_unpaired(metric, standard, baseline, candidate)
    typical, totals = log_ratios(metric, pairs)
    if not typical:
        return Judgement("inconclusive", None, 0)
    (control, control_totals), (across, across_totals) = (
        log_ratios(metric, pairs_of(list(side), twin)) for side in zip(*pairs, strict=True)
    )
    twins = intervals.paired(control, standard.alpha) if len(control) > 1 else None
    margin = abs(twins.centre) if twins and twins.excludes_one else 0

    def interval(logs: list[float], alpha: float) -> Interval:
        return intervals.paired(logs, alpha).widened(margin)

    count = len(typical)
    usual = _above_noise(interval(typical, standard.alpha), standard, (typical, control, across))
    loose = interval(totals, TOTALS_SAME_ALPHA) if totals else None
    verdict = standard.direction(usual)
    if count < LOOKS[0]:
        verdict = None
    elif totals:
        strict = interval(totals, TOTALS_ALPHA / standard.comparisons)
        strict = _above_noise(strict, standard, (totals, control_totals, across_totals))
        by_totals = standard.direction(strict)
        if by_totals and by_totals != verdict:
            return Judgement(by_totals, strict, count, by_totals=True, totals=loose, twins=twins)
    enough = count >= (LEAST_FOR_SAME if totals else LOOKS[0])
    if not verdict and enough and all(i.farthest <= standard.bound for i in (usual, loose) if i):
        verdict = "same"
    return Judgement(verdict or "inconclusive", usual, count, totals=loose, twins=twins)


def _judge_unpaired(
    metric: Metric, standard: Standard, baseline: list[Launch], candidate: list[Launch]
) -> Judgement:
    before, after = (
        [_log(figure) for figure in map(metric.figure, side) if figure is not None]
        for side in (baseline, candidate)
    )
    count = min(len(before), len(after))
    if not count:
        return Judgement("inconclusive", None, 0, paired=False)
    drift = math.log1p(DRIFT) if metric.drifts else 0
    interval = intervals.unpaired(before, after, standard.alpha).widened(drift)
    verdict = standard.direction(interval) or (
        "same" if interval.farthest <= standard.bound else None
    )
    return Judgement(
        verdict if verdict and count >= LOOKS[0] else "inconclusive", interval, count, paired=False
    )


def proves_nothing(emulated: dict[str, str]) -> str:
    """`emulated` has the emulator of each environment that ran under one."""
    names = " and ".join(emulated) if len(emulated) <= 2 else f"{len(emulated)} environments"
    emulators = ", ".join(dict.fromkeys(emulated.values()))
    return f"{names} ran under emulation ({emulators}), so the times prove nothing."
