"""The search and its confirmation, on seeded, simulated timings."""

import math
import statistics
from dataclasses import replace

import pytest

from matrix.compare.verdict import judge_launches
from matrix.investigate.tuning.search import ChangesFailed, HalvingSearch
from matrix.metrics import METRICS
from tests.simulation import Noise
from tests.tuning_simulation import (
    THRESHOLDS,
    TOLERANCE,
    USELESS,
    SimulatedTrials,
    candidate,
    random_deployment,
)


def search(trials):
    return HalvingSearch(trials, TOLERANCE).run()


def labels(outcome):
    return [change.label for change in outcome.chosen]


@pytest.mark.parametrize("noise", [0.03, 0.15])
def test_a_tuned_deployment_gets_a_recommendation_in_under_1_run_of_100(noise):
    lucky = recommended = 0
    for seed in range(500):
        trials = SimulatedTrials(USELESS, seed, noise)
        if chosen := search(trials).chosen:
            lucky += 1
            recommended += trials.confirm(chosen)[0] == "gain"
    # The search alone often picks a lucky candidate, so the confirmation is what keeps the rate.
    assert lucky > 25
    assert recommended < 5


def test_the_confirmed_gain_does_not_include_the_winners_luck():
    searched, confirmed = [], []
    for seed in range(150):
        trials = SimulatedTrials({f"threads={n}": 1.3 for n in range(8)}, seed, noise=0.1)
        if (outcome := search(trials)).chosen:
            searched.append(outcome.estimates[outcome.chosen[0]])
            confirmed.append(math.log(trials.confirm(outcome.chosen)[1]))
    assert statistics.fmean(searched) > math.log(1.3) + 0.04
    assert statistics.fmean(confirmed) == pytest.approx(math.log(1.3), abs=0.02)


def test_the_search_comes_within_5_percent_of_the_best_in_9_runs_of_10():
    deployments = [random_deployment(seed, noise=0.03, launches=20) for seed in range(300)]
    hits = [d.speed(labels(search(d))) >= 0.95 * d.best_speed() for d in deployments]
    assert statistics.fmean(hits) >= 0.9


def test_winners_of_different_options_are_combined_and_each_has_its_own_gain():
    speedups = {"threads=1": 1.6, "threads=2": 1.2, "reuse": 2.1, "level": 0.8, "pools=1": 1}
    outcome = search(SimulatedTrials(speedups, noise=0.005, drift=0, indicated=("reuse",)))
    own = {change.label: math.exp(gain) for change, gain in outcome.own_gains.items()}
    assert own == pytest.approx({"reuse": 2.1, "threads=1": 1.6}, rel=0.03)


def test_a_change_that_a_later_change_makes_useless_is_removed():
    trials = SimulatedTrials(
        {"threads=1": 3, "spinning=0": 1.5},
        noise=0.005,
        drift=0,
        indicated=("spinning=0",),
        redundant=(("threads=1", "spinning=0"),),
    )
    assert labels(search(trials)) == ["threads=1"]
    assert trials.rounds[0] == [["spinning=0"]]


def test_a_failing_or_slow_candidate_is_launched_only_once():
    trials = SimulatedTrials({"crash": None, "slow": 0.5, "good": 1.1}, noise=0.01, drift=0)
    assert labels(search(trials)) == ["good"]
    launched = [label for combinations in trials.rounds for c in combinations for label in c]
    assert (launched.count("crash"), launched.count("slow")) == (1, 1)


def test_a_winner_that_fails_in_a_later_launch_gives_way_to_its_rival():
    class Flaky(SimulatedTrials):
        def run_round(self, base, others):
            if candidate("threads=1") in base:
                raise ChangesFailed
            return super().run_round(base, others)

    speedups = {"threads=1": 3, "threads=2": 2, "level": 1}
    trials = Flaky(speedups, noise=0.005, drift=0, indicated=("threads=1", "threads=2"))
    assert labels(search(trials)) == ["threads=2"]


@pytest.mark.parametrize(
    ("winner", "later", "is_launched"),
    [
        ("workers threads", "threads", False),
        ("workers threads", "workers", False),
        ("workers", "workers threads", False),
        ("threads", "workers threads", True),
    ],
)
def test_no_launch_undoes_a_part_of_a_chosen_change(winner, later, is_launched):
    def change(label):
        names = label.split()
        return replace(candidate(label), kind=names[0], controls=frozenset(names))

    trials = SimulatedTrials({winner: 2, later: 1}, noise=0.005, drift=0)
    trials.candidates = lambda base: [replace(change(later if base else winner), is_indicated=True)]
    assert labels(search(trials)) == [winner]
    assert ([[later]] in trials.rounds) == is_launched


