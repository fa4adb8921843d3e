import pytest

from matrix.report.extra_tables import extra_tables
from matrix.results.run_folder import RunFolder
from matrix.summarize.run_summary import summarize
from tests.simulation import START, World


def outcome(summary):
    return {found.candidate: (found.verdict, found.launches) for found in summary.comparisons}


def test_each_candidate_stops_at_the_look_that_settles_it(simulate):
    world = World()
    run, summary = simulate(
        world, [world.subject("a"), world.subject("slow", 15), world.subject("alike")]
    )
    assert outcome(summary) == {"slow": ("slower", 4), "alike": ("same", 8)}
    assert len(run.launches.completed("stem", "a", control=True)) == 8
    assert not world.opened
    assert (summary.exit_code(check=False), summary.exit_code(check=True)) == (0, 1)
    run.save_manifest()
    assert summarize(RunFolder.open(run.folder)) == summary


def test_rounds_are_reshuffled_and_everyone_has_one_block_in_each(simulate):
    world = World()
    simulate(world, [world.subject("a"), world.subject("b")])
    order = [event[1] for event in world.events if event[0] == "block"]
    rounds = [tuple(order[start : start + 3]) for start in range(0, len(order), 3)]
    assert len(rounds) == 8 * 20 and all(len(set(workers)) == 3 for workers in rounds)
    assert len(set(rounds)) == 6


@pytest.mark.parametrize(("budget", "launches"), [(0.001, {4}), (5, {5, 6, 7})])
def test_the_budget_ends_the_run_but_never_the_first_look(simulate, budget, launches):
    world = World(noise=0.2, flicker=0.01)
    _, summary = simulate(world, [world.subject("a"), world.subject("b")], budget=budget)
    [(verdict, count)] = outcome(summary).values()
    assert verdict == "inconclusive" and count in launches
    assert "budget" in summary.comparisons[0].to_settle
    assert summary.exit_code(check=True) == 4


@pytest.mark.parametrize(
    ("other", "cores"),
    [
        ({"threads": 1}, [0, 1, 0, 1]),
        ({"threads": 2}, [None] * 4),
        ({"threads": 1, "cpuset": "1"}, [None] * 4),
    ],
)
def test_only_single_threads_share_a_rotating_core(simulate, other, cores):
    world = World()
    simulate(
        world, [world.subject("a", settings={"threads": 1}), world.subject("b", 15, settings=other)]
    )
    assert [event[2] for event in world.events if event[0] == "start"][::3] == cores


def test_a_quota_gets_blocks_of_many_periods(simulate):
    world = World()
    simulate(world, [world.subject("a"), world.subject("b", 20, period=0.1)])
    lengths = {event[1].name: event[2]["seconds"] for event in world.events if event[0] == "block"}
    assert lengths == {"a": 0.008, "b": 0.4}


def test_workers_that_do_not_fit_wait_for_a_group_of_their_own(simulate):
    world = World(memory=int(START["peak"] * 4.5))
    _, summary = simulate(
        world, [world.subject("a"), *(world.subject(f"b{n}", 15) for n in range(3))]
    )
    assert list(outcome(summary).values()) == [("slower", 4)] * 3
    assert max(event[3] for event in world.events if event[0] == "start") == 3
    assert summary.measurements[0].launches == 12


def test_a_large_matrix_runs_in_groups_that_each_hold_the_baseline(simulate):
    world = World()
    _, summary = simulate(
        world, [world.subject("a"), *(world.subject(f"b{n}", 15) for n in range(20))]
    )
    assert all(found.paired and found.verdict == "slower" for found in summary.comparisons)
    assert max(event[3] for event in world.events if event[0] == "start") == 10


def test_a_failure_midway_gives_no_verdict_and_spares_the_rest(simulate):
    world = World()
    run, summary = simulate(
        world, [world.subject("a"), world.subject("bad", fails_at=3), world.subject("b", 5)]
    )
    assert outcome(summary) == {"b": ("faster", 4)}
    assert (run.folder / summary.environments[1].log).read_text() == "last words"
    assert summary.exit_code(check=True) == 3


