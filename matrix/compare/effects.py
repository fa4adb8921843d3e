"""In a full matrix, the effect of each axis and of each two together."""

import itertools
import math
from collections.abc import Iterator

from matrix.compare.axes import axes_of
from matrix.compare.comparison import Series
from matrix.compare.emulation import emulator_of
from matrix.compare.intervals import Interval, quantile
from matrix.compare.summary import Effect
from matrix.compare.verdict import LOOKS, Standard, Verdict, log_ratios, pairs_of
from matrix.metrics import Metric

# For each axis, the position of an environment's value on it. The baseline's is 0.
Cell = tuple[int, ...]


class _Cells:
    """Each environment's log ratio to the baseline, launch by launch."""

    def __init__(self, everyone: list[Series], cells: list[Cell], metric: Metric) -> None:
        self.logs: dict[Cell, dict[str, float]] = {}
        for cell, series in zip(cells[1:], everyone[1:], strict=True):
            self.logs[cell] = {
                pair[0].turn: typical[0]
                for pair in pairs_of(everyone[0].launches, series.launches)
                if (typical := log_ratios(metric, [pair])[0])
            }

    def contrast(self, weights: dict[Cell, float], alpha: float) -> Interval:
        """Cells measured in one turn share the baseline's error, so a turn is the unit."""
        centre, by_turn = 0.0, dict[str, float]()
        used = {cell: logs for cell, logs in self.logs.items() if weights.get(cell)}
        for cell, logs in used.items():
            count = len(logs)
            mean = sum(logs.values()) / count
            centre += weights[cell] * mean
            for turn, log in logs.items():
                part = weights[cell] * (log - mean) / math.sqrt(count * (count - 1))
                by_turn[turn] = by_turn.get(turn, 0) + part
        error = math.sqrt(sum(part**2 for part in by_turn.values()))
        return Interval(centre, quantile(min(map(len, used.values())) - 1, alpha) * error)


def _weights(cells: list[Cell], levels: dict[int, int]) -> dict[Cell, float]:
    """The difference of differences over these axes, averaged over all the others."""
    signs = {
        cell: math.prod({0: -1, level: 1}.get(cell[axis], 0) for axis, level in levels.items())
        for cell in cells
    }
    repeats = sum(map(abs, signs.values())) / 2 ** len(levels)
    return {cell: sign / repeats for cell, sign in signs.items()}


def _choices(axes: list[list[dict[str, str]]], count: int) -> Iterator[dict[int, int]]:
    for chosen in itertools.combinations(range(len(axes)), count):
        for levels in itertools.product(*(range(1, len(axes[axis])) for axis in chosen)):
            yield dict(zip(chosen, levels, strict=True))


def effects(
    everyone: list[Series], metric: Metric, tolerance: float
) -> tuple[list[Effect], list[Effect]]:
    """`everyone` starts with the baseline. Gives the main effects and the clear interactions."""
    varied = axes_of([series.settings for series in everyone])
    axes = [axis.levels for axis in varied]
    cells = list(zip(*(axis.positions for axis in varied), strict=True))
    if len(axes) < 2 or not len(set(cells)) == len(cells) == math.prod(map(len, axes)):
        return [], []
    if any(emulator_of(series.description) for series in everyone):
        return [], []
    table = _Cells(everyone, cells, metric)
    if min(map(len, table.logs.values())) < LOOKS[0]:
        return [], []
    singles, doubles = list(_choices(axes, 1)), list(_choices(axes, 2))
    standard = Standard(tolerance, len(singles) + len(doubles))

    def effect(levels: dict[int, int]) -> Effect:
        interval = table.contrast(_weights(cells, levels), standard.alpha)
        # `same` would need the test of total times as well, which only a direct comparison has.
        verdict: Verdict = standard.direction(interval) or "inconclusive"
        return Effect(
            workload=everyone[0].workload,
            settings={k: v for axis, level in levels.items() for k, v in axes[axis][level].items()},
            ratio=interval.ratio,
            low=interval.low,
            high=interval.high,
            verdict=verdict,
        )

    together = [found for found in map(effect, doubles) if found.verdict != "inconclusive"]
    return list(map(effect, singles)), together
