import math
import random
import statistics

import pytest

from matrix.compare.verdict import log_ratios
from matrix.investigate.cause_finder import CauseFinder
from matrix.investigate.experimenter import OutOfBudget
from matrix.metrics import METRICS
from tests.simulation import Noise

ROW = [f"c{n}" for n in range(32)]


class Simulated:
    """Each cause is a set of candidates that costs a factor once all of them are applied."""

    def __init__(
        self, causes, seed=0, unvariable=1.0, runnable=lambda names: True, budget=math.inf
    ):
        self.causes, self.unvariable, self.runnable, self.budget = (
            causes,
            unvariable,
            runnable,
            budget,
        )
        self.noise = Noise(seed)
        self.tried = []

    def cost(self, names):
        return math.prod(factor for cause, factor in self.causes.items() if set(cause) <= names)

    def note(self, hybrids):
        if len(self.tried) >= self.budget:
            raise OutOfBudget
        self.tried.append(hybrids)

    def estimate(self, base, others, launches):
        self.note([base, *others])
        turns = [
            self.noise.launches(n, [10 * self.cost(h) for h in (base, *others)], rounds=8)
            for n in range(launches)
        ]
        return [
            statistics.fmean(
                log_ratios(METRICS["latency"], [(turn[0], turn[n]) for turn in turns])[0]
            )
            if self.runnable(base) and self.runnable(other)
            else None
            for n, other in enumerate(others, start=1)
        ]

    def judge(self, base, others):
        self.note([base, *others])
        return [
            self.noise.verdict(self.cost(other) / self.cost(base), comparisons=len(others))
            if self.runnable(other)
            else None
            for other in others
        ]

    def measure_added(self, sets):
        return self.judge(frozenset(), sets)

    def rule_out(self, names, enough):
        return self.measure_added([names])[0]

    def measure_removed(self, sets):
        return self.judge(frozenset(ROW), [frozenset(ROW) - names for names in sets])

    def inquire(self, free=ROW, **manner):
        gap = self.noise.verdict(self.cost(set(ROW)) * self.unvariable)
        return CauseFinder(ROW, frozenset(free), gap, 0.03, self, **manner).run()


def names(outcomes):
    return {outcome.names for outcome in outcomes}


def trial(kind, seed):
    chance = random.Random(seed)
    first, second = chance.sample(ROW, 2)
    sets = {"one": [(first,)], "two": [(first,), (second,)], "together": [(first, second)]}[kind]
    simulated = Simulated({cause: chance.uniform(1.08, 1.6) for cause in sets}, seed)
    return names(simulated.inquire().causes) == set(map(frozenset, sets)), len(simulated.tried) + 1


@pytest.mark.parametrize(("kind", "most"), [("one", 10), ("two", 17), ("together", 16)])
def test_causes_among_32_are_found_exactly(kind, most):
    exact, measurements = zip(*(trial(kind, seed) for seed in range(100)), strict=True)
    print(
        f"{kind}: {sum(exact)} of 100, median {statistics.median(measurements)}, most {max(measurements)}"
    )
    assert sum(exact) >= 95 and statistics.median(measurements) <= most


def test_everything_else_is_cleared_and_nothing_is_left_unexplained():
    found = Simulated({("c9",): 1.5}).inquire()
    assert names(found.ruled_out) == {frozenset(ROW) - {"c9"}}
    assert found.causes[0].added.verdict == "slower" and found.causes[0].removed.verdict == "faster"
    assert not found.unexplained.excludes_one


def test_a_speed_up_is_explained_too():
    assert names(Simulated({("c3",): 0.6}).inquire().causes) == {frozenset(["c3"])}


def test_a_gap_that_no_candidate_makes_has_no_cause():
    found = Simulated({}, unvariable=1.4).inquire()
    assert found.causes == [] and found.unexplained.ratio == pytest.approx(1.4, rel=0.03)


def test_the_part_that_no_candidate_makes_is_unexplained():
    found = Simulated({("c3",): 1.3}, unvariable=1.2).inquire()
    assert names(found.causes) == {frozenset(["c3"])}
    assert found.unexplained.ratio == pytest.approx(1.2, rel=0.04)


def test_hybrids_that_cannot_be_built_are_stepped_round():
    simulated = Simulated(
        {("c20",): 1.5}, runnable=lambda applied: ("c15" in applied) == ("c16" in applied)
    )
    assert names(simulated.inquire().causes) == {frozenset(["c20"])}


def test_a_cause_that_cannot_be_removed_from_b_is_not_named():
    found = Simulated(
        {("c5",): 1.5}, runnable=lambda applied: applied != frozenset(ROW) - {"c5"}
    ).inquire()
    assert found.causes == [] and "cannot be removed" in found.unresolved[0].reason


