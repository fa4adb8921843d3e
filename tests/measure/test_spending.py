"""Time goes only where there is doubt, and the budget is kept or declared lost."""

import collections
import re

import pytest

from matrix.investigate.experimenter import ExperimentResult
from matrix.report.csv_report import render_csv
from matrix.report.junit import render_junit
from matrix.report.view import Report
from matrix.results.run_folder import RunFolder
from matrix.summarize.run_summary import measured_series, summarize
from matrix.work.base import Work
from matrix.work.server import ServerWork
from tests.simulation import SimulatedModel, World


def rounds(run):
    return [len(launch.blocks) for launch in run.launches.completed("stem", "b")]


def settled(run):
    launches = run.launches.completed("stem", "b")
    return [block.lanes[0].settled for launch in launches for block in launch.blocks]


def pair(world, a=10, b=10, **habits):
    return [world.subject("a", a, **habits), world.subject("b", b, **habits)]


def counted(run):
    return run.manifest.seconds - run.manifest.starting_seconds


def test_a_large_gap_on_a_slow_model_takes_few_inferences(simulate):
    world = World(flicker=0.03)
    run, summary = simulate(world, pair(world, 80, 120))
    assert summary.comparisons[0].verdict == "slower"
    assert rounds(run) == [4] * 4 and not any(settled(run))


def test_fast_flicker_gets_longer_launches(simulate):
    world = World(flicker=0.06)
    run, summary = simulate(world, pair(world, 10, 10.6))
    assert summary.comparisons[0].verdict == "slower" and len(rounds(run)) <= 8
    assert min(rounds(run)[:4]) > 25


def test_a_slow_first_fingerprint_does_not_shorten_the_second_launch(simulate, monkeypatch):
    describe = SimulatedModel.describe

    def describe_slowly(model, request):
        model.world.now += 2
        return describe(model, request)

    monkeypatch.setattr(SimulatedModel, "describe", describe_slowly)
    world = World(flicker=0.06)
    run, _ = simulate(world, pair(world, 60, 63), budget=30)
    assert rounds(run)[1] >= 8


@pytest.mark.parametrize(("ms", "expected"), [(20, True), (10, False)])
def test_a_large_gap_in_every_launch_is_worth_more_launches(simulate, ms, expected):
    world = World(noise=0.15)
    run, summary = simulate(world, pair(world, 10, ms), max_launches=4, control=False)
    assert summary.comparisons[0].verdict == "inconclusive"
    assert ExperimentResult(run, measured_series(run, "stem")).is_nearly_decided("b") == expected


def test_noise_between_launches_gets_no_long_launches(simulate):
    world = World(noise=0.1, flicker=0.06)
    run, _ = simulate(world, pair(world))
    assert len(rounds(run)) > 8 and max(rounds(run)[8:]) == 20


@pytest.mark.parametrize(
    ("ms", "habits", "counts"),
    [
        (10, {"cold": 1.005}, True),
        (10, {"cold": 1.05}, False),
        (1, {"cold": 1.0}, False),
        (80, {"period": 0.1}, False),
        (80, {"settings": {"pace": "5fps"}}, False),
        (80, {"settings": {"device": "cuda"}}, False),
    ],
)
def test_the_first_inference_counts_only_where_it_is_not_cold(simulate, ms, habits, counts):
    world = World()
    run, _ = simulate(world, pair(world, ms, ms, **habits))
    assert set(settled(run)[8:]) == {0 if counts else 1}


def test_one_cold_side_keeps_the_uncounted_inference_on_all(simulate):
    world = World()
    run, summary = simulate(world, [world.subject("a", cold=1), world.subject("b", cold=1.1)])
    assert all(settled(run)) and summary.comparisons[0].verdict == "same"


@pytest.mark.parametrize(("ms", "budget"), [(10, 3), (300, 30), (10_000, 600)])
def test_a_budget_that_can_hold_the_first_look_is_kept(simulate, ms, budget):
    world, notes = World(flicker=0.1), []
    run, _ = simulate(world, pair(world, ms, ms), budget=budget, notes=notes)
    assert len(rounds(run)) >= 4 and budget / 2 < counted(run) < budget * 1.05
    assert not any("cannot fit" in text for _, text in notes)


def test_a_budget_that_cannot_is_announced_after_one_load(simulate):
    world, notes = World(), []
    run, _ = simulate(world, pair(world, 10_000, 10_000, load_seconds=20), budget=30, notes=notes)
    when, text = notes[0]
    assert when == 20 and "cannot fit the budget of 30 s" in text
    assert rounds(run) == [2] * 4


