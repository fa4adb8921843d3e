"""Compares the sampled stacks of two environments, and decides whether more samples are needed."""

from dataclasses import dataclass
from functools import cached_property

from matrix.compare.functions.matching import MatchedStacks, match_stacks
from matrix.compare.functions.search import SlowFunction, find_slow_functions
from matrix.compare.intervals import ConfidenceInterval
from matrix.compare.summary import CallSite, FunctionGap, SampledTimes
from matrix.compare.verdict import Verdict
from matrix.results.samples import ProgramPhase
from matrix.results.stacks import StackFrame, StackProfile

# The sampled time of both sides together, after which an undecided analysis stops.
MAX_SAMPLED_SECONDS = 20
_MAX_LAUNCHES = 16
# Sampling stops once the named functions hold this share of the gap.
_EXPLAINED_SHARE = 0.6


def _call_site(frame: StackFrame | None) -> CallSite | None:
    return CallSite(name=frame.name, file=frame.file, line=frame.line) if frame else None


@dataclass(frozen=True)
class StackAnalysis:
    """The sampled launches of two environments, and the verdict on their times."""

    baseline: list[StackProfile]
    candidate: list[StackProfile]
    verdict: Verdict
    # The candidate's time over the baseline's time.
    interval: ConfidenceInterval

    @property
    def has_gap(self) -> bool:
        return self.verdict in ("slower", "faster")

    @property
    def baseline_is_slower(self) -> bool:
        return self.verdict == "faster"

    @property
    def slowdown(self) -> ConfidenceInterval:
        """The slower side's time over the faster side's time."""
        sign = -1 if self.baseline_is_slower else 1
        return ConfidenceInterval(sign * self.interval.centre, self.interval.half_width)

    @property
    def launches(self) -> int:
        return min(len(self.baseline), len(self.candidate))

    @property
    def seconds(self) -> float:
        return sum(profile.seconds for profile in (*self.baseline, *self.candidate))

    @property
    def missing_launches(self) -> int:
        """The launches that each side still needs before the first analysis.

        Without a verdict, the shares alone must show the gap, which takes one more launch.
        """
        return max(0, (3 if self.has_gap else 4) - self.launches)

    @cached_property
    def matched(self) -> MatchedStacks:
        sides = self.baseline, self.candidate
        fast, slow = sides[::-1] if self.baseline_is_slower else sides
        return match_stacks(fast, slow, self.slowdown)

    @cached_property
    def slow_functions(self) -> list[SlowFunction]:
        if self.missing_launches:
            return []
        return find_slow_functions(self.matched, self.slowdown, self.has_gap)

    @property
    def needs_more_samples(self) -> bool:
        if self.missing_launches:
            return True
        # One more launch round must still fit.
        is_long = self.seconds * (1 + 1 / self.launches) > MAX_SAMPLED_SECONDS
        if is_long or self.launches >= _MAX_LAUNCHES:
            return False
        explained = sum(function.estimate.gap for function in self.slow_functions)
        return explained <= max(0, _EXPLAINED_SHARE * (self.slowdown.ratio - 1))

    def fast_ms(self, baseline_ms: float) -> float:
        """Returns the faster side's time, given the baseline's time."""
        return baseline_ms * (self.interval.ratio if self.baseline_is_slower else 1)

    def sampled_times(self, baseline_ms: float, phase: ProgramPhase | None) -> SampledTimes:
        return SampledTimes(
            phase=phase,
            baseline=baseline_ms,
            candidate=baseline_ms * self.interval.ratio,
            launches=self.launches,
            seconds=self.seconds,
        )

    def function_gaps(self, baseline_ms: float) -> list[FunctionGap]:
        """Returns the functions' times, given the baseline's whole time."""
        explained = sum(function.estimate.gap for function in self.slow_functions)
        # The functions hold more than the net gap if other code has become faster.
        whole_gap, scale = max(explained, self.slowdown.ratio - 1), self.fast_ms(baseline_ms)
        gaps = []
        for function in self.slow_functions:
            estimate = function.estimate
            times, bounds = (estimate.fast, estimate.slow), (estimate.low, estimate.high)
            if self.baseline_is_slower:
                times, bounds = times[::-1], (-estimate.high, -estimate.low)
            gaps.append(
                FunctionGap(
                    **function.frame.model_dump(exclude={"line_hash"}),
                    baseline=times[0] * scale,
                    candidate=times[1] * scale,
                    low=bounds[0] * scale,
                    high=bounds[1] * scale,
                    share=estimate.gap / whole_gap,
                    includes_calls=function.includes_calls,
                    caller=_call_site(function.caller),
                    direct_caller=_call_site(function.direct_caller),
                )
            )
        return gaps
