"""No verdict that the heap's other state contradicts."""

import pytest

from matrix.report import verdicts
from matrix.results.run_folder import RunFolder
from matrix.summarize.run_summary import summarize
from tests.simulation import World


def compared(simulate, a, b, **how):
    world = World()
    run, summary = simulate(world, [world.subject("a", **a), world.subject("b", **b)], **how)
    run.save_manifest()
    assert summarize(RunFolder.open(run.folder)) == summary
    return run, summary, summary.comparisons[0]


@pytest.mark.parametrize("ms", [12.5, 10])
def test_a_verdict_that_the_other_state_contradicts_is_withheld(simulate, ms):
    _, summary, found = compared(simulate, {"faults": 2500}, {"ms": ms})
    assert found.verdict == "inconclusive" and found.heap.decides and found.launches <= 8
    assert found.heap.kept.ratio == pytest.approx(ms / 10, rel=0.02)
    assert found.heap.returned.ratio == pytest.approx(ms / 15, rel=0.02)
    said = verdicts.standalone_verdict(found, summary.tolerance)
    assert "depends on how the heap is managed" in said and "2,500 → 0 page faults" in said
    assert "MALLOC_TRIM_THRESHOLD_" in said and summary.exit_code(check=True) == 4


def test_a_verdict_that_both_states_give_stands_with_both_ratios(simulate):
    _, _, found = compared(simulate, {}, {"ms": 12, "faults": 2500})
    assert found.verdict == "slower" and not found.heap.decides
    assert "0 → 2,500 page faults" in verdicts.essential_caveats(found)[0]


def test_page_faults_that_are_alike_cost_no_time(simulate):
    run, _, found = compared(simulate, {"faults": 2500}, {"faults": 2510})
    assert found.verdict == "same" and not found.heap
    assert not any(launch.returning for launch in run.launches.completed("stem", "b"))


def test_a_gap_from_an_allocator_setting_is_taken_as_it_is(simulate):
    _, _, found = compared(simulate, {"faults": 3000}, {"faults": 2500, "own_allocator": True})
    assert found.verdict == "slower" and found.ratio == pytest.approx(1.5, rel=0.02)


def test_a_setting_that_keeps_the_buffers_is_not_called_the_same(simulate):
    _, _, found = compared(simulate, {"faults": 2500}, {"own_allocator": True})
    assert found.heap.decides


@pytest.mark.parametrize(("a", "b", "passes"), [(2500, 0, True), (0, 2500, None)])
def test_the_gate_needs_both_states(simulate, a, b, passes):
    _, _, found = compared(simulate, {"faults": a}, {"faults": b}, not_slower=True)
    assert found.not_slower is passes


def test_the_layout_changes_between_launches_and_not_between_sides(simulate):
    world = World()
    simulate(world, [world.subject("a"), world.subject("b", 15)])
    layouts = [event[4] for event in world.events if event[0] == "start"]
    assert layouts[::3] == layouts[1::3] == layouts[2::3] and len(set(layouts)) == 4
