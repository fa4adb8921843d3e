"""A deployment whose speed under each combination of changes is known, with seeded noise."""

import itertools
import math
import random
from dataclasses import dataclass, field

from matrix.compare.program_verdict import (
    FIRST_ANALYSIS_LAUNCHES,
    judge_program,
    rules_out_large_gain,
)
from matrix.compare.verdict import Thresholds
from matrix.investigate.tuning.candidate import Remedy, TuningCandidate
from matrix.investigate.tuning.confirmation import outcome_of
from matrix.metrics import METRICS
from matrix.results.samples import ProgramRun, RecordedLaunch, StreamTimes, TimedBlock, WorkerStart

TOLERANCE = 0.03
THRESHOLDS = Thresholds(TOLERANCE, confirms_gain=True)
USELESS = dict.fromkeys(["threads=1", "threads=2", "spinning=0", "pools=1", "malloc", "level"], 1)


def candidate(label, is_indicated=False):
    """Labels that agree up to `=` are values of one option."""
    controls = frozenset({label.partition("=")[0]})
    return TuningCandidate(
        label, "option", controls, {}, label, (Remedy(),), lambda _: True, is_indicated
    )


@dataclass
class SimulatedTrials:
    # The true speed-up of each candidate. None is a candidate that fails.
    speedups: dict
    seed: int = 0
    # The standard deviation of one launch, and of the machine's drift from launch to launch.
    noise: float = 0.03
    drift: float = 0.02
    launches: int = 60
    # This many of the launches are only for essential steps.
    reserved: int = 0
    indicated: tuple = ()
    # The second candidate of each pair has no effect once the first is applied.
    redundant: tuple = ()
    expected_noise: float = 0.06
    level: float = 0
    rounds: list = field(default_factory=list)

    def __post_init__(self):
        self.chance = random.Random(self.seed)

    def speed(self, labels):
        labels = set(labels)
        labels -= {second for first, second in self.redundant if first in labels}
        return math.prod(self.speedups[label] for label in sorted(labels))

    def values_by_option(self):
        options = {}
        for label, speedup in self.speedups.items():
            options.setdefault(label.partition("=")[0], [""]).extend([label] if speedup else [])
        return options

    def best_speed(self):
        combinations = itertools.product(*self.values_by_option().values())
        return max(self.speed(filter(None, labels)) for labels in combinations)

    def launch(self, labels):
        """Returns the logarithm of one launch's time."""
        self.launches -= 1
        self.level += self.chance.gauss(0, self.drift)
        return self.level + self.chance.gauss(0, self.noise) - math.log(self.speed(labels))

    def candidates(self, base):
        return [candidate(label, label in self.indicated) for label in self.speedups]

    def launches_left(self, is_essential):
        return self.launches - (0 if is_essential else self.reserved)

    def run_round(self, base, others):
        before = self.launch(change.label for change in base)
        labels = [[change.label for change in other] for other in others]
        self.rounds.append(labels)
        return [
            before - self.launch(names) if all(map(self.speedups.get, names)) else None
            for names in labels
        ]

    def _program_launch(self, turn, labels):
        ns = round(1e7 * math.exp(self.launch(labels)))
        free = ProgramRun(startup_ms=1000, frames=2, ended=False, window=2)
        start = WorkerStart(first_pass_ms=[10], cycle_ms=10, free=free)
        block = TimedBlock(lanes=[StreamTimes(times_ns=[ns], wall_ns=ns)])
        return RecordedLaunch(str(turn), start, [block])

    def confirm(self, chosen, launch_rounds=16):
        """Returns the outcome and the speed-up of new launches, judged by the real rule."""
        pairs, sides = [], ([], [change.label for change in chosen])
        for turn in range(launch_rounds):
            step = -1 if turn % 2 else 1
            pairs.append(tuple([self._program_launch(turn, s) for s in sides[::step]][::step]))
            if len(pairs) >= FIRST_ANALYSIS_LAUNCHES:
                found = judge_program(METRICS["latency"], THRESHOLDS, pairs, [], "steady")
                if found.verdict != "inconclusive" or rules_out_large_gain(found, THRESHOLDS):
                    break
        return outcome_of(found), 1 / found.interval.ratio


def random_deployment(seed, noise, launches):
    """Returns a deployment with one or two large gains, among changes that do little or harm."""
    chance = random.Random(f"deployment {seed}")
    best = chance.uniform(1.2, 3)
    threads = [best, best * chance.uniform(0.6, 0.98)]
    chance.shuffle(threads)
    speedups = {
        "threads=1": threads[0],
        "threads=2": threads[1],
        "spinning=0": 1 + (best - 1) * chance.uniform(0, 0.7),
        "pools=1": chance.choice([1, 1, 1.02, 1.15]),
        "malloc=keep": chance.choice([1, 1, 1.01, 1.2]),
        "level=extended": chance.choice([0.7, 0.9, 1]),
    }
    return SimulatedTrials(
        speedups,
        seed,
        noise,
        drift=noise / 2,
        launches=launches,
        indicated=("threads=1", "threads=2", "spinning=0"),
        redundant=(("threads=1", "spinning=0"), ("threads=2", "spinning=0")),
    )
