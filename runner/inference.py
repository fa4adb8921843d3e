"""Work that is a model run by one of the engines."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable

from . import system, timing
from .channel import Message
from .engines import engine_module
from .engines.base import Engine, SelfTimedEngine
from .own_code import load_file

MOST_PROFILED_CYCLES = 10
COMPARED_FEEDS = 4


def _followed_by(step: Callable[[], Any], hook: Callable[[], Any]) -> Callable[[], Any]:
    def both() -> Any:
        result = step()
        hook()
        return result

    return both


class InferenceWork:
    def __init__(self, job: Message) -> None:
        self._job = job
        self._engines: list[Engine] = []
        self._pipeline: Any = None

    def _import(self) -> None:
        setup = self._job["setup"]
        self._hook = getattr(load_file("setup", setup), "each_inference", None) if setup else None
        self._module = engine_module(self._job["engine"])
        if hasattr(self._module, "prepare"):
            self._module.prepare(self._job)
        from . import tensors

        self._tensors = tensors

    def _open(self) -> None:
        self._engines = [
            self._module.open_engine(self._job, stream["model"], profiling=False)
            for stream in self._job["streams"]
        ]

    def _steps(self, engine: Engine, feeds: list[Message]) -> list[Callable[[], Any]]:
        if self._job["stages"]:
            from .stages import Pipeline

            self._pipeline = Pipeline(self._job, engine)
            steps: list[Any] = [functools.partial(self._pipeline.run, feed) for feed in feeds]
        else:
            steps = [engine.bind(feed) for feed in feeds]
        return [_followed_by(step, self._hook) for step in steps] if self._hook else steps

    def load(self) -> Message:
        import_ms = timing.timed_ms(self._import)
        self._feeds = [self._tensors.read_feeds(s["inputs"]) for s in self._job["streams"]]
        load_ms = timing.timed_ms(self._open)
        first = self._engines[0]
        self._self_timed = first if isinstance(first, SelfTimedEngine) else None
        self._resident_bytes = (self._self_timed or system).resident_bytes
        self._all_steps = [self._steps(*pair) for pair in zip(self._engines, self._feeds)]
        with self._pipeline.explaining() if self._pipeline else contextlib.nullcontext():
            first_passes = [[timing.timed_ms(step) for step in steps] for steps in self._all_steps]
        cycles = [self._warm_up(steps) for steps in self._all_steps]
        self._lanes = timing.Lanes(list(self._all_steps))
        return {
            "import_ms": import_ms,
            "load_ms": load_ms,
            "first_pass_ms": first_passes[0],
            "cycle_ms": max(cycles),
            "peak": self._resident_bytes()[1],
        }

    def _warm_up(self, steps: timing.Steps) -> float:
        """Runs until the runtime has made its plans and a GPU's clocks are up; gives one cycle."""
        # Every block begins with one more uncounted inference.
        least_ms = 300 if self._job["gpu"] else 10
        least_ms = self._self_timed.warm_up_ms if self._self_timed else least_ms
        cycles: list[float] = []
        spent = 0.0
        while spent < least_ms:
            cycles.append(sum(map(timing.timed_ms, steps)))
            spent += cycles[-1]
        return min(cycles)

    def block(self, request: Message) -> Message:
        pipeline = self._pipeline
        if self._self_timed:
            block = self._self_timed.block(request)
        else:
            block = self._lanes.block(request, pipeline.reset if pipeline else lambda: None)
        if pipeline:
            block["stages_ns"] = dict(pipeline.totals)
        block["resident"], block["peak"] = self._resident_bytes()
        return block

    def describe(self) -> Message:
        from . import fingerprint

        outputs = {}
        for stream, (engine, steps) in enumerate(zip(self._engines, self._all_steps)):
            for position, step in enumerate(steps[:COMPARED_FEEDS]):
                result = step()
                named = result if self._pipeline else dict(zip(engine.output_names, result))
                suffix = f" (stream {stream + 1})" if self._job["mixed"] else ""
                suffix += f" (input {position + 1})" if position else ""
                for name, value in named.items():
                    outputs.update(self._tensors.flatten(name + suffix, value))
            if not self._job["mixed"]:
                break
        versions, loaded = fingerprint.packages()
        described = self._engines[0].describe()
        described["facts"].update({**versions, **fingerprint.process()})
        return {**described, "loaded": loaded, "outputs": self._tensors.encode(outputs)}

    def start_profiling(self, _: Message) -> bool:
        feeds = self._feeds[0]
        if self._pipeline:
            feeds = [self._pipeline.preprocess(feed)[0] for feed in feeds]
        # The timed sessions go first: two copies of a large model may not fit.
        del self._lanes, self._all_steps
        self._engines, self._pipeline = [], None
        model = self._job["streams"][0]["model"]
        self._profiled: Engine = self._module.open_engine(self._job, model, profiling=True)
        self._profiled_steps = [self._profiled.bind(feed) for feed in feeds]
        # For each profiled run, its block, or None where it only warmed up.
        self._blocks_of_runs: list[int | None] = []
        self._wall_ms: list[float] = []
        self._profiled_run(self._profiled_steps, None)
        return True

    def _profiled_run(self, steps: timing.Steps, block: int | None) -> float:
        total = 0.0
        for step in steps:
            total += timing.timed_ms(step)
            self._profiled.note_run()
            self._blocks_of_runs.append(block)
        return total / len(steps)

    def layer_block(self, request: Message) -> None:
        self._profiled_run(self._profiled_steps[-1:], None)
        walls: list[float] = []
        while sum(walls) < request["seconds"] * 1e3 and len(walls) < MOST_PROFILED_CYCLES:
            walls.append(self._profiled_run(self._profiled_steps, len(self._wall_ms)))
        self._wall_ms.append(sum(walls) / len(walls))

    def layers(self) -> Message:
        layers: dict[str, Message] = {}
        runs = self._profiled.profiled_runs()
        blocks = self._blocks_of_runs[: len(runs)]
        counts = [blocks.count(block) for block in range(len(self._wall_ms))]
        for block, run in zip(blocks, runs):
            for name, op, provider, ms, covers in run if block is not None else ():
                assert block is not None
                about = {"name": name, "op": op, "provider": provider, "covers": covers}
                layers.setdefault(name, {**about, "ms": [0.0] * len(counts)})["ms"][block] += (
                    ms / counts[block]
                )
        # A profiler that is full drops the last runs.
        whole = sum(count > 0 for count in counts)
        for layer in layers.values():
            layer["ms"] = [round(max(ms, 0), 5) for ms in layer["ms"][:whole]]
        return {"layers": list(layers.values()), "wall_ms": self._wall_ms[:whole]}
