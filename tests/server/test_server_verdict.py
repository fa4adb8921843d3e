"""The checks on a verdict about servers, on seeded, simulated timings."""

import random
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from matrix.compare.server_verdict import (
    check_server_verdict,
    needs_sustained_run,
    sustained_runs_agree,
)
from matrix.compare.verdict import Thresholds, judge_launches
from matrix.metrics import METRICS
from matrix.probes.sustained import SustainedLoadProbe
from matrix.results.samples import RecordedLaunch, TimedBlock, WorkerStart

LATENCY, THRESHOLDS = METRICS["latency"], Thresholds(0.03)


@dataclass
class Server:
    ms: float = 10
    sustained_ms: float | None = None
    errors: int = 0
    generator_ms: float = 0.1
    # How much the machine's speed differs from one sustained run to the next.
    drift: float = 0

    def block(self, rng, ms, count):
        times = [round(ms * 1e6 * rng.lognormvariate(0, 0.03)) for _ in range(count)]
        requests = {
            "indexes": [0] * count,
            "first_byte_ns": times,
            "statuses": {"200": count} | ({"503": self.errors} if self.errors else {}),
            "errors": self.errors,
            "generator_cpu_ns": round(self.generator_ms * 1e6 * count),
        }
        return TimedBlock(lanes=[{"times_ns": times, "wall_ns": sum(times)}], requests=requests)

    def launch(self, rng, number):
        blocks = [self.block(rng, self.ms, 4) for _ in range(12)]
        return RecordedLaunch(str(number), WorkerStart(first_pass_ms=[1], cycle_ms=1), blocks)

    def sustained(self, rng):
        ms = (self.sustained_ms or self.ms) * rng.lognormvariate(0, self.drift)
        return [self.block(rng, ms, 64)]


def measure(baseline, candidate, launches=8, seed=0):
    """Returns the judgement, and the number of sustained runs that it took."""
    rng, sides = random.Random(seed), ([], [])
    for number in range(launches):
        for server, side in zip((baseline, candidate), sides, strict=True):
            side.append(server.launch(rng, number))
        if needs_sustained_run(LATENCY, THRESHOLDS, *sides):
            for server, side in zip((baseline, candidate), sides, strict=True):
                side[-1].sustained = server.sustained(rng)
    paired = judge_launches(LATENCY, THRESHOLDS, *sides, [])
    runs = sum(bool(launch.sustained) for launch in sides[0])
    return check_server_verdict(paired, LATENCY, THRESHOLDS, sides), runs


@pytest.mark.parametrize(("ms", "verdict"), [(10, "same"), (10.5, "slower"), (5, "faster")])
def test_one_sustained_run_that_agrees_leaves_the_verdict(ms, verdict):
    judgement, runs = measure(Server(), Server(ms))
    assert (judgement.verdict, judgement.sustained, runs) == (verdict, False, 1)


@pytest.mark.parametrize("ms", [10, 5])
def test_the_sustained_load_decides_if_the_blocks_disagree(ms):
    early, _ = measure(Server(), Server(ms, sustained_ms=20), launches=3)
    assert early.verdict == "inconclusive" and not early.is_final
    assert "under a sustained load" in early.withheld
    judgement, runs = measure(Server(), Server(ms, sustained_ms=20), launches=4)
    assert (judgement.verdict, judgement.sustained, runs) == ("slower", True, 4)
    assert judgement.interval.ratio == pytest.approx(2, rel=0.02)


def test_drift_between_sustained_runs_raises_no_alarm_and_hides_few_slowdowns():
    def verdicts(ms):
        servers = Server(drift=0.07), Server(ms, drift=0.07)
        return [measure(*servers, seed=seed)[0].verdict for seed in range(60)]

    assert not {"slower", "faster"} & set(verdicts(10))
    assert verdicts(10.5).count("slower") >= 57


@pytest.mark.parametrize(
    ("baseline", "candidate", "verdict"),
    [
        (Server(), Server(5, errors=1), "inconclusive"),
        (Server(), Server(errors=1), "inconclusive"),
        (Server(errors=1), Server(20), "inconclusive"),
        (Server(), Server(20, errors=1), "slower"),
        (Server(errors=1), Server(5), "faster"),
    ],
)
def test_errors_never_make_a_side_look_good(baseline, candidate, verdict):
    judgement, _ = measure(baseline, candidate)
    assert judgement.verdict == verdict
    assert ("requests (503)" in (judgement.withheld or "")) == (verdict == "inconclusive")


def test_a_busy_generator_cannot_show_that_two_servers_are_the_same():
    judgement, _ = measure(Server(0.2, generator_ms=0.19), Server(0.2, generator_ms=0.19))
    assert judgement.verdict == "inconclusive" and judgement.is_final
    assert judgement.largest_log_gap > 1
    assert "load generator was busy for 95%" in judgement.withheld


def test_a_gap_in_the_generators_own_cost_is_no_verdict():
    judgement, _ = measure(Server(1, generator_ms=0.1), Server(1.1, generator_ms=0.25))
    assert judgement.verdict == "inconclusive" and "could be the whole gap" in judgement.withheld


def one_launch_each(candidate, has_sustained_run):
    rng, servers = random.Random(0), (Server(), candidate)
    launches = [server.launch(rng, 0) for server in servers]
    for server, launch in zip(servers, launches, strict=True):
        launch.sustained = server.sustained(rng) if has_sustained_run else []
    return launches


@pytest.mark.parametrize(
    ("sustained_ms", "has_run", "agree"), [(20, True, True), (40, True, False), (20, False, False)]
)
def test_only_sustained_runs_that_took_place_can_agree(sustained_ms, has_run, agree):
    old, new = one_launch_each(Server(20, sustained_ms), has_run)
    assert sustained_runs_agree(LATENCY, THRESHOLDS, [old], [new]) == agree


@pytest.mark.parametrize(
    ("checks", "has_disagreed", "is_due"),
    [(True, False, True), (False, False, False), (False, True, True)],
)
def test_an_experiment_skips_sustained_runs_unless_it_holds_a_disagreement(
    checks, has_disagreed, is_due
):
    launches = one_launch_each(Server(20, sustained_ms=40), has_disagreed)
    target = SimpleNamespace(name="server", settings=SimpleNamespace(server=True))
    group = SimpleNamespace(
        run=SimpleNamespace(
            manifest=SimpleNamespace(
                screening=False,
                metric="latency",
                tolerance=0.03,
                comparisons=1,
                confirms_gain=False,
            ),
            launches=SimpleNamespace(completed=lambda *_: []),
        ),
        workload="default",
        recorders=[SimpleNamespace(target=target, control=False, launch=one) for one in launches],
        checks_sustained_load=checks,
    )
    assert SustainedLoadProbe().is_due(group) == is_due
