"""Builds the data of a differential flame graph, which templates/report/flame.js draws."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from matrix.compare.functions.analysis import StackAnalysis
from matrix.compare.functions.matching import FunctionKey
from matrix.compare.summary import SampledTimes

_MAX_BOXES = 1500


class FlameBox(NamedTuple):
    """One function at one place in the tree of calls. Its times include its callees."""

    # The index of the caller's box, which comes earlier. The first box is the whole time.
    parent: int
    name: str
    file: str
    baseline_ms: float
    candidate_ms: float


def flame_boxes(
    analysis: StackAnalysis, sampled: SampledTimes, mask: Callable[[str], str]
) -> list[FlameBox]:
    """Returns the widest boxes. `mask` hides private values in a name."""
    matched = analysis.matched
    sides = [(side / side.sum(axis=0)).mean(axis=1) for side in (matched.fast, matched.slow)]
    baseline, candidate = sides[::-1] if analysis.baseline_is_slower else sides
    times: dict[tuple[FunctionKey, ...], list[float]] = defaultdict(lambda: [0, 0])
    for stack, old, new in zip(matched.stacks, baseline.tolist(), candidate.tolist(), strict=True):
        functions = tuple(key for key, _ in stack)
        for depth in range(len(functions) + 1):
            path = times[functions[:depth]]
            path[0] += old * sampled.baseline
            path[1] += new * sampled.candidate
    # A caller is at least as wide as its callee, so every box that is kept has its parent.
    widest = sorted(times, key=lambda path: (-max(times[path]), len(path)))[:_MAX_BOXES]
    indexes = {path: index for index, path in enumerate(sorted(widest))}
    return [
        FlameBox(
            indexes[path[:-1]] if path else -1,
            mask(path[-1][1]) if path else "all",
            mask(path[-1][0]) if path else "",
            *(float(f"{ms:.4g}") for ms in times[path]),
        )
        for path in indexes
    ]
