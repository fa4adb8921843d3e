"""Matches the Python functions of two environments, and puts their stacks into one table.

Paths and line numbers move between versions, so a function is known by its qualified name and its
path below the import root. A function that only one side has may have been moved, renamed, inlined
or extracted from its caller. None of these changes takes time, so none may look like a gap.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from matrix.compare.intervals import ConfidenceInterval
from matrix.results.stacks import StackFrame, StackProfile

# The file and the qualified name of a function.
FunctionKey = tuple[str, str]
# A function, and the hash of the line that it was running.
LineKey = tuple[FunctionKey, int]

# A function with fewer samples may be missing on the other side by chance.
_MIN_SAMPLES = 5
_STANDARD_ERRORS = 3.5


@dataclass(frozen=True)
class MatchedStacks:
    """The stacks of the faster and the slower side, in the names of the slower side."""

    stacks: list[tuple[LineKey, ...]]
    # The samples of each side, with a row for each stack and a column for each launch.
    fast: Any
    slow: Any
    # The slower side's frame for each line.
    frames: dict[LineKey, StackFrame]


def _key(frame: StackFrame) -> FunctionKey:
    return frame.file, frame.name


class _FunctionTotals:
    """The samples of each function over all launches of one side."""

    def __init__(self, profiles: list[StackProfile]) -> None:
        self.samples = sum(profile.samples for profile in profiles)
        self.total: defaultdict[FunctionKey, float] = defaultdict(float)
        self.own: defaultdict[FunctionKey | None, float] = defaultdict(float)
        self.depth: dict[FunctionKey, int] = {}
        self._callers: defaultdict[FunctionKey, Counter[FunctionKey | None]] = defaultdict(Counter)
        for profile in profiles:
            keys = list(map(_key, profile.frames))
            for indexes, count in profile.stacks():
                stack = list(dict.fromkeys(keys[index] for index in indexes))
                self.own[keys[indexes[-1]] if indexes else None] += count
                for depth, key in enumerate(stack):
                    self.total[key] += count
                    self.depth[key] = min(depth, self.depth.get(key, depth))
                    self._callers[key][stack[depth - 1] if depth else None] += math.ceil(count)

    def main_caller(self, key: FunctionKey) -> FunctionKey | None:
        return self._callers[key].most_common(1)[0][0]


def _renamed_functions(
    fast: _FunctionTotals, slow: _FunctionTotals
) -> dict[FunctionKey, FunctionKey]:
    """Returns the slower side's key for each function that has another key on the faster side."""
    renamed: dict[FunctionKey, FunctionKey] = {}
    # Callers come first, so that their new names are known when their callees are matched.
    removed = sorted(fast.total.keys() - slow.total.keys(), key=lambda k: (fast.depth[k], k))
    added = sorted(slow.total.keys() - fast.total.keys())

    def match(old: FunctionKey, candidates: list[FunctionKey]) -> None:
        if candidates and old not in renamed:
            share = fast.total[old] / fast.samples
            new = min(candidates, key=lambda key: abs(slow.total[key] / slow.samples - share))
            renamed[old] = new
            added.remove(new)

    features: list[Callable[[FunctionKey], Hashable]] = [
        lambda key: (PurePosixPath(key[0]).name, key[1]),
        lambda key: key if key[1].startswith("<") else key[1],
    ]
    for feature in features:
        by_feature = defaultdict(list)
        for key in added:
            by_feature[feature(key)].append(key)
        for old in removed:
            match(old, [key for key in by_feature[feature(old)] if key in added])
    for old in (key for key in removed if fast.total[key] >= _MIN_SAMPLES):
        caller = fast.main_caller(old)
        caller = renamed.get(caller, caller) if caller else None
        frequent = (key for key in added if slow.total[key] >= _MIN_SAMPLES)
        match(old, [key for key in frequent if slow.main_caller(key) == caller])
    return renamed


def _extracted_functions(
    fast: _FunctionTotals,
    slow: _FunctionTotals,
    renamed: dict[FunctionKey, FunctionKey],
    ratio: ConfidenceInterval,
) -> set[FunctionKey]:
    """Returns the new functions whose time was in their caller's own lines before."""
    old_keys = {new: old for old, new in renamed.items()}
    extracted = set()
    for key in slow.total.keys() - fast.total.keys() - old_keys.keys():
        if caller := slow.main_caller(key):
            before, after = fast.own[old_keys.get(caller, caller)], slow.own[caller]
            scale = ratio.high / slow.samples
            decrease = before / fast.samples - after * scale
            error = math.sqrt(before / fast.samples**2 + after * scale**2)
            if decrease > max(slow.own[key] * scale / 2, _STANDARD_ERRORS * error):
                extracted.add(key)
    return extracted


def match_stacks(
    fast: list[StackProfile], slow: list[StackProfile], ratio: ConfidenceInterval
) -> MatchedStacks:
    """Returns both sides' stacks in one table. `ratio` is the slower time over the faster time."""
    fast_totals, slow_totals = _FunctionTotals(fast), _FunctionTotals(slow)
    renamed = _renamed_functions(fast_totals, slow_totals)
    # The time of every other function is counted in its caller.
    kept = slow_totals.total.keys() - _extracted_functions(fast_totals, slow_totals, renamed, ratio)
    rows: dict[tuple[LineKey, ...], Any] = defaultdict(lambda: np.zeros(len(fast) + len(slow)))
    frames: dict[LineKey, StackFrame] = {}
    for column, profile in enumerate([*fast, *slow]):
        lines = [(renamed.get(_key(f), _key(f)), f.line_hash) for f in profile.frames]
        if column >= len(fast):
            frames.update(zip(lines, profile.frames, strict=True))
        for indexes, count in profile.stacks():
            rows[tuple(lines[i] for i in indexes if lines[i][0] in kept)][column] += count
    table = np.array(list(rows.values()))
    return MatchedStacks(list(rows), table[:, : len(fast)], table[:, len(fast) :], frames)
