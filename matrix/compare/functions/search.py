"""Finds the deepest Python functions that hold a gap. docs/functions.md describes the method."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from matrix.compare.functions.estimates import GapEstimate, GapEstimator
from matrix.compare.functions.matching import FunctionKey, LineKey, MatchedStacks
from matrix.compare.intervals import ConfidenceInterval
from matrix.results.stacks import StackFrame

# The chance that any function is named although none is slower.
_FALSE_FINDING_RATE = 0.01
# The rate is divided among the repeated analyses. These overlap so much that they count as few.
_EFFECTIVE_ANALYSES = 3
# A named function holds at least this share of the gap, and this share of the whole time.
_MIN_SHARE_OF_GAP, _MIN_SHARE_OF_TIME = 0.1, 0.005


@dataclass(frozen=True)
class SlowFunction:
    """A function that holds a part of the gap."""

    # The function's line with the largest gap.
    frame: StackFrame
    estimate: GapEstimate
    includes_calls: bool
    # The line of the user's own code through which most of the gap is reached.
    caller: StackFrame | None
    # The line that makes most of those calls, in any code. Recursive calls are passed over.
    direct_caller: StackFrame | None


class _FunctionSearch:
    """Assigns stacks to functions, the deepest function first, so that no stack counts twice."""

    def __init__(self, matched: MatchedStacks, ratio: ConfidenceInterval, has_gap: bool) -> None:
        self._matched, self._has_gap = matched, has_gap
        # The stacks that end in each function.
        self._own: dict[FunctionKey, list[int]] = defaultdict(list)
        # The stacks that contain each function, with the number of frames that it calls there.
        self._heights: dict[FunctionKey, dict[int, int]] = defaultdict(dict)
        for row, stack in enumerate(matched.stacks):
            for height, (key, _) in enumerate(reversed(stack)):
                self._heights[key][row] = height
            if stack:
                self._own[stack[-1][0]].append(row)
        self._estimator = GapEstimator(matched, ratio, list(self._own.values()))
        self._rows_of: dict[FunctionKey, list[int]] = {}
        self._is_assigned: Any = np.zeros(len(matched.stacks), bool)
        self._min_gap = max(_MIN_SHARE_OF_TIME, _MIN_SHARE_OF_GAP * (ratio.ratio - 1))

    def _estimate(self, key: FunctionKey, rows: list[int]) -> GapEstimate:
        # This is a weighted Bonferroni correction. Half of the error rate is divided by the
        # functions' own times, and half equally among the two tests of every function.
        own_share = self._estimator.sizes[self._own.get(key, [])].sum()
        weight = (own_share + 1 / len(self._heights)) / 4
        return self._estimator.estimate(rows, _FALSE_FINDING_RATE * weight / _EFFECTIVE_ANALYSES)

    def _holds_gap(self, key: FunctionKey, rows: list[int], needs_larger_share: bool) -> bool:
        if self._estimator.gaps[rows].sum() < self._min_gap:
            return False
        estimate = self._estimate(key, rows)
        return estimate.low > 0 and (estimate.share_has_grown or not needs_larger_share)

    def _assign(self, key: FunctionKey, rows: list[int]) -> None:
        self._rows_of[key] = [*self._rows_of.get(key, []), *rows]
        self._is_assigned[rows] = True

    def _mean_height(self, key: FunctionKey) -> float:
        heights = self._heights[key]
        sizes = self._estimator.sizes[list(heights)]
        return float(np.average(list(heights.values()), weights=sizes))

    def _largest_line(self, lines: dict[int, LineKey]) -> StackFrame | None:
        """Returns the line with the largest gap, given a line for each of some stacks."""
        gaps: dict[LineKey, float] = defaultdict(float)
        for row, line in lines.items():
            if line in self._matched.frames:
                gaps[line] += self._estimator.gaps[row]
        return self._matched.frames[max(gaps, key=gaps.__getitem__)] if gaps else None

    def _describe(self, key: FunctionKey, rows: list[int]) -> SlowFunction:
        own_files = {frame.file for frame in self._matched.frames.values() if frame.is_own_code}
        lines, callers, direct_callers = {}, {}, {}
        for row in rows:
            stack = self._matched.stacks[row]
            position = max(i for i, line in enumerate(stack) if line[0] == key)
            lines[row] = stack[position]
            if above := [line for line in stack[:position] if line[0] != key]:
                direct_callers[row] = above[-1]
            if own := [line for line in above if line[0][0] in own_files]:
                callers[row] = own[-1]
        frame = self._largest_line(lines)
        assert frame
        includes_calls = len(rows) > len(set(rows).intersection(self._own.get(key, [])))
        caller, direct_caller = map(self._largest_line, (callers, direct_callers))
        return SlowFunction(frame, self._estimate(key, rows), includes_calls, caller, direct_caller)

    def run(self) -> list[SlowFunction]:
        # If the verdict shows no gap, a larger share is the only evidence that there is one.
        for key, rows in self._own.items():
            if self._holds_gap(key, rows, needs_larger_share=not self._has_gap):
                self._assign(key, rows)
        # Every gap is inside the outermost function, so a caller is named only if its share grew.
        for key in sorted(self._heights, key=self._mean_height):
            rows = [row for row in self._heights[key] if not self._is_assigned[row]]
            together = [*rows, *self._rows_of.get(key, [])]
            if self._holds_gap(key, rows, True) and self._holds_gap(key, together, False):
                self._assign(key, rows)
        found = [self._describe(key, rows) for key, rows in self._rows_of.items()]
        return sorted(found, key=lambda function: -function.estimate.gap)


def find_slow_functions(
    matched: MatchedStacks, ratio: ConfidenceInterval, has_gap: bool
) -> list[SlowFunction]:
    """Returns the functions that take significantly longer on the slower side, the largest first.

    `ratio` is the slower time over the faster time, and `has_gap` says that it gave a verdict of
    `slower` or `faster`. Each side needs at least two launches.
    """
    return _FunctionSearch(matched, ratio, has_gap).run()
