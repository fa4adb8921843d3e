"""The schedule goes on until each upgrade is settled at equal settings."""

import pytest

from matrix.report.upgrade import upgrade_sections
from tests.simulation import World


def measure(simulate, times):
    """`times` has the milliseconds of each release, at one thread and at two."""
    world = World()
    settings = {
        f"{version}-{threads}": {"launcher": "venv", "onnxruntime": version, "threads": threads}
        for version in times
        for threads in (1, 2)
    }
    subjects = [
        world.subject(name, times[own["onnxruntime"]][own["threads"] - 1])
        for name, own in settings.items()
    ]
    return simulate(world, subjects, settings=settings, upgrades=True)[1]


@pytest.mark.parametrize(("ms", "verdict"), [(5, True), (5.4, False)])
def test_two_candidates_that_beat_the_baseline_are_still_compared(simulate, ms, verdict):
    summary = measure(simulate, {"1.20.1": (10, 5), "1.21.0": (10, ms)})
    [found] = summary.upgrade_comparisons
    assert (found.baseline, found.candidate, found.not_slower) == ("1.20.1-2", "1.21.0-2", verdict)
    assert ("slower with threads=2" in str(upgrade_sections(summary))) != verdict


def test_in_a_large_matrix_both_sides_of_an_upgrade_are_in_one_group(simulate):
    summary = measure(simulate, {f"1.{minor}.0": (10, 5) for minor in range(18, 24)})
    assert [found.not_slower for found in summary.upgrade_comparisons] == [True] * 5
