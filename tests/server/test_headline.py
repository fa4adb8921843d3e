"""The figures beside a server's verdict agree with the verdict's ratio."""

import pytest

from matrix.compare.summary import Comparison, LoadFigures, Measurement, ServerFigures, Summary
from matrix.report.server_load import headline_figures


def load(mean_ms, median_ms):
    return {
        "mean_ms": mean_ms,
        "median_ms": median_ms,
        "p99_ms": 4 * mean_ms,
        "requests_per_second": 1e3 / mean_ms,
    }


def side(name, in_blocks, sustained):
    server = ServerFigures.model_construct(
        **in_blocks, sustained=LoadFigures.model_construct(**sustained)
    )
    return Measurement.model_construct(environment=name, workload="app", server=server)


@pytest.mark.parametrize(
    ("metric", "sustained", "expected"),
    [
        ("latency", False, "mean 10.0 → 30.0 ms, p50 6.75 → 7.95 ms, p99 44.0 → 124 ms"),
        ("latency", True, "mean 20.0 → 60.0 ms, p50 19.0 → 25.0 ms, p99 80.0 → 244 ms"),
        ("throughput", False, "100 → 33.3 requests a second"),
    ],
)
def test_the_first_figures_have_the_ratio_when_the_medians_do_not(metric, sustained, expected):
    sides = [side("a", load(11, 6.75), load(20, 19)), side("b", load(31, 7.95), load(61, 25))]
    comparison = Comparison.model_construct(
        workload="app",
        baseline="a",
        candidate="b",
        metric=metric,
        ratio=3,
        baseline_value=10,
        sustained=sustained,
    )
    assert headline_figures(Summary.model_construct(measurements=sides), comparison) == expected
