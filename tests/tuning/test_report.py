"""The first screen of the report of `tune`."""

from types import SimpleNamespace

import pytest

from matrix.investigate.findings.tuning import SideEffect, TunedChange, Tuning
from matrix.report.findings.tuning import sections


@pytest.mark.parametrize(("median", "is_explained"), [(15.7, True), (8.0, False)])
def test_a_gain_in_the_mean_with_a_higher_median_is_explained(median, is_explained):
    tuning = Tuning(
        workload="model",
        metric="latency",
        folder="",
        baseline="app",
        speedup=1.18,
        low=1.08,
        high=1.29,
        before=38.5,
        after=32.7,
        changes=[TunedChange(kind="threads", settings={"threads": "1"}, text="Use 1 thread.")],
        side_effects=[SideEffect(name="median", before=9.2, after=median)],
    )
    screen = sections(tuning, SimpleNamespace(summary=SimpleNamespace(warnings=[])))
    assert ("the median rises" in repr(screen)) == is_explained