def test_what_needs_no_build_is_searched_first():
    simulated = Simulated({("c2",): 1.5})
    simulated.inquire(free=ROW[:8])
    screened = simulated.tried[:-2]
    assert screened and all(hybrid <= set(ROW[:8]) for hybrids in screened for hybrid in hybrids)


def test_a_lead_that_the_budget_cut_off_is_named_but_is_no_cause():
    whole = Simulated({("c2",): 1.5})
    whole.inquire()
    found = Simulated({("c2",): 1.5}, budget=len(whole.tried) - 2).inquire()
    assert found.causes == [] and found.unresolved[0].names == {"c2"}
    assert "points here" in found.unresolved[0].reason


def test_a_spent_budget_leaves_all_unresolved():
    found = Simulated({("c2",): 1.5}, budget=3).inquire()
    assert found.causes == [] and names(found.unresolved) == {frozenset(ROW)}


def test_a_guilty_suspect_spares_the_search():
    simulated = Simulated({("c20",): 1.5})
    found = simulated.inquire(suspects=["c3", "c20"], is_brief=True)
    assert names(found.causes) == {frozenset(["c20"])}
    assert names(found.ruled_out) == {frozenset(ROW) - {"c20"}}
    assert len(simulated.tried) == 4


@pytest.mark.parametrize("causes", [{("c20",): 1.5}, {("c20",): 1.3, ("c3",): 1.3}])
def test_suspects_hide_no_other_cause(causes):
    for seed in range(20):
        found = Simulated(causes, seed).inquire(suspects=["c3", "c7"], is_brief=True)
        assert names(found.causes) == set(map(frozenset, causes))


def test_a_suspect_that_needs_a_partner_is_named_with_it():
    simulated = Simulated({("c3", "c20"): 1.5})
    found = simulated.inquire(suspects=["c3"], is_brief=True)
    assert names(found.causes) == {frozenset(["c3", "c20"])}
    assert not any("c20" in outcome.names for outcome in found.ruled_out)
    assert found.causes[0].added.interval.ratio == pytest.approx(1.5, rel=0.03)


@pytest.mark.parametrize("causes", [{("c3",): 1.5}, {("c3", "c20"): 1.5}])
def test_every_ratio_of_adding_comes_from_an_experiment_that_added_it(causes):
    simulated = Simulated(causes)
    found = simulated.inquire(suspects=["c3"], is_brief=True)
    for outcome in (*found.causes, *found.ruled_out):
        assert any(not tried[0] and outcome.names in tried[1:] for tried in simulated.tried)
        truth = simulated.cost(outcome.names)
        assert outcome.added.interval.ratio == pytest.approx(truth, rel=0.03)


@pytest.mark.parametrize("cause", [("c20",), ("c3",), ("c3", "c20")])
def test_explain_confirms_a_suspect_both_ways_or_searches_on(cause):
    simulated = Simulated({cause: 1.5})
    found = simulated.inquire(suspects=["c20"])
    assert names(found.causes) == {frozenset(cause)}
    assert [frozenset(), frozenset(cause)] in simulated.tried


@pytest.mark.parametrize("suspects", [["c1"], ["c1", "c2"]])
def test_suspects_that_no_experiment_has_pointed_to_are_not_tested_yet(suspects):
    found = Simulated({("c9",): 1.5}, budget=0).inquire(suspects=suspects)
    reasons = {outcome.names: outcome.reason for outcome in found.unresolved}
    assert reasons[frozenset(suspects)] == "not tested yet, because the budget ran out"
    assert not any("points here" in reason for reason in reasons.values())


def test_a_suspect_that_the_screening_has_found_is_pointed_to():
    found = Simulated({("c1",): 1.5}, budget=1).inquire(suspects=["c1", "c2"])
    assert names(o for o in found.unresolved if "points here" in o.reason) == {frozenset(["c1"])}


def test_a_cause_is_announced_before_the_rest_is_ruled_out():
    simulated, announced = Simulated({("c20",): 1.5}), []
    simulated.inquire(
        suspects=["c20"], on_cause=lambda cause: announced.append((cause, len(simulated.tried)))
    )
    assert announced == [({"c20"}, 2)] and len(simulated.tried) == 3


def test_a_suspect_that_cannot_be_removed_is_not_announced():
    announced = []
    simulated = Simulated({("c5",): 1.5}, runnable=lambda applied: len(applied) != len(ROW) - 1)
    simulated.inquire(suspects=["c5"], on_cause=announced.append)
    assert announced == []
