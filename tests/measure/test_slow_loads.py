"""What the schedule leaves out for a model that loads slowly, on simulated timings."""

from collections import Counter

import pytest

from tests.simulation import World

SLOW = {"load_ms": 1200}


def measure(simulate, ms, world=None, new=SLOW, **more):
    world = world or World()
    subjects = [world.subject("old", **SLOW), world.subject("new", ms, **new)]
    _, summary = simulate(world, subjects, **more)
    return summary, Counter(event[0] for event in world.events)


def test_a_large_gap_needs_no_control_and_loads_side_by_side(simulate):
    summary, events = measure(simulate, 15)
    assert summary.comparisons[0].verdict == "slower"
    assert (events["start"], events["preload"]) == (3 + 3 * 2, 3 * 2)
    assert [item.load_ms for item in summary.measurements] == [1200, 1200]


@pytest.mark.parametrize("ms", [10, 10.6])
def test_a_small_gap_keeps_its_control(simulate, ms):
    summary, events = measure(simulate, ms)
    assert events["start"] == 3 * summary.comparisons[0].launches


def test_a_gap_in_load_time_is_still_timed_and_reported(simulate):
    summary, events = measure(simulate, 15, new={"load_ms": 2400})
    assert not events["preload"]
    assert "load" in [gap.metric for gap in summary.comparisons[0].other_gaps]


def test_models_load_one_at_a_time_where_memory_is_short(simulate):
    assert not measure(simulate, 15, World(memory=2**30 + 2**28))[1]["preload"]


def test_identical_sides_on_a_very_noisy_machine_are_still_not_told_apart(simulate):
    verdicts = [
        measure(simulate, 10, World(seed, noise=0.25, flicker=0.01), max_launches=4)[0]
        .comparisons[0]
        .verdict
        for seed in range(60)
    ]
    assert set(verdicts) == {"inconclusive"}
