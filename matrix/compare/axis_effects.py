"""Estimates the effect of each axis, and of each pair of axes, in a full matrix."""

import itertools
import math
from collections.abc import Iterator

from matrix.compare.axes import find_axes
from matrix.compare.emulation import emulator_of
from matrix.compare.intervals import ConfidenceInterval, t_quantile
from matrix.compare.series import ResultSeries
from matrix.compare.summary import Effect
from matrix.compare.verdict import INTERIM_ANALYSES, Thresholds, Verdict, log_ratios, pair_launches
from matrix.metrics import Metric

# The level of an environment on each axis. The baseline is at level 0 on every axis.
MatrixCell = tuple[int, ...]


class _CellRatios:
    """Holds each environment's log ratio to the baseline, for each launch round."""

    def __init__(
        self, all_series: list[ResultSeries], cells: list[MatrixCell], metric: Metric
    ) -> None:
        self.logs: dict[MatrixCell, dict[str, float]] = {}
        for cell, series in zip(cells[1:], all_series[1:], strict=True):
            self.logs[cell] = {
                pair[0].turn: typical[0]
                for pair in pair_launches(all_series[0].launches, series.launches)
                if (typical := log_ratios(metric, [pair])[0])
            }

    def contrast(self, weights: dict[MatrixCell, float], alpha: float) -> ConfidenceInterval:
        """Returns the confidence interval of a weighted sum of the cells' mean log ratios.

        Cells of one launch round share the baseline's error, so the errors are summed by round.
        """
        centre, error_by_round = 0.0, dict[str, float]()
        weighted_cells = {cell: logs for cell, logs in self.logs.items() if weights.get(cell)}
        for cell, logs in weighted_cells.items():
            count = len(logs)
            mean = sum(logs.values()) / count
            centre += weights[cell] * mean
            for launch_round, log in logs.items():
                part = weights[cell] * (log - mean) / math.sqrt(count * (count - 1))
                error_by_round[launch_round] = error_by_round.get(launch_round, 0) + part
        error = math.sqrt(sum(part**2 for part in error_by_round.values()))
        return ConfidenceInterval(
            centre, t_quantile(min(map(len, weighted_cells.values())) - 1, alpha) * error
        )


def _weights(cells: list[MatrixCell], levels: dict[int, int]) -> dict[MatrixCell, float]:
    """Returns cell weights for the effect of these levels, averaged over all other axes.

    For two axes, the effect is a difference of differences.
    """
    signs = {
        cell: math.prod({0: -1, level: 1}.get(cell[axis], 0) for axis, level in levels.items())
        for cell in cells
    }
    repeats = sum(map(abs, signs.values())) / 2 ** len(levels)
    return {cell: sign / repeats for cell, sign in signs.items()}


def _level_combinations(axes: list[list[dict[str, str]]], count: int) -> Iterator[dict[int, int]]:
    for chosen in itertools.combinations(range(len(axes)), count):
        for levels in itertools.product(*(range(1, len(axes[axis])) for axis in chosen)):
            yield dict(zip(chosen, levels, strict=True))


def compute_axis_effects(
    all_series: list[ResultSeries], metric: Metric, tolerance: float
) -> tuple[list[Effect], list[Effect]]:
    """Returns the main effects and the significant interactions.

    The first of `all_series` is the baseline. Both lists are empty unless the matrix is full.
    """
    matrix_axes = find_axes([series.settings for series in all_series])
    axes = [axis.levels for axis in matrix_axes]
    cells = list(zip(*(axis.positions for axis in matrix_axes), strict=True))
    if len(axes) < 2 or not len(set(cells)) == len(cells) == math.prod(map(len, axes)):
        return [], []
    if any(emulator_of(series.fingerprint) for series in all_series):
        return [], []
    table = _CellRatios(all_series, cells, metric)
    if min(map(len, table.logs.values())) < INTERIM_ANALYSES[0]:
        return [], []
    singles, doubles = list(_level_combinations(axes, 1)), list(_level_combinations(axes, 2))
    thresholds = Thresholds(tolerance, len(singles) + len(doubles))

    def effect(levels: dict[int, int]) -> Effect:
        interval = table.contrast(_weights(cells, levels), thresholds.alpha)
        # The verdict `same` also needs the test of total times, which only a direct comparison has.
        verdict: Verdict = thresholds.significant_verdict(interval) or "inconclusive"
        return Effect(
            workload=all_series[0].workload,
            settings={k: v for axis, level in levels.items() for k, v in axes[axis][level].items()},
            ratio=interval.ratio,
            low=interval.low,
            high=interval.high,
            verdict=verdict,
        )

    interactions = [
        interaction for interaction in map(effect, doubles) if interaction.verdict != "inconclusive"
    ]
    return list(map(effect, singles)), interactions