@pytest.mark.parametrize("failing", ["a", "b"])
def test_the_survivor_of_two_gets_one_short_launch(simulate, failing):
    world = World()
    _, summary = simulate(
        world, [world.subject(name, fails_at=int(name == failing)) for name in "ab"]
    )
    assert [(item.environment, item.launches) for item in summary.measurements] == [
        ("ab".replace(failing, ""), 1)
    ]
    assert summary.measurements[0].samples <= 5
    assert summary.comparisons == []


def test_another_machine_is_unpaired(simulate):
    world = World()
    subjects = [
        world.subject("a"),
        world.subject("near", 11, machine="x"),
        world.subject("far", 20, machine="x"),
    ]
    _, summary = simulate(world, subjects)
    assert outcome(summary) == {"near": ("inconclusive", 8), "far": ("slower", 4)}
    assert not any(found.paired for found in summary.comparisons)


def test_a_worker_that_cannot_be_frozen_is_reported(simulate):
    world = World()
    _, summary = simulate(world, [world.subject("a", freezes=False)])
    assert "could not be paused" in summary.environments[0].notes[0]
    assert summary.exit_code(check=True) == 4


def test_resuming_adds_only_what_is_unsettled(simulate):
    world = World()
    subjects = [world.subject("a"), world.subject("slow", 15), world.subject("alike")]
    run, _ = simulate(world, subjects, budget=0.001)
    _, summary = simulate(world, subjects, into=run)
    assert outcome(summary) == {"slow": ("slower", 4), "alike": ("same", 8)}


def two_axes(simulate, cells):
    """A cell's name is its values of X and Y."""
    world = World()
    settings = {name: {"env.X": name[0], "env.Y": name[1]} for name in cells}
    _, summary = simulate(
        world, [world.subject(*cell) for cell in cells.items()], settings=settings
    )
    return summary


def test_a_full_matrix_gives_each_axis_and_the_interaction(simulate):
    summary = two_axes(simulate, {"00": 10, "01": 10, "10": 12, "11": 24})
    assert [(e.settings, round(e.ratio, 1)) for e in summary.effects] == [
        ({"env.X": "1"}, 1.7),
        ({"env.Y": "1"}, 1.4),
    ]
    [together] = summary.interactions
    assert together.low < 2 < together.high and together.settings == {"env.X": "1", "env.Y": "1"}


def test_an_axis_that_speeds_up_reads_as_its_verdicts_do(simulate):
    summary = two_axes(simulate, {"00": 20, "01": 20, "10": 10, "11": 10})
    effects = dict(extra_tables(summary, "stem")[-1].rows)
    factor, direction, _ = effects["env.X=1"].split(maxsplit=2)
    assert (round(float(factor[:-1])), direction) == (2, "faster")
    assert effects["env.Y=1"].startswith("no clear effect")


def test_resuming_refuses_an_environment_that_has_changed(simulate):
    world = World()
    subjects = [world.subject("a"), world.subject("b")]
    run, _ = simulate(world, subjects, budget=0.001)
    world.version = "2"
    _, summary = simulate(world, subjects, into=run)
    assert "runtime has changed from 1" in summary.environments[0].error
    assert summary.comparisons == []


def test_slow_starts_do_not_use_up_the_budget(simulate):
    world = World()
    _, summary = simulate(world, [world.subject(name, load_seconds=20) for name in "ab"])
    assert outcome(summary) == {"b": ("same", 8)}
    assert summary.seconds > 8 * 3 * 20


def launches_to_confirm(simulate, ms, seed, **effort):
    world = World(noise=0.07, seed=seed)
    sides = [world.subject("a"), world.subject("b", ms)]
    _, summary = simulate(world, sides, control=False, rounds=4, max_launches=16, **effort)
    return outcome(summary)["b"]


def test_a_predicted_gain_is_confirmed_after_any_launch_from_the_fourth(simulate):
    usual, predicted = (
        [launches_to_confirm(simulate, 7.5, seed, confirms_gain=flag) for seed in range(12)]
        for flag in (False, True)
    )
    assert {verdict for verdict, _ in predicted} == {"faster"}
    assert min(count for _, count in predicted) == 4
    assert sum(count for _, count in predicted) < 0.8 * sum(count for _, count in usual)


def test_a_confirmation_stops_once_a_large_gain_is_ruled_out(simulate):
    results = [launches_to_confirm(simulate, 10, seed, confirms_gain=True) for seed in range(12)]
    assert "faster" not in {verdict for verdict, _ in results}
    assert sum(count for _, count in results) < 12 * 12
