"""Verdicts on programs, against the ratio that a stopwatch would show. The timings are simulated."""

import math
import random
import statistics
from dataclasses import dataclass, field

import pytest

from matrix.compare import program_verdict
from matrix.compare.verdict import INTERIM_ANALYSES, Thresholds
from matrix.measure.options import MeasureOptions
from matrix.measure.schedule import Scheduler
from matrix.metrics import METRICS
from matrix.progress import Progress
from matrix.report.terminal import render_text
from matrix.report.view import Report
from matrix.results.manifest import EnvironmentRecord, RunManifest
from matrix.results.run_folder import RunFolder
from matrix.results.samples import ProgramRun, RecordedLaunch, StreamTimes, TimedBlock, WorkerStart
from matrix.spec.settings import Settings
from matrix.spec.work_settings import ProgramConfig
from matrix.summarize.run_summary import summarize
from tests.simulation import SimulatedLink, open_simulated_work, simulated_subject

ENDLESS = 10**6


@dataclass
class Shape:
    """A program: its start-up in seconds, and the milliseconds of each frame by its number."""

    frame: object = lambda _: 15
    frames: int = 300
    startup: float = 0.3
    batch: int = 1
    # The part of each frame that it waits, as for a queue. A pause makes that disappear.
    waits: float | None = None

    # What a pause does to its frames for some reason that no counter shows.
    if_paused: float = 1

    @property
    def loop_ms(self):
        return sum(map(self.frame, range(1, self.frames + 1)))


@dataclass
class Machine:
    noise: float = 0.02
    seed: int = 0
    now: float = 0
    order: list = field(default_factory=list)

    def __post_init__(self):
        self.chance = random.Random(self.seed)


class SimulatedProgram(SimulatedLink):
    def __init__(self, machine, name, shape):
        self.machine, self.name, self.shape = machine, name, shape

    def free_bytes(self):
        return 2**40

    def run_freely(self, request):
        window = request["window"]
        frames, seconds, shape = window["frames"], window["seconds"], self.shape
        luck = math.exp(self.machine.chance.gauss(0, self.machine.noise))
        seconds = min(seconds, shape.startup + shape.frame(1) / 1e3 + window["steady_seconds"])
        pace = luck
        if window["pauses_every"]:
            pace = (
                math.exp(self.machine.chance.gauss(0, 0.01)) * (1 - shape.waits) * shape.if_paused
            )
        times, elapsed = [], shape.startup * luck
        while len(times) < min(frames, shape.frames):
            ms = shape.frame(len(times) + 1) * pace
            if len(times) >= 2 and elapsed + ms / 1e3 > seconds:
                break
            times.append(round(ms * 1e6))
            elapsed += ms / 1e3
        self.machine.now += elapsed + 0.1
        self.machine.order.append(self.name)
        lane = {"times_ns": times[1:], "wall_ns": sum(times[1:])}
        return {
            "startup_ms": shape.startup * luck * 1e3 + times[0] / 1e6,
            "load_ms": 1,
            "first_ms": times[0] / 1e6,
            "frames": len(times),
            "batch": shape.batch,
            "ended": len(times) == shape.frames,
            "overlaps": False,
            "lead": "m",
            "gpu": None,
            "digests": {},
            "changed_files": [],
            "blocked_ms": None if shape.waits is None else shape.waits * sum(times[1:]) / 1e6,
            "blocks": [{"lanes": [lane], "models_ns": {}, "model_calls": {}}],
        }

    def describe(self, request):
        return {"facts": {}, "hashes": [], "found": {"hashes": [], "inputs": "", "nodes": []}}


@pytest.fixture
def compare(tmp_path_factory):
    def compare(fast, slow, machine=None, budget=100, is_set=False, run=None):
        machine, shapes = machine or Machine(), {"a": fast, "b": slow}
        records = [
            EnvironmentRecord(name=n, folder=n, launcher="host", settings={}) for n in shapes
        ]
        about = {"version": "0", "created": "", "spec": "spec.yaml", "identity": ""}
        manifest = RunManifest(**about, baseline="a", workloads=["app"], environments=records)
        compare.run = run = run or RunFolder(tmp_path_factory.mktemp("run"), manifest)
        program = ProgramConfig.model_construct(run=("python", "-m", "app"))
        settings = Settings.model_construct(launcher="host", program=program)
        subjects = [
            simulated_subject(
                name, settings, lambda own=own, name=name: SimulatedProgram(machine, name, own)
            )
            for name, own in shapes.items()
        ]
        limit = budget if is_set else None
        effort = MeasureOptions(budget, layers=False, limit=limit, clock=lambda: machine.now)
        Scheduler(run, effort, Progress(), open_simulated_work).measure({"app": subjects})
        summary = summarize(run)
        compare.text = " ".join(render_text(Report(summary), None).split())
        return summary.comparisons[0]

    return compare