def test_a_candidate_that_was_slow_while_the_model_was_reloaded_races_again():
    class Reloading(SimulatedTrials):
        def candidates(self, base):
            return [replace(candidate("reuse", True), kind="reload"), candidate("threads=2", True)]

        def speed(self, labels):
            labels = set(labels)
            return 0.7 if labels == {"threads=2"} else super().speed(labels)

    trials = Reloading({"reuse": 5, "threads=2": 1.6}, noise=0.005, drift=0)
    assert labels(search(trials)) == ["reuse", "threads=2"]


def test_a_gain_below_the_tolerance_gets_no_more_launches_and_is_not_called_noise():
    trials = SimulatedTrials({"pools=1": 1.15}, noise=0.005, drift=0)
    outcome = HalvingSearch(trials, tolerance=0.4).run()
    assert (outcome.chosen, outcome.is_noisy, len(trials.rounds)) == ((), False, 2)


def test_a_quiet_machine_rules_a_gain_out_and_a_noisy_one_says_that_it_cannot():
    def unsettled(noise):
        outcomes = [search(SimulatedTrials(USELESS, seed, noise, drift=0)) for seed in range(100)]
        return statistics.fmean(o.is_noisy for o in outcomes if not o.chosen)

    assert unsettled(0.01) == 0
    assert unsettled(0.25) > 0.8


@pytest.mark.parametrize("launches", [0, 1, 4])
def test_a_short_budget_is_kept_and_reported(launches):
    trials = SimulatedTrials(USELESS, noise=0.001, drift=0, launches=launches)
    outcome = search(trials)
    assert (outcome.chosen, outcome.ran_out) == ((), True)
    assert trials.launches >= 0


def test_slow_launches_go_to_the_first_gain_and_to_indicated_changes_only():
    def chosen(**arguments):
        speedups = {"reuse": 2, "threads=1": 1.5, "pools=1": 1.1}
        outcome = search(SimulatedTrials(speedups, noise=0.005, drift=0, reserved=60, **arguments))
        return labels(outcome), outcome.ran_out

    assert chosen(indicated=("reuse", "threads=1")) == (["reuse", "threads=1"], True)
    assert chosen() == (["reuse"], True)


def test_blocks_that_take_turns_also_keep_useless_recommendations_under_1_in_100():
    recommended = 0
    for seed in range(400):
        if not search(SimulatedTrials(USELESS, seed, noise=0.08)).chosen:
            continue
        noise, sides = Noise(seed, launch=0.05, block=0.1), ([], [])
        for turn in range(1, 17):
            for side, launch in zip(sides, noise.launches(turn, [10, 10], rounds=4), strict=True):
                side.append(launch)
            found = judge_launches(METRICS["latency"], THRESHOLDS, *sides, [])
            if found.verdict != "inconclusive":
                recommended += found.verdict == "faster"
                break
    assert recommended < 4


def test_one_slow_launch_of_the_reference_does_not_make_every_candidate_a_winner():
    class SlowOnce(SimulatedTrials):
        def run_round(self, base, others):
            luck = -0.2 if len(others[0]) < len(base) else 0 if self.rounds else 0.25
            return [gain + luck for gain in super().run_round(base, others)]

    speedups = {"threads=1": 1.2, "level": 0.95, "arena": 1, "pools=1": 1}
    assert labels(search(SlowOnce(speedups, noise=0.005, drift=0))) == ["threads=1"]


def test_one_unlucky_launch_does_not_remove_a_change_that_the_counters_point_to():
    class Unlucky(SimulatedTrials):
        def run_round(self, base, others):
            gains = super().run_round(base, others)
            return [
                0 if len(base) == 2 and other == (candidate("threads=1"),) else gain
                for other, gain in zip(others, gains, strict=True)
            ]

    speedups = {"threads=1": 7, "reuse": 1.3}
    trials = Unlucky(speedups, noise=0.005, drift=0, indicated=tuple(speedups), reserved=60)
    trials.expected_noise = 0.03
    assert labels(search(trials)) == ["threads=1", "reuse"]
