"""Renders a report as CSV."""

import csv
import io
from collections.abc import Iterable

from matrix.compare.summary import Summary
from matrix.report.failures import error_with_advice
from matrix.report.text import printable

_COMPARISON_FIELDS = ("baseline", "metric", "verdict", "ratio", "low", "high", "paired", "outputs")
_MEASUREMENT_FIELDS = (
    *("launches", "samples", "mean_ms", "median_ms", "stdev_ms", "p95_ms", "p99_ms", "max_ms"),
    *("fps", "cpu_ms", "load_ms", "first_ms", "peak_memory_mb", "runtime", "provider"),
)
_SERVER_FIELDS = ("requests", "errors", "requests_per_second", "generator_cpu_ms")
_PAIR_FIELDS = ("workload", "baseline", "candidate")
_LAYER_FIELDS = ("name", "op", "baseline_ms", "candidate_ms", "low_ms", "high_ms", "share")


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = printable(value)
    # A spreadsheet would run a cell that starts with one of these characters as a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _csv(rows: Iterable[Iterable[object]]) -> str:
    buffer = io.StringIO()
    # Text is quoted, because a spreadsheet that splits at `;` would otherwise split the text.
    writer = csv.writer(buffer, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_cell, row) for row in rows)
    return buffer.getvalue()


def _values(record: object, names: Iterable[str]) -> list[object]:
    return [getattr(record, name) if record else None for name in names]


def render_csv(summary: Summary) -> str:
    """Returns a row for each environment and workload, also for environments with no result."""
    compared = {
        (comparison.workload, comparison.candidate): comparison
        for comparison in summary.comparisons
    }
    axes = list(
        dict.fromkeys(key for environment in summary.environments for key in environment.settings)
    )
    # This optional column comes last, so that the other columns keep their positions.
    gate = (
        ["not_slower"]
        if any(comparison.not_slower is not None for comparison in summary.comparisons)
        else []
    )
    served = _SERVER_FIELDS if any(figures.server for figures in summary.measurements) else ()
    rows: list[list[object]] = [
        [
            *(
                "workload",
                "environment",
                "status",
                *_COMPARISON_FIELDS,
                *_MEASUREMENT_FIELDS,
                "error",
            ),
            *(f"settings.{key}" for key in axes),
            *gate,
            *(f"server.{name}" for name in served),
        ]
    ]
    for environment in summary.environments:
        measurements = [
            measurement
            for measurement in summary.measurements
            if measurement.environment == environment.name
        ]
        for measured in measurements or [None]:  # type: ignore[list-item]
            workload = measured.workload if measured else ""
            rows.append(
                [
                    *(workload, environment.name, environment.status),
                    *_values(compared.get((workload, environment.name)), _COMPARISON_FIELDS),
                    *_values(measured, _MEASUREMENT_FIELDS),
                    error_with_advice(environment),
                    *map(environment.settings.get, axes),
                    *_values(compared.get((workload, environment.name)), gate),
                    *_values(measured and measured.server, served),
                ]
            )
    return _csv(rows)


def render_layers_csv(summary: Summary) -> str:
    """Returns a row for each layer of each comparison."""
    rows = (
        [*_values(comparison, _PAIR_FIELDS), *_values(layer, _LAYER_FIELDS)]
        for comparison in summary.comparisons
        for layer in comparison.layers
    )
    return _csv([[*_PAIR_FIELDS, *_LAYER_FIELDS], *rows])
