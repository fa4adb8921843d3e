"""Work that is the user's Python program. It has the main thread, and the worker another."""

from __future__ import annotations

import _thread
import os
import threading
from typing import TYPE_CHECKING, Callable

from .. import system
from ..channel import Refusal
from ..own_code import load_file
from ..protocol import BlockSize, BlockTimes, Described, Job, Loaded, Profile
from . import idleness, script, taps
from .frames import Frames, Reading
from .models import KEPT_FRAMES, Model, Models

if TYPE_CHECKING:
    from .layers import ProgramLayers


def _gained(before: dict[str, int], after: dict[str, int]) -> dict[str, int]:
    return {name: total - before.get(name, 0) for name, total in after.items()}


class ProgramWork:
    def __init__(self, job: Job) -> None:
        assert job["program"]
        self._job, self._program = job, job["program"]
        self._frames = Frames(self._program["lead"])
        self._models = Models(self._frames)
        self._fault: str | None = None
        # Around all that has been timed.
        self._timed: list[Reading] = []
        self._count = 0
        self._note = script.enter_folder(self._program)
        if job["setup"]:
            load_file("setup", job["setup"])

    def run(self, serve: Callable[[], None]) -> None:
        """Never returns. `serve` answers the requests meanwhile."""
        leave = os._exit

        def beside() -> None:
            self._models.own_thread = threading.get_ident()
            try:
                serve()
            finally:
                leave(0)

        def on_end(fault: str | None) -> None:
            self._fault = fault
            self._frames.end()

        taps.install(self._models)
        self._frames.hold_at_first(inference=self._program["loads_early"])
        # The threading module does not list this one, so a program cannot wait for it.
        _thread.start_new_thread(beside, ())
        script.run_as_main(self._program, on_end)

    def _watch(self) -> idleness.Watch:
        return idleness.Watch(self._models, self._program["patience"])

    def _require_health(self) -> None:
        if self._fault:
            raise Refusal(self._fault)
        if self._frames.has_ended and not self._frames.last_return:
            raise idleness.without_inference(self._models)

    def await_start(self) -> None:
        """This much goes on beside the other environments' programs."""
        self._frames.await_hold(self._watch())
        self._require_health()

    def _whole(self) -> list[Reading]:
        assert self._frames.first_call and self._frames.last_return
        return [self._frames.first_call, self._frames.last_return]

    def _used(self) -> list[Model]:
        """In the order of their first calls."""
        names = {**self._whole()[1].calls, **(self._timed[-1].calls if self._timed else {})}
        return [self._models.by_name[name] for name in names]

    @property
    def _overlaps(self) -> bool:
        return len(self._frames.threads) > 1 or self._models.is_asynchronous

    def load(self) -> Loaded:
        starts = self._frames.allow(KEPT_FRAMES, self._watch())
        self._require_health()
        is_whole = len(starts) <= KEPT_FRAMES
        readings = self._whole() if is_whole else starts
        times = [(end.ns - start.ns) / 1e6 for start, end in zip(readings, readings[1:])]
        loaded: Loaded = {
            "first_pass_ms": times[:1],
            "cycle_ms": times[-1],
            "peak": system.resident_bytes()[1],
            "in_step": True,
            "overlaps": self._overlaps,
            "one_figure": is_whole,
            "lead": self._frames.lead,
            "digests": {name: model.digest for name, model in self._models.by_name.items()},
        }
        if not self._program["loads_early"]:
            loaded["load_ms"] = self._models.opening_ns / 1e6
        return loaded

    def block(self, size: BlockSize, stream: int | None) -> BlockTimes:
        assert size["counts"]
        uncounted, counted = size["counts"]
        starts = self._frames.allow(uncounted + counted)
        self._require_health()
        if self._frames.has_ended and not self._timed:
            # A short program has too few frames to spare any.
            starts, uncounted = starts if len(starts) > 1 else self._whole(), 0
        starts = starts[uncounted:]
        block: BlockTimes = {"lanes": [], "cpu_ns": None, "ended": self._frames.has_ended}
        if len(starts) < 2:
            return block
        first, last = starts[0], starts[-1]
        times = [end.ns - start.ns for start, end in zip(starts, starts[1:])]
        self._timed = [(self._timed or starts)[0], last]
        self._count += len(times) + uncounted * (self._timed[0] is not first)
        block["resident"], block["peak"] = system.resident_bytes()
        return {
            **block,
            "lanes": [{"times_ns": times, "wall_ns": max(1, sum(times)), "settled": uncounted}],
            "cpu_ns": last.cpu_ns - first.cpu_ns,
            "page_faults": last.page_faults - first.page_faults,
            "models_ns": _gained(first.in_models_ns, last.in_models_ns),
            "model_calls": _gained(first.calls, last.calls),
            "reached": self._frames.begun,
        }

    def exercise(self, size: BlockSize) -> None:
        """Frames that count for nothing."""
        self._frames.allow(sum(size["counts"] or ()))

    def describe(self) -> Described:
        from .. import fingerprint
        from . import description

        versions, loaded = fingerprint.packages()
        described = description.describe(self._used(), self._overlaps)
        described["facts"].update({**versions, **fingerprint.process()})
        target = self._program["target"]
        if os.path.isfile(target):
            described["facts"]["hashes.program"] = fingerprint.file_hash(target)[:12]
        notes = [self._note] if self._note else []
        if self._models.is_asynchronous:
            notes.append("It infers asynchronously, so a model's time may show between models.")
        return {**described, "loaded": loaded, "notes": notes}

    def start_profiling(self) -> bool:
        from .layers import ProgramLayers

        # A worker that was started only for its layers has no timed frame.
        first, last = self._timed or self._whole()
        count = self._count or min(self._frames.begun, KEPT_FRAMES)
        calls = _gained(first.calls, last.calls)
        ns = _gained(first.in_models_ns, last.in_models_ns)
        ns[""] = last.ns - first.ns - sum(ns.values())
        self._layers: ProgramLayers = ProgramLayers(
            [(m, calls[m.name] / count) for m in self._used() if calls.get(m.name)],
            {name: total / count / 1e6 for name, total in ns.items()},
        )
        return bool(self._layers)

    def layer_block(self, seconds: float, settle: bool) -> None:
        self._layers.block(seconds, settle)

    def layers(self) -> Profile:
        return self._layers.layers()
