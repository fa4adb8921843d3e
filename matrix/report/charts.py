"""Computes the geometry of the HTML report's charts, in percent of their width.

The charts' text is ordinary HTML, which the templates write.
"""

import math
from dataclasses import dataclass

import numpy as np

from matrix.compare.summary import Comparison
from matrix.report import gap_breakdown, words
from matrix.report.run_details import EnvironmentTimings

# An interval from two launches can span powers of ten, and would make all others look tiny.
_MAX_INTERVAL_FACTOR = 4
_MARGIN = 0.06
_BARS, _BINS, _POINTS = 8, 48, 160
_HEIGHT = 20


@dataclass(frozen=True)
class ChartScale:
    """A linear scale that maps the values from `minimum` to `maximum` onto 0% to 100%."""

    minimum: float
    maximum: float

    def position_of(self, value: float) -> float:
        percent = 100 * (value - self.minimum) / ((self.maximum - self.minimum) or 1)
        return round(min(100, max(0, percent)), 1)

    def box_style(self, one: float, other: float) -> str:
        """Returns the CSS style of a box that spans the two values."""
        left, right = sorted(map(self.position_of, (one, other)))
        return f"left:{left}%;width:{right - left:.1f}%"


class RatioAxis:
    """A logarithmic axis, so that a gain and a loss of one size are equally far from 1."""

    def __init__(self, comparisons: list[Comparison], tolerance: float) -> None:
        self._band = 1 / (1 + tolerance), 1 + tolerance
        ends = [*self._band]
        for comparison in comparisons:
            if comparison.ratio and comparison.low and comparison.high:
                ends += (
                    max(comparison.low, comparison.ratio / _MAX_INTERVAL_FACTOR),
                    min(comparison.high, comparison.ratio * _MAX_INTERVAL_FACTOR),
                )
        least, most = math.log(min(ends)), math.log(max(ends))
        margin = (most - least) * _MARGIN
        self._scale = ChartScale(least - margin, most + margin)
        self.is_drawn = len(ends) > len(self._band)

    def position_of(self, ratio: float) -> float:
        return self._scale.position_of(math.log(ratio))

    def box_style(self, low: float, high: float) -> str:
        return self._scale.box_style(math.log(low), math.log(high))

    @property
    def tolerance_band(self) -> str:
        return self.box_style(*self._band)

    @staticmethod
    def end_labels(metric: str) -> list[str]:
        """Returns the axis's only labels. A number at the end would be mistaken for a result."""
        return [f"← {words.direction(metric, 'faster')}", f"{words.direction(metric, 'slower')} →"]


@dataclass(frozen=True)
class LayerBar:
    """One layer's bar in the chart of the largest changes."""

    name: str
    figure: str
    # `slower`, `faster`, or `unclear` if the confidence interval includes zero.
    kind: str
    box: str
    interval: str
    zero: float


def layer_bars(comparison: Comparison) -> list[LayerBar]:
    """Returns bars for the largest changes. Changes in the direction of the gap come first."""
    complete = [layer for layer in comparison.layers if gap_breakdown.has_both_times(layer)]
    by_size = sorted(complete, key=lambda layer: -abs(layer.gap_ms))
    largest = [
        layer for layer in by_size[:_BARS] if abs(layer.gap_ms) > abs(by_size[0].gap_ms) / 100
    ]
    largest.sort(key=lambda layer: layer.gap_ms * (1 if (comparison.ratio or 1) < 1 else -1))
    ends = [
        0,
        *(end or 0 for layer in largest for end in (layer.gap_ms, layer.low_ms, layer.high_ms)),
    ]
    scale = ChartScale(min(ends), max(ends))
    return [
        LayerBar(
            gap_breakdown.label(layer),
            f"{words.signed(layer.gap_ms)} {words.time_unit(comparison)}".rstrip()
            + ("" if gap_breakdown.is_significant(layer) else ", in noise"),
            "unclear"
            if not gap_breakdown.is_significant(layer)
            else "slower"
            if layer.gap_ms > 0
            else "faster",
            scale.box_style(0, layer.gap_ms),
            scale.box_style(layer.low_ms or layer.gap_ms, layer.high_ms or layer.gap_ms),
            scale.position_of(0),
        )
        for layer in largest
    ]


@dataclass(frozen=True)
class TimingChart:
    """One environment's timings, as SVG paths in a box of 100 by 20 units."""

    name: str
    histogram: str
    series: str


def _histogram(times: list[float], scale: ChartScale) -> str:
    counts, _ = np.histogram([scale.position_of(ms) for ms in times], _BINS, (0, 100))
    width = 100 / _BINS
    return "".join(
        f"M{position * width:.1f} {_HEIGHT}v-{max(1, _HEIGHT * count / counts.max()):.1f}"
        f"h{0.85 * width:.1f}V{_HEIGHT}z"
        for position, count in enumerate(counts)
        if count
    )


def _series(
    launches: list[tuple[int, list[float]]], x_scale: ChartScale, y_scale: ChartScale
) -> str:
    """Returns the SVG path of the blocks' times in order.

    If there are too many blocks, each point is the slowest of several blocks.
    """
    step = math.ceil(sum(len(blocks) for _, blocks in launches) / _POINTS)
    return "".join(
        "M"
        + " ".join(
            f"{x_scale.position_of(start + n)} "
            f"{_HEIGHT * (1 - y_scale.position_of(max(blocks[n : n + step])) / 100):.1f}"
            for n in range(0, len(blocks), step)
        )
        for start, blocks in launches
        if blocks
    )


def timing_charts(timings: list[EnvironmentTimings]) -> tuple[ChartScale, list[TimingChart]]:
    """Returns a shared scale that starts at zero, and a chart for each environment.

    The scale ends below the rarest stalls, which are drawn at the end of the scale.
    """
    scale = ChartScale(
        0, max(float(np.quantile(timing.quantiles_ms, 0.98)) for timing in timings) * 1.1
    )
    x_scale = ChartScale(
        0, max(start + len(blocks) for timing in timings for start, blocks in timing.launches)
    )
    return scale, [
        TimingChart(
            timing.environment,
            _histogram(timing.quantiles_ms, scale),
            _series(timing.launches, x_scale, scale),
        )
        for timing in timings
    ]
