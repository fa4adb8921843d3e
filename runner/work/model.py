"""Times a model that one of the engines runs."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any, Callable, Iterator

from .. import artifacts, heap, system, timing
from ..engines import import_engine
from ..engines.base import InputTensors, LoadedModel, SelfTimedEngine
from ..protocol import (
    MAX_COMPARED_INPUTS,
    BlockReply,
    BlockSize,
    BuildTensorRtReply,
    BuildTensorRtRequest,
    DescriptionReply,
    LoadReply,
    PrepareRequest,
    WorkerReply,
)
from ..user_code import load_file
from .base import BlockRunner, LayerTimer

_TENSORRT_VARIABLE_PREFIXES = ("env.NVIDIA_", "env.ORT_", "env.CUBLAS_", "env.CUDNN_")


def _followed_by(step: Callable[[], Any], callback: Callable[[], Any]) -> Callable[[], Any]:
    def both() -> Any:
        result = step()
        callback()
        return result

    return both


class ModelRunner(BlockRunner):
    """Loads the model of each stream in the worker's process, and times its inferences."""

    def __init__(self, request: PrepareRequest, booted: float) -> None:
        super().__init__(request, booted)
        self._job = job = artifacts.with_artifacts(self._job)
        self._engines: list[LoadedModel] = []
        self._pipeline: Any = None
        self._early_import_ms = 0.0
        # A setup file must run before the import. Under a CPU quota, the throttled time would be
        # subtracted from the import time as if it were waiting time.
        if not (job["compiling"] or job["setup"] or self._quota):
            self._import_early()

    def operations(self) -> dict[str, Callable[[Any], WorkerReply]]:
        return {
            **super().operations(),
            "preload": lambda _: self.preload(),
            "compile": lambda _: artifacts.compile_artifacts(self._job),
            "identify": lambda _: self.identify(),
            "build_tensorrt": self.build_tensorrt,
        }

    def _import_early(self) -> None:
        """Imports the engine while other workers do too, and subtracts the wait for a core."""
        if (wait_before_ms := system.run_queue_wait_ms()) is not None:
            import_ms = timing.timed_ms(functools.partial(import_engine, self._job["engine"]))
            self._early_import_ms = max(
                0, import_ms - ((system.run_queue_wait_ms() or 0) - wait_before_ms)
            )

    def _import(self) -> None:
        setup = self._job["setup"]
        self._after_inference = (
            getattr(load_file("setup", setup), "each_inference", None) if setup else None
        )
        self._module = import_engine(self._job["engine"])
        if hasattr(self._module, "prepare"):
            self._module.prepare(self._job)
        from .. import tensors

        self._tensors = tensors

    def _open(self) -> None:
        self._engines = [
            self._module.open_engine(self._job, stream["model"], profiling=False)
            for stream in self._job["streams"]
        ]

    def _steps(self, engine: LoadedModel, feeds: list[InputTensors]) -> list[Callable[[], Any]]:
        if self._job["stages"]:
            from ..stages import StagePipeline

            self._pipeline = StagePipeline(self._job["stages"], engine)
            steps: list[Any] = [functools.partial(self._pipeline.run, feed) for feed in feeds]
        else:
            steps = [engine.bind(feed) for feed in feeds]
        return (
            [_followed_by(step, self._after_inference) for step in steps]
            if self._after_inference
            else steps
        )

    def _prepare(self) -> None:
        self._import_ms = self._early_import_ms + timing.timed_ms(self._import)
        if self._job["shared_core"] is not None:
            system.pin_to_cores([self._job["shared_core"]])
        # HeapControl raises glibc's adaptive thresholds to their maximum, whatever the user's setup
        # file has allocated. A threshold that the file has set explicitly stays as it is, so the
        # file must run first.
        self._heap = heap.HeapControl()
        offset = heap.page_offset(self._job["layout"])
        self._feeds = [self._tensors.read_feeds(s["inputs"], offset) for s in self._job["streams"]]

    @contextlib.contextmanager
    def _off_the_shared_core(self) -> Iterator[None]:
        """Lets a worker that shares a core use all its cores while the model loads.

        An engine that would keep using those cores after loading stays on the shared core.
        """
        shared = self._job["shared_core"]
        if shared is None or getattr(self._module, "PINS_AT_LOAD", False):
            yield
            return
        os.sched_setaffinity(0, self._allowed_cores or [shared])
        yield
        system.pin_to_cores([shared])

    def preload(self) -> None:
        """Does the slow part of `load`, untimed, at the same time as the other workers."""
        self._prepare()
        with self._off_the_shared_core():
            self._open()

    def _load(self) -> LoadReply:
        load_ms = None
        if not self._engines:
            self._prepare()
            load_ms = timing.timed_ms(self._open)
        first_engine = self._engines[0]
        self._self_timed = first_engine if isinstance(first_engine, SelfTimedEngine) else None
        self._resident_bytes = (self._self_timed or system).resident_bytes
        self._all_steps = [self._steps(*pair) for pair in zip(self._engines, self._feeds)]
        with self._pipeline.explain_errors() if self._pipeline else contextlib.nullcontext():
            first_passes = [[timing.timed_ms(step) for step in steps] for steps in self._all_steps]
        self._heap.disable_trimming()
        cycles = [self._warm_up(steps) for steps in self._all_steps]
        self._stream_runner = timing.StreamRunner(list(self._all_steps))
        if ranges := self._job["streams"][0]["ranges"]:
            from ..fresh_shapes import FreshShapes

            self._fresh_shapes = FreshShapes(
                lambda feed: self._steps(self._engines[0], [feed])[0],
                self._feeds[0][0],
                ranges,
                self._job["layout"],
            )
        return {
            "in_step": bool(ranges),
            "import_ms": self._import_ms,
            "load_ms": load_ms,
            "first_pass_ms": first_passes[0],
            "cycle_ms": max(cycles),
            "peak": self._resident_bytes()[1],
            "heap_settled": self._heap.has_raised_thresholds and not self._self_timed,
        }

    def _warm_up(self, steps: timing.Steps) -> float:
        """Runs until the runtime has finished planning and a GPU's clocks have risen.

        Returns the milliseconds of the fastest pass over the inputs.
        """
        min_ms = 300 if self._job["gpu"] else 10
        min_ms = self._self_timed.warm_up_ms if self._self_timed else min_ms
        cycles: list[float] = []
        spent = 0.0
        while spent < min_ms:
            cycles.append(sum(map(timing.timed_ms, steps)))
            spent += cycles[-1]
        return min(cycles)

    def _time_block(self, size: BlockSize, stream: int | None) -> BlockReply:
        pipeline = self._pipeline
        untimed = self._heap.trim if size["returning"] else None
        if self._self_timed:
            block = self._self_timed.block(size)
        elif size["counts"]:
            block = self._fresh_shapes.block(size["counts"], untimed)
        else:
            on_warmed_up = pipeline.reset if pipeline else lambda: None
            block = self._stream_runner.block(size, stream, on_warmed_up, untimed)
        if pipeline:
            block["stages_ns"] = dict(pipeline.totals)
        block["resident"], block["peak"] = self._resident_bytes()
        return block

    def _describe_work(self) -> DescriptionReply:
        from .. import fingerprint

        outputs, faults = {}, [0]
        for stream, (engine, steps) in enumerate(zip(self._engines, self._all_steps)):
            for position, step in enumerate(steps[:MAX_COMPARED_INPUTS]):
                self._heap.trim()
                before = heap.page_faults() or 0
                result = step()
                faults.append((heap.page_faults() or 0) - before)
                named_outputs = result if self._pipeline else dict(zip(engine.output_names, result))
                suffix = f" (stream {stream + 1})" if self._job["mixed"] else ""
                suffix += f" (input {position + 1})" if position else ""
                for name, value in named_outputs.items():
                    outputs.update(self._tensors.flatten_outputs(name + suffix, value))
            if not self._job["mixed"]:
                break
        versions, loaded = fingerprint.installed_packages()
        description = self._engines[0].describe()
        description["facts"].update({**versions, **fingerprint.process_facts()})
        if ranges := self._job["streams"][0]["ranges"]:
            sizes = (f"{span['low']}..{span['high']}/{span['step']}" for span in ranges)
            description["facts"]["hashes.ranges"] = ", ".join(sizes)
        if not self._self_timed:
            description["returning_faults"] = max(faults)
        return {**description, "loaded": loaded, "outputs": self._tensors.encode_outputs(outputs)}

    def start_profiling(self) -> LayerTimer:
        from ..probes.layers import LayerPass

        feeds = self._feeds[0]
        if self._pipeline:
            feeds = [self._pipeline.preprocess(feed)[0] for feed in feeds]
        # The timed sessions are freed first, since two copies of a large model may not fit.
        del self._stream_runner, self._all_steps
        self._engines, self._pipeline = [], None
        model = self._job["streams"][0]["model"]
        with self._off_the_shared_core():
            engine = self._module.open_engine(self._job, model, profiling=True)
        return LayerPass(engine, feeds)

    def identify(self) -> DescriptionReply:
        """Returns every fact about this environment that a TensorRT engine depends on."""
        from .. import fingerprint, tensorrt_cache

        variables = fingerprint.variable_facts(())
        facts = {
            **fingerprint.installed_packages()[0],
            **{
                name: variables[name]
                for name in variables
                if name.startswith(_TENSORRT_VARIABLE_PREFIXES)
            },
            **self._gpu_facts(),
            "tensorrt": tensorrt_cache.library_version(),
        }
        return {"facts": facts}

    def build_tensorrt(self, request: BuildTensorRtRequest) -> BuildTensorRtReply | None:
        """Builds the TensorRT engines by loading the model.

        Returns None if the engines from an earlier run were enough.
        """
        from .. import tensorrt_cache

        if request["zip"]:
            tensorrt_cache.unpack(request["zip"])
        before = tensorrt_cache.contents()
        load_reply = self._load()
        # Only the profile shows whether TensorRT runs any node.
        timer = self.start_profiling()
        # With so few seconds, the block runs each input once, after a warm-up inference.
        timer.block(1e-9, settle=True)
        timer.layers()
        if tensorrt_cache.contents() == before:
            return None
        ms = (load_reply["load_ms"] or 0) + sum(load_reply["first_pass_ms"])
        return {"ms": ms, "zip": tensorrt_cache.pack()}