def every(period, ms, usual=15):
    return lambda number: usual + ms * (number % period == 0)


@pytest.mark.parametrize(
    ("slow", "pattern", "said"),
    [
        (Shape(lambda _: 30), None, "slower than a"),
        (Shape(every(25, 350)), ("stalls", 25, 25), "ms once in every 25 frames"),
        (Shape(every(100, 1100)), ("stalls", 100, 100), "periodic stalls"),
        (Shape(lambda n: 15 + 90 * (n >= 200)), ("late", 200, None), "late, at about frame 200"),
        (Shape(lambda n: 15 + 90 * (n <= 50)), ("early", 50, None), "ends at about frame 50"),
        (Shape(lambda n: 15 + n / 10), ("growing", None, None), "grows"),
        (Shape(lambda n: 15 + 3000 * (n == 300)), ("end", None, None), "after the last inference"),
    ],
    ids=["steady", "every 25th", "every 100th", "late", "warm-up", "leak", "at exit"],
)
def test_the_ratio_is_the_stopwatchs_and_the_report_says_when(compare, slow, pattern, said):
    found = compare(Shape(), slow)
    assert (found.verdict, found.phase) == ("slower", "steady")
    assert found.low < slow.loop_ms / Shape().loop_ms < found.high
    assert (
        found.pattern and (found.pattern.kind, found.pattern.frame, found.pattern.every)
    ) == pattern
    assert said in compare.text
    steady = found.phases[1]
    assert steady.candidate_ms / steady.baseline_ms == pytest.approx(found.ratio)


def test_stalls_that_fall_on_other_frames_in_each_launch_are_stalls(compare):
    chance = random.Random(0)
    slow = Shape(lambda _: 15 + 400 * (chance.random() < 0.04), frames=200)
    found = compare(Shape(frames=200), slow)
    assert (found.pattern.kind, found.pattern.every) == ("stalls", None)


@pytest.mark.parametrize(("frames", "phase"), [(300, "whole"), (ENDLESS, "startup")])
def test_a_slow_start_is_a_gap_and_is_named(compare, frames, phase):
    found = compare(Shape(frames=frames, startup=0.1), Shape(frames=frames, startup=3.9))
    assert (found.verdict, found.phase) == ("slower", phase)
    assert found.phases[0].candidate_ms == pytest.approx(3900, rel=0.05)
    assert "start-up" in compare.text and found.phases[1].verdict != "slower"


def test_a_faster_loop_after_a_far_slower_start_is_slower(compare):
    assert compare(Shape(), Shape(lambda _: 12, startup=5)).verdict == "slower"


def test_a_start_that_hardly_counts_in_an_endless_run_is_no_gap(compare):
    found = compare(Shape(frames=ENDLESS), Shape(frames=ENDLESS, startup=0.5), Machine(0.005))
    assert found.verdict == "same" and found.phases[0].verdict == "slower"


def test_a_long_start_up_leaves_the_window_long_enough_for_stalls(compare):
    slow = Shape(every(100, 1100), ENDLESS, startup=20)
    found = compare(Shape(frames=ENDLESS, startup=20), slow, Machine(0.005))
    assert (found.verdict, found.phase) == ("slower", "steady") and found.ratio > 1.5


def test_a_same_says_what_it_covers(compare):
    assert "over whole runs of 300 frames" in compare(Shape(), Shape(), Machine(0.005)).scope
    found = compare(Shape(frames=ENDLESS), Shape(frames=ENDLESS), Machine(0.005))
    assert (
        found.verdict == "same"
        and "Later frames and the program's end were not measured" in compare.text
    )


@pytest.mark.parametrize("extra", [90, 4.5])
def test_a_gap_past_the_usual_window_is_never_the_same(compare, extra):
    slow = Shape(lambda n: 15 + extra * (n >= 420), ENDLESS)
    assert compare(Shape(frames=ENDLESS), slow, Machine(0.005)).verdict == "slower"


def test_a_side_that_goes_on_after_the_other_has_ended_is_never_the_same(compare):
    found = compare(Shape(), Shape(frames=ENDLESS), Machine(0.005))
    assert found.verdict == "inconclusive" and found.largest_gap is None


def test_larger_batches_are_compared_by_whole_runs(compare):
    found = compare(Shape(), Shape(lambda _: 30, frames=75, batch=4))
    assert (found.verdict, found.phase) == ("faster", "whole")


def test_a_loop_that_the_clock_ends_is_compared_by_its_frames(compare):
    found = compare(Shape(), Shape(lambda _: 30, frames=150))
    assert (found.verdict, found.phase) == ("slower", "steady")


