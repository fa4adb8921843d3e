"""Seeded timings shaped like real ones, and a supervisor that replies with them."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

from matrix.compare.verdict import INTERIM_ANALYSES, Thresholds, judge_launches
from matrix.errors import EnvironmentFailure
from matrix.launch.connection import LaunchTarget
from matrix.metrics import METRICS
from matrix.provision.builds.base import BuildResult
from matrix.results.samples import RecordedLaunch, StreamTimes, TimedBlock, WorkerStart
from matrix.spec.environment import Environment
from matrix.spec.settings import Settings
from matrix.work import open_work
from matrix.workload.work_files import WorkFiles

START = {"import_ms": 100, "load_ms": 20, "first_pass_ms": [12], "cycle_ms": 10, "peak": 2**28}


@dataclass
class Noise:
    """A shared virtual machine: it drifts by tens of percent, and each process has its own luck."""

    seed: int = 0
    launch: float = 0.008
    block: float = 0.03
    drift: float = 0.15
    bursts: float = 0.01
    chance: random.Random = field(init=False)

    def __post_init__(self):
        self.chance = random.Random(self.seed)

    def launches(self, turn, ms, stalls=(), rounds=16):
        """One launch of each of several environments that take turns."""
        chance = self.chance
        luck = [chance.gauss(0, self.launch) for _ in ms]
        made = [RecordedLaunch(str(turn), WorkerStart(**START)) for _ in ms]
        level = chance.gauss(0, self.drift)
        for _ in range(rounds):
            level += chance.gauss(0, 0.02)
            for position, launch in enumerate(made):
                time = ms[position] * math.exp(level + luck[position] + chance.gauss(0, self.block))
                time *= 1.5 if chance.random() < self.bursts else 1
                # One block in twenty takes twice as long, which costs 5%.
                time *= 2 if position in stalls and chance.random() < 0.05 else 1
                lane = StreamTimes.model_construct(
                    times_ns=[round(time * 1e6)], wall_ns=round(time * 1e6)
                )
                launch.blocks.append(TimedBlock.model_construct(lanes=[lane]))
        return made

    def verdict(self, ratio, stalls=False, twin=1.0, comparisons=1, rounds=16):
        sides = [], [], []
        for turn in range(1, INTERIM_ANALYSES[-1] + 1):
            made = self.launches(turn, [10, 10 * ratio, 10 * twin], [1] * stalls, rounds)
            for side, launch in zip(sides, made, strict=True):
                side.append(launch)
            if turn in INTERIM_ANALYSES:
                found = judge_launches(METRICS["latency"], Thresholds(0.03, comparisons), *sides)
                if found.verdict != "inconclusive":
                    break
        return found


class SimulatedLink:
    """Stands in for the link to a supervisor. A subclass has a method for each worker request."""

    log = ""
    pauses_workers = True
    connection = SimpleNamespace(
        path_of=str, program_folder=None, in_container=False, was_cut_off=False
    )

    def send(self, message):
        self.message = message

    def receive(self, doing, timeout):
        message = self.message
        if message["op"] == "status":
            return {
                "cores": [0, 1],
                "gpu": {},
                "gpu_free": None,
                "gpu_processes": [],
                "free": self.free_bytes(),
            }
        request = message.get("request", message)
        if request["op"] == "probe":
            reply = getattr(self, f"{request['probe']}_{request['step']}")()
        else:
            reply = getattr(self, request["op"])(request)
        return {"replies": [reply], "frozen": self.pauses_workers}

    def start(self, request):
        pass

    def close(self):
        pass


@dataclass(frozen=True, eq=False)
class SimulatedTarget(LaunchTarget):
    make_link: Callable[[], SimulatedLink]
    machine: str

    @property
    def machine_identity(self):
        return self.machine


def simulated_subject(name, settings, make_link, machine=""):
    """Returns a target for `open_simulated_work`."""
    environment = Environment(name, {}, settings, Path())
    return SimulatedTarget(
        environment, BuildResult(("python",)), WorkFiles(((),), {}), make_link, machine
    )


def open_simulated_work(target):
    """Returns work of the real class, whose supervisor is simulated."""
    supervisors = SimpleNamespace(
        acquire=lambda _: target.make_link(), release=lambda _, link: link.close()
    )
    return open_work(target, 60, supervisors)


@dataclass
class World:
    """A clock and a memory that simulated workers share, and a diary of what they were told."""

    seed: int = 0
    noise: float = 0.005
    # Of each inference, where that is not the same as between launches.
    flicker: float | None = None
    memory: int = 2**40
    now: float = 0
    version: str = "1"
    events: list = field(default_factory=list)
    running: set = field(default_factory=set)
    opened: set = field(default_factory=set)

    def __post_init__(self):
        self.chance = random.Random(self.seed)

    def subject(self, name, ms=10.0, machine="", settings=None, **habits):
        return simulated_subject(
            name,
            Settings(**(settings or {})),
            lambda: SimulatedModel(self, name, ms, **habits),
            machine,
        )


class SimulatedModel(SimulatedLink):
    def __init__(
        self,
        world,
        name,
        ms,
        fails_at=None,
        period=None,
        freezes=True,
        load_seconds=0.3,
        cold=1.05,
        faults=0,
        own_allocator=False,
        stalls=0,
        layer_seconds=0,
        load_ms=START["load_ms"],
    ):
        """`faults` cost 2 µs each where buffers are returned. `stalls` is their rate."""
        self.cold, self.faults, self.own_allocator, self.stalls = (
            cold,
            faults,
            own_allocator,
            stalls,
        )
        self.world, self.name, self.ms = world, name, ms
        self.fails_at, self.period, self.pauses_workers = fails_at, period, freezes
        self.starts, self.load_seconds, self.layer_seconds = (
            0,
            load_seconds,
            layer_seconds,
        )
        self.version, self.load_ms, self.is_preloaded = world.version, load_ms, False
        world.opened.add(self)

    def free_bytes(self):
        return self.world.memory - START["peak"] * len(self.world.running)

    def start(self, request):
        for job in request["jobs"]:
            self.shared_core, self.layout = job["shared_core"], job["layout"]
        self.world.running.discard(self)

    def preload(self, request):
        self.is_preloaded = True
        self.world.events.append(("preload", self))

    def load(self, request):
        is_preloaded, self.is_preloaded = self.is_preloaded, False
        self.starts += 1
        if self.starts == self.fails_at:
            raise EnvironmentFailure("it crashed.", "last words")
        self.world.running.add(self)
        self.world.now += self.load_seconds
        self.world.events.append(
            ("start", self, self.shared_core, len(self.world.running), self.layout)
        )
        self.luck = math.exp(self.world.chance.gauss(0, self.world.noise))
        own = {"cycle_ms": self.ms, "first_pass_ms": [self.ms], "quota_period": self.period}
        own["load_ms"] = None if is_preloaded else self.load_ms
        return {**START, **own, "heap_settled": not self.own_allocator}

    def infer(self, ms):
        world = self.world
        ms *= self.luck * math.exp(world.chance.gauss(0, world.flicker or world.noise))
        ms *= 3 if self.stalls and world.chance.random() < self.stalls else 1
        world.now += ms / 1e3
        return round(ms * 1e6)

    def block(self, request):
        size = request["size"]
        self.world.events.append(("block", self, size))
        faults = self.faults * (size["returning"] or self.own_allocator)
        ms, lane = self.ms + faults * 0.002, {}
        if size["settle"] is not None:
            lane = {"settled": 1, "cold_ns": self.infer(ms * self.cold)}
        times = [self.infer(ms) for _ in range(size["least"])]
        lane |= {"times_ns": times, "wall_ns": sum(times)}
        return {"lanes": [lane], "cpu_ns": None, "page_faults": faults * len(times)}

    def describe(self, request):
        facts = {"cpu.model": "simulated", "runtime": self.version}
        return {"facts": facts, "hashes": [], "returning_faults": self.faults}

    def native_samples_sample(self):
        self.world.events.append(("sample", self))
        return {"counts": [], "fault": "it is simulated"}

    def layers_start(self):
        return bool(self.layer_seconds)

    def layers_block(self):
        pass

    def layers_read(self):
        self.world.now += self.layer_seconds
        return {"layers": [], "wall_ms": []}

    def close(self):
        self.world.running.discard(self)
        self.world.opened.discard(self)
