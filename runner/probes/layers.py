"""Runs blocks of inferences under the runtime's profiler, and reports each layer's time."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import timing
from ..channel import WorkerCrash
from ..engines.base import InputTensors, LayerTime, ProfiledModel
from ..protocol import LayerTimesReply, ProbeRequest, ProfileReply, WorkerReplies
from .base import AskWorkers, ProbeRunner

if TYPE_CHECKING:
    from ..work.base import LayerTimer, WorkRunner

MAX_CYCLES = 10


def _zeroed_times(layer: LayerTime, blocks: int) -> LayerTimesReply:
    return {
        "name": layer.name,
        "op": layer.op,
        "provider": layer.provider,
        "covers": layer.covers,
        "stands_for": layer.stands_for,
        "kernel": layer.kernel,
        "ms": [0.0] * blocks,
    }


class LayerPass:
    """Profiles one model in blocks, and averages each layer's time within each block."""

    def __init__(self, engine: ProfiledModel, feeds: list[InputTensors]) -> None:
        self._engine = engine
        self._steps = [engine.bind(feed) for feed in feeds]
        # The block number of each profiled run, or None for a warm-up run.
        self._blocks_of_runs: list[int | None] = []
        self._wall_ms: list[float] = []
        # The last input is skipped here, because `block` runs that input as its warm-up. If blocks
        # have no warm-up, the slow first run of that input affects only the first block.
        self._run(self._steps[:-1], None)

    def _run(self, steps: timing.Steps, block: int | None) -> float:
        total = 0.0
        for step in steps:
            total += timing.timed_ms(step)
            self._engine.note_run()
            self._blocks_of_runs.append(block)
        return total

    def block(self, seconds: float, settle: bool) -> None:
        """Profiles one block. With `settle`, a warm-up inference comes first."""
        if settle:
            self._run(self._steps[-1:], None)
        cycle_means_ms: list[float] = []
        while sum(cycle_means_ms) < seconds * 1e3 and len(cycle_means_ms) < MAX_CYCLES:
            cycle_means_ms.append(self._run(self._steps, len(self._wall_ms)) / len(self._steps))
        self._wall_ms.append(sum(cycle_means_ms) / len(cycle_means_ms))

    def layers(self) -> ProfileReply:
        layers: dict[str, LayerTimesReply] = {}
        runs = self._engine.profiled_runs()
        blocks = self._blocks_of_runs[: len(runs)]
        counts = [blocks.count(block) for block in range(len(self._wall_ms))]
        for block, run in zip(blocks, runs):
            if block is None:
                continue
            for layer_time in run:
                if layer_time.name not in layers:
                    layers[layer_time.name] = _zeroed_times(layer_time, len(counts))
                layers[layer_time.name]["ms"][block] += layer_time.ms / counts[block]
        # A profiler whose buffer is full drops the last runs.
        profiled_blocks = sum(count > 0 for count in counts)
        for layer in layers.values():
            layer["ms"] = [round(max(ms, 0), 5) for ms in layer["ms"][:profiled_blocks]]
        return {"layers": list(layers.values()), "wall_ms": self._wall_ms[:profiled_blocks]}


class LayerProbeRunner(ProbeRunner):
    """The probe that times layers. Its steps are `start`, any number of `block`, and `read`."""

    _timer: LayerTimer

    def supervise(self, request: ProbeRequest, pid: int, ask_workers: AskWorkers) -> WorkerReplies:
        """Turns a crash under the profiler into a reply, since the timed blocks still count."""
        try:
            return ask_workers(None)
        except WorkerCrash as crash:
            # "frozen" means that every process could be paused. A crash is not a failure to pause.
            return {"replies": [{"layer_fault": str(crash)}], "frozen": True}

    def start(self, work: WorkRunner) -> bool:
        """Returns whether the work has layers to time."""
        if timer := work.start_profiling():
            self._timer = timer
        return timer is not None

    def block(self, work: WorkRunner, seconds: float, settle: bool) -> None:
        self._timer.block(seconds, settle)

    def read(self, work: WorkRunner) -> ProfileReply:
        return self._timer.layers()