def test_the_sides_alternate(compare):
    compare(Shape(), Shape(lambda _: 30), machine := Machine())
    assert machine.order[:6] == list("abbaab")


@pytest.mark.parametrize("slow_ms", [3000, 6000])
def test_a_budget_holds_with_long_frames_and_its_advice_settles_it(compare, slow_ms):
    shapes = Shape(lambda _: 3000, ENDLESS), Shape(lambda _: slow_ms, ENDLESS)
    found = compare(*shapes, machine := Machine(0.003), budget=30, is_set=True)
    assert machine.now <= 30 and found.verdict == "inconclusive"
    assert f"--budget {found.advice.budget:.0f}s" in found.to_settle
    found = compare(*shapes, machine := Machine(0.003), budget=found.advice.budget, is_set=True)
    assert found.verdict == ("same" if slow_ms == 3000 else "slower")


def test_windows_of_other_batches_give_no_verdict_until_whole_runs_fit(compare):
    shapes = Shape(frames=1200), Shape(lambda _: 50, frames=300, batch=4)
    found = compare(*shapes, Machine(0.003))
    assert found.verdict == "inconclusive" and "batches of different sizes" in found.to_settle
    assert compare(*shapes, Machine(0.003), budget=found.advice.budget).verdict == "faster"


def test_resuming_as_advised_adds_launches_and_settles_it(compare):
    machine, shape = Machine(0.02, seed=3), Shape(frames=100)
    found = compare(shape, shape, machine, budget=20, is_set=True)
    assert found.verdict == "inconclusive" and found.advice.resume
    assert compare(shape, shape, machine, run=compare.run).verdict == "same"


def test_paused_launches_sharpen_what_noise_leaves_open(compare):
    def largest(seed, waits):
        shape = Shape(frames=ENDLESS, waits=waits)
        return compare(shape, shape, Machine(0.08, seed)).largest_gap or 1

    assert sum(largest(seed, 0) < 0.1 for seed in range(10)) >= 9
    assert sum(largest(seed, None) < 0.1 for seed in range(10)) <= 7


def test_too_few_paused_launches_leave_the_free_ones_their_interval(compare):
    shape, counts = Shape(lambda _: 500, ENDLESS, waits=0), set()
    for seed, budget in enumerate(range(24, 42, 2)):
        found = compare(shape, shape, Machine(0.04, seed), budget, is_set=True)
        counts.add(len(compare.run.launches.paused("app", "a")))
        assert found.low or found.launches < 3
    assert 2 in counts


def test_a_program_that_waits_is_never_paused(compare):
    found = compare(Shape(waits=0), Shape(lambda _: 17, waits=2 / 17), Machine(0.08))
    assert not compare.run.launches.paused("app", "a") and found.verdict != "same"


def test_paused_launches_count_only_where_the_free_ones_agree(compare):
    slow = Shape(lambda _: 18, frames=100, waits=0, if_paused=15 / 18)
    found = compare(Shape(frames=100, waits=0), slow, Machine(0.04))
    assert compare.run.launches.paused("app", "a") and not found.sharpened
    assert found.verdict == "slower" and found.low < 1.2 < found.high


def launch(chance, noise, ratio):
    """The start-up and the frames have noise of their own, which gives false alarms two chances."""
    ns = round(1e9 * ratio * math.exp(chance.gauss(0, noise)))
    startup = 1e3 * ratio * math.exp(chance.gauss(0, noise))
    free = ProgramRun.model_construct(startup_ms=startup, frames=2, ended=True, batch=1)
    block = TimedBlock.model_construct(
        lanes=[StreamTimes.model_construct(times_ns=[ns], wall_ns=ns)]
    )
    return RecordedLaunch("", WorkerStart.model_construct(free=free), [block])


def first_verdict(seed, noise, ratio):
    chance, pairs = random.Random(seed), []
    while len(pairs) < INTERIM_ANALYSES[-1]:
        pairs.append((launch(chance, noise, 1), launch(chance, noise, ratio)))
        found = program_verdict.judge_program(METRICS["latency"], Thresholds(0.03), pairs, [])
        if found.verdict != "inconclusive":
            break
    return found


def test_identical_sides_are_told_apart_at_most_once_in_100():
    verdicts = [first_verdict(seed, 0.1, 1).verdict for seed in range(400)]
    assert verdicts.count("slower") + verdicts.count("faster") <= 4


@pytest.mark.parametrize("noise", [0.02, 0.1])
def test_a_gap_of_11_percent_is_never_the_same_and_intervals_hold_it(noise):
    found = [first_verdict(seed, noise, 1.11) for seed in range(100)]
    assert {own.verdict for own in found} <= {"slower", "inconclusive"}
    assert statistics.fmean(own.interval.low < 1.11 < own.interval.high for own in found) >= 0.9
