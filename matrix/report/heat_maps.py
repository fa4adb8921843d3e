"""Builds the HTML report's heat maps, which arrange the ratios of a matrix in a grid."""

import math
from dataclasses import dataclass

from matrix.compare.axes import MatrixAxis
from matrix.compare.summary import Comparison, Summary
from matrix.report import axis_effects

# The ratio at which a cell has its full colour.
_FULL_COLOUR_RATIO = 2.0


@dataclass(frozen=True)
class HeatMapCell:
    # A verdict, `baseline`, `failed`, `skipped` or `not compared`.
    status: str
    comparison: Comparison | None = None

    @property
    def strength(self) -> float:
        """The intensity of the cell's colour, from 0 to 1."""
        ratio = self.comparison.ratio if self.comparison else None
        if not ratio or self.status not in ("slower", "faster"):
            return 0
        return min(1, abs(math.log(ratio, _FULL_COLOUR_RATIO)))


@dataclass(frozen=True)
class HeatMap:
    columns: list[str]
    rows: dict[str, list[HeatMapCell | None]]


def _cells(summary: Summary, workload: str) -> dict[str, HeatMapCell]:
    cells = {
        environment.name: HeatMapCell(
            "not compared" if environment.status == "ok" else environment.status
        )
        for environment in summary.environments
    }
    for comparison in summary.comparisons:
        if comparison.workload == workload:
            cells[comparison.baseline] = HeatMapCell("baseline")
            cells[comparison.candidate] = HeatMapCell(comparison.verdict, comparison)
    return cells


def _labels(axis: MatrixAxis) -> list[str]:
    """Returns each environment's value on the axis, as a label."""
    names = axis_effects.level_names(axis)
    return [names[position] for position in axis.positions]


def axes_heat_map(summary: Summary, workload: str) -> HeatMap | None:
    """Returns a heat map over the axes, or None if the environments fill too little of the grid."""
    matrix_axes = axis_effects.varied_axes(summary)
    axes = list(map(_labels, sorted(matrix_axes, key=lambda axis: len(axis.levels))))
    if len(axes) < 2 or len({comparison.baseline for comparison in summary.comparisons}) != 1:
        return None
    across, down = axes[0], list(map(", ".join, zip(*axes[1:], strict=True)))
    coordinates = zip(down, across, strict=True)
    grid = dict(zip(coordinates, _cells(summary, workload).values(), strict=True))
    columns = list(dict.fromkeys(across))
    if len(grid) < len(down) or 3 * len(grid) < 2 * len(columns) * len(set(down)):
        return None
    rows = {row: [grid.get((row, column)) for column in columns] for row in down}
    return HeatMap(columns, rows)


def workload_heat_map(summary: Summary) -> HeatMap | None:
    """Returns a heat map of workloads by environments, or None if there is only one workload."""
    workloads = list(dict.fromkeys(comparison.workload for comparison in summary.comparisons))
    if len(workloads) < 2:
        return None
    names = [environment.name for environment in summary.environments]
    return HeatMap(names, {name: [*_cells(summary, name).values()] for name in workloads})