@pytest.mark.parametrize(
    ("ms", "seconds", "verdict", "passes"),
    [(10, 7, "same", 1), (10, 1, "same", 4), (15, 7, "slower", 4)],
)
def test_costly_layer_passes_are_only_for_a_gap(simulate, ms, seconds, verdict, passes):
    world, notes = World(), []
    run, summary = simulate(
        world, pair(world, 10, ms, layer_seconds=seconds), budget=30, notes=notes
    )
    assert summary.comparisons[0].verdict == verdict
    assert sum(bool(launch.profile) for launch in run.launches.completed("stem", "b")) == passes
    assert any("only if there is a gap" in text for _, text in notes) == (seconds == 7)


def test_the_estimate_counts_loading(simulate):
    world, notes = World(), []
    simulate(world, pair(world, 10, 15, load_seconds=9), notes=notes)
    [(_, text)] = notes
    assert int(re.search(r"about (\d+) s", text)[1]) == pytest.approx(world.now, rel=0.1)
    assert "The budget leaves out" in text


def test_the_gate_settles_before_a_same_could(simulate):
    world = World()
    run, summary = simulate(world, pair(world), not_slower=True)
    [found], report = summary.comparisons, Report(summary)
    assert (found.verdict, found.not_slower, found.launches) == ("inconclusive", True, 4)
    assert summary.exit_code(check=True) == 0 and found.to_settle is None
    assert report.verdict_sentences[0].startswith("b is not slower than a by more than 3%")
    assert [row.rpartition(",")[2] for row in render_csv(summary).splitlines()] == [
        '"not_slower"',
        '""',
        "True",
    ]
    assert 'skipped="0"' in render_junit(report)
    run.save_manifest()
    assert summarize(RunFolder.open(run.folder)) == summary


@pytest.mark.parametrize(
    ("ms", "answer", "code"), [(15, False, 1), (7, True, 0), (9.85, True, 0), (10.6, False, 1)]
)
def test_the_gate_is_one_sided(simulate, ms, answer, code):
    world = World()
    _, summary = simulate(world, pair(world, 10, ms), not_slower=True)
    assert (summary.comparisons[0].not_slower, summary.exit_code(check=True)) == (answer, code)
    assert summary.comparisons[0].launches == 4


@pytest.mark.parametrize(("ms", "with_control"), [(10, 1), (10.6, 4)])
def test_the_gate_keeps_its_control_only_against_a_false_alarm(simulate, ms, with_control):
    world = World()
    run, _ = simulate(world, pair(world, 10, ms), not_slower=True)
    assert len(run.launches.completed(run.manifest.workloads[0], "a", control=True)) == with_control


def test_a_gate_that_was_cut_short_stays_open(simulate):
    world = World()
    _, summary = simulate(world, pair(world), not_slower=True, budget=0.001)
    assert summary.comparisons[0].not_slower is None and summary.exit_code(check=True) == 4
    assert "--not-slower --resume" in summary.comparisons[0].to_settle


def test_the_schedule_keeps_the_error_rates(simulate):
    def tally(ms=10, not_slower=False, **habits):
        found = collections.Counter()
        for seed in range(20):
            world = World(seed, noise=0.008, flicker=0.03)
            subjects = [world.subject("a", cold=1.01), world.subject("b", ms, cold=1.01, **habits)]
            [one] = simulate(world, subjects, not_slower=not_slower, budget=8)[1].comparisons
            found[one.not_slower if not_slower else one.verdict] += 1
        return found

    assert tally()["same"] >= 18
    assert tally(10.5)["slower"] == 20
    assert tally(stalls=1 / 40)["same"] <= 1
    assert tally(not_slower=True, stalls=1 / 33)[True] <= 1


@pytest.fixture
def starts_use_budget(monkeypatch):
    """Gives the simulated work the budget rule of a server."""
    monkeypatch.setattr(Work, "start_uses_budget", ServerWork.start_uses_budget)


@pytest.mark.parametrize(("start", "has_verdict"), [(2, True), (8, False)])
def test_a_set_budget_counts_the_starts_of_a_server(
    simulate, starts_use_budget, start, has_verdict
):
    world, notes = World(), []
    subjects = pair(world, 10, 20, load_seconds=start)
    _, summary = simulate(world, subjects, budget=60, limit=60, notes=notes)
    assert world.now <= 60
    assert summary.comparisons[0].verdict == ("slower" if has_verdict else "inconclusive")
    assert not any("leaves out" in text or "still run" in text for _, text in notes)


def test_a_noisy_server_stops_at_a_set_budget(simulate, starts_use_budget):
    world = World(noise=0.1)
    simulate(world, pair(world, load_seconds=2), budget=60, limit=60)
    assert 40 < world.now <= 61


def test_a_default_budget_waits_for_a_server_that_starts_slowly(simulate, starts_use_budget):
    world = World()
    _, summary = simulate(world, pair(world, 10, 20, load_seconds=60))
    assert summary.comparisons[0].verdict == "slower"
