"""Seeded run folders of every shape: noisy, drifting, with layers that may or may not agree."""

import math
import random
from dataclasses import dataclass

from matrix.results.samples import (
    BlockCounters,
    Hotspot,
    HotspotSamples,
    LayerProfile,
    LayerTiming,
    ProgramRun,
    SampleRecord,
    StreamTimes,
    TimedBlock,
    WorkerStart,
)
from tests.samples.synthetic import make_run, many_layers

RUNTIME = "onnxruntime_pybind11_state.so"
VERSIONS = ("1.20.1", "1.21.0", "1.22.0")


@dataclass
class Side:
    """The true behaviour of one environment."""

    version: str
    threads: int
    layer_ms: list[float]
    # Time that no layer has, such as a pause by a CPU limit.
    outside_ms: float
    faults: int
    code: dict
    launches: int

    @property
    def name(self):
        return f"onnxruntime={self.version},threads={self.threads}"

    @property
    def ms(self):
        return sum(self.layer_ms) + self.outside_ms


def _sides(chance, layer_count):
    usual = [chance.lognormvariate(0, 1) * chance.choice([0.01, 1]) for _ in range(layer_count)]
    sides, thread_counts = [], chance.choice([[1], [1], [1, 2]])
    for number, version in enumerate(VERSIONS[: chance.choice([2, 2, 3])]):
        factors = [chance.choice([1, 1, 1, 1, 0.4, 1.3, 4]) if number else 1 for _ in usual]
        factors = factors if chance.random() < 0.7 else [1] * layer_count
        outside = sum(usual) * chance.choice([0.02, 0.02, 0.02, 0.6])
        place = chance.choice([(RUNTIME, "256-bit"), (RUNTIME, "scalar"), ("libm.so.6", "scalar")])
        for threads in thread_counts:
            speed = threads ** -chance.choice([0.3, 0.9])
            layers = [ms * factor * speed for ms, factor in zip(usual, factors, strict=True)]
            code = {(RUNTIME, "256-bit"): 30} | {place: 150}
            launches = chance.choice([2, 4, 4, 8]) if sides else 8
            faults = chance.choice([0, 0, 3000])
            sides.append(Side(version, threads, layers, outside, faults, code, launches))
    return sides


def _block(side, ms, count, models):
    times = [round(ms * 1e6)] * count
    wall, faults = sum(times), side.faults * count
    system = min(wall // 2, 1000 * faults)
    block = TimedBlock(
        lanes=[StreamTimes(times_ns=times, wall_ns=wall)],
        cpu_ns=wall * side.threads,
        page_faults=faults,
        counters=BlockCounters(
            wall_ns=wall, user_ns=wall * side.threads - system, system_ns=system
        ),
    )
    if models:
        parts = {name: sum(side.layer_ms[n :: len(models)]) for n, name in enumerate(models)}
        block.models_ns = {name: round(wall * own / side.ms) for name, own in parts.items()}
        block.model_calls = dict.fromkeys(models, count)
    return block


def _launch(chance, side, layers, models, noise, speed, is_profiled):
    ms = side.ms * speed * chance.lognormvariate(0, noise)
    start = WorkerStart(import_ms=100, load_ms=20 * ms, first_pass_ms=[ms], cycle_ms=ms)
    if models:
        start.free = ProgramRun(startup_ms=300 * speed, frames=17, ended=True, window=2**31)
    yield {"start": start}
    for _ in range(8):
        burst = chance.choice([1, 1, 1, 1 + 4 * noise])
        yield {"block": _block(side, ms * burst * chance.lognormvariate(0, noise), 2, models)}
    yield {"complete": True}
    spots = [Hotspot(file=file, doing=doing, samples=n) for (file, doing), n in side.code.items()]
    yield {"sampling": HotspotSamples(spots=spots)}
    if is_profiled:
        timed = [
            LayerTiming(
                name=f"{models[n % len(models)]}: {name}" if models else name,
                op=op,
                ms=[own * speed * chance.lognormvariate(0, noise) for _ in range(3)],
            )
            for n, ((name, op), own) in enumerate(zip(layers.items(), side.layer_ms, strict=True))
        ]
        yield {
            "profile": LayerProfile(layers=timed, wall_ms=[sum(side.layer_ms) * speed * 1.02] * 3)
        }


def random_run(folder, seed):
    """Returns the run, and the truth about each of its environments."""
    chance = random.Random(seed)
    layers = many_layers(chance.choice([3, 6, 20]))
    sides = _sides(chance, len(layers))
    models = chance.choice([(), (), ("det.onnx",), ("det.onnx", "cls.onnx", "rec.onnx")])
    noise = chance.choice([0.005, 0.005, 0.03, 0.2])
    environments = {
        side.name: {
            "settings": {"onnxruntime": side.version, "threads": side.threads},
            "facts": {"runtime": f"onnxruntime {side.version}", "threads.process": str(number)},
            "output": 1.5 if number and chance.random() < 0.1 else 1.0,
        }
        for number, side in enumerate(sides)
    }
    run = make_run(folder, environments, layers, launches=0)
    for turn in range(8):
        speed = math.exp(chance.gauss(0, 0.2))
        for side in (side for side in sides if turn < side.launches):
            for part in _launch(chance, side, layers, models, noise, speed, turn < 4):
                run.append_sample(
                    SampleRecord(turn=str(turn), workload="net", environment=side.name, **part)
                )
    return run, sides
