"""The search over a history, on simulated times."""

import math
import random
import statistics
from types import SimpleNamespace

import pytest

from matrix.compare.intervals import paired_interval
from matrix.compare.verdict import Judgement, Thresholds
from matrix.investigate.bisect import _Bisector
from matrix.investigate.findings.base import MeasuredRatio
from matrix.investigate.findings.bisection import Bisection
from matrix.investigate.history import History
from matrix.progress import Progress

THRESHOLDS = Thresholds(0.05)


class Simulated(History):
    """A history in which `steps` slow down all their descendants. It also plays the experimenter."""

    kind, package = "commit", "app"

    def __init__(self, steps, broken=(), parents=None, noise=0.02, stalls=0.0, seed=0):
        self.set_sequence([str(number) for number in range(64)])
        if parents:
            self.parents, self.bad = parents, next(reversed(parents))
        self.steps, self.broken, self.noise, self.stalls = steps, broken, noise, stalls
        self.random, self.launches, self.drift = random.Random(seed), 0, 0

    def environment_at(self, version):
        return SimpleNamespace(name=version)

    def ancestors(self, version):
        return {version}.union(*map(self.ancestors, self.parents.get(version, ())))

    def launch(self, version):
        self.launches += 1
        level = sum(math.log(self.steps.get(own, 1)) for own in self.ancestors(version))
        stall = 0.35 * (self.random.random() < self.stalls)
        return level + self.drift + stall + self.random.gauss(0, self.noise)

    def screen(self, environments, launches):
        names = [own.name for own in environments]
        times = {
            n: [self.launch(n) for _ in range(launches)] for n in names if n not in self.broken
        }

        def log_ratios(name):
            return [b - a for a, b in zip(times.get(names[0], ()), times[name], strict=False)]

        def judgement(name):
            if not log_ratios(name):
                return None
            interval = paired_interval(log_ratios(name), THRESHOLDS.alpha)
            verdict = THRESHOLDS.significant_verdict(interval) or "inconclusive"
            return Judgement(verdict, interval, launches)

        described = SimpleNamespace(fingerprint=SimpleNamespace(facts={}, loaded=[]))
        return SimpleNamespace(
            times=times,
            log_ratios=log_ratios,
            judgement=judgement,
            estimate=lambda name: statistics.fmean(log_ratios(name) or [0]),
            failure=lambda name: "it crashed",
            series=dict.fromkeys(times, described),
            run=SimpleNamespace(manifest=SimpleNamespace(tolerance=0.05, baseline=names[0])),
        )

    def launch_alone(self, environment, launches):
        return self.screen([environment], launches)

    def log_times(self, experiment, name):
        return experiment.times.get(name, [])

    def confirm(self, environments, enough):
        launches = self.launches
        experiment = self.screen(environments, 12 if self.stalls else 6)
        self.launches = launches
        return experiment

    def bisect(self, drift=0):
        result = Bisection(
            **dict.fromkeys(("workload", "metric", "folder", "package", "good", "bad"), ""),
            change="slower",
            gap=MeasuredRatio(),
        )
        ends = self.confirm(list(map(self.environment_at, (self.good, self.bad))), 0)
        self.drift, self.notes, progress = drift, [], Progress()
        progress.note = self.notes.append
        _Bisector(self, self, result, ends, progress).run()
        return result


def test_a_clear_step_takes_one_launch_for_each_halving():
    for slow in map(str, range(1, 64)):
        history = Simulated({slow: 1.5})
        result = history.bisect()
        assert (result.last_good, result.first_bad) == (str(int(slow) - 1), slow)
        assert history.launches <= 6 and not result.is_spread


def test_launches_that_stall_never_give_a_wrong_commit_and_seldom_none():
    slow = [str(seed % 63 + 1) for seed in range(200)]
    found = [
        Simulated({own: 1.4}, stalls=0.08, seed=seed).bisect().first_bad
        for seed, own in enumerate(slow)
    ]
    assert all(answer in (own, None) for answer, own in zip(found, slow, strict=True))
    assert found.count(None) <= 10


def test_the_search_steps_back_when_the_machine_has_slowed_down():
    history = Simulated({"50": 1.4})
    result = history.bisect(drift=math.log(1.4))
    assert any("was not confirmed. Trying them again" in note for note in history.notes)
    assert result.probes[0].result == "bad" and int(result.probes[0].version) < 50
    assert result.first_bad == "50"


def test_broken_commits_are_skipped_and_listed_if_they_hide_the_answer():
    broken = [str(number) for number in range(24, 40)]
    beside = Simulated({"10": 1.5}, broken).bisect()
    assert (beside.first_bad, beside.skipped_between) == ("10", [])
    assert len(beside.probes) < len(broken)
    hidden = Simulated({"30": 1.5}, broken).bisect()
    assert (hidden.last_good, hidden.skipped_between, hidden.first_bad) == ("23", broken, "40")


# The branch b starts before the good commit 0, and the branch c starts after it.
MERGED = {
    "a1": ["0"],
    "a2": ["a1"],
    "b1": ["old"],
    "b2": ["b1"],
    "b3": ["b2"],
    "m1": ["a2", "b3"],
    "c1": ["a1"],
    "c2": ["c1"],
    "a3": ["m1"],
    "m2": ["a3", "c2"],
    "a4": ["m2"],
}


@pytest.mark.parametrize("slow", MERGED)
def test_the_slow_commit_may_be_a_merge_or_on_a_merged_branch(slow):
    result = Simulated({slow: 1.5}, parents=MERGED).bisect()
    assert (result.last_good, result.first_bad) == (MERGED[slow][0], slow)


def test_a_change_that_is_older_than_the_range_is_not_blamed_on_the_branch():
    result = Simulated({"old": 1.5}, parents=MERGED).bisect()
    assert not result.first_bad and "old already has the change" in result.reason


def test_a_gap_in_several_commits_is_called_spread():
    some = Simulated(dict.fromkeys(("10", "30", "50"), 1.3)).bisect()
    assert some.first_bad in ("10", "30", "50") and some.is_spread
    gradual = Simulated({str(number): 1.01 for number in range(1, 64)}).bisect()
    assert not gradual.first_bad and "spread over several commits" in gradual.reason
