"""One launch: a fresh process that loads the work and then answers requests about it."""

from __future__ import annotations

import os
import traceback
from typing import Any

from . import channel, processes, system
from .channel import Message, Refusal

_FOR_TENSORRT = ("env.NVIDIA_", "env.ORT_", "env.CUBLAS_", "env.CUDNN_")


class Launch:
    def __init__(self, job: Message) -> None:
        self._job = job
        # Before NumPy or a runtime starts a thread, since threads inherit both.
        if job["ssbd"] is not None:
            system.set_ssbd(job["ssbd"])
        if job["affinity"]:
            system.pin(job["affinity"])
        self._own_cores = system.allowed_cores()
        self._quota = system.cpu_quota()
        self._work: Any
        if job["command"]:
            from .command import CommandWork

            self._work = CommandWork(job)
        else:
            from .artifacts import CompileWork, with_artifacts
            from .inference import InferenceWork

            self._work = (CompileWork if job["compiling"] else InferenceWork)(with_artifacts(job))

    def prepare(self, _: Message) -> Message:
        """What may go on beside the other environments' workers."""
        job = self._job
        # A setup file must run first, and a quota would hide in the time that is taken off.
        if not (job["command"] or job["compiling"] or job["setup"] or self._quota):
            self._work.import_early()
        return {}

    def load(self, _: Message) -> Message:
        quota = self._quota
        binding = quota and quota[0] < len(self._own_cores or [])
        period = quota[1] if quota and binding else None
        return {**self._work.load(), "pid": os.getpid(), "quota_period": period}

    def block(self, request: Message) -> Message:
        before = system.throttled_ns(self._quota[2]) if self._quota else 0
        block: Message = self._work.block(request)
        if self._quota:
            block["throttled_ns"] = system.throttled_ns(self._quota[2]) - before
        return block

    def _gpu_facts(self) -> dict[str, str]:
        from . import cuda_driver, gpu

        return (
            gpu.fingerprint(cuda_driver.probe(self._job["gpu_number"])) if self._job["gpu"] else {}
        )

    def identify(self, _: Message) -> Message:
        """Everything here that a TensorRT engine depends on."""
        from . import fingerprint, tensorrt_cache

        variables = fingerprint.variables(())
        return {
            **fingerprint.packages()[0],
            **{name: variables[name] for name in variables if name.startswith(_FOR_TENSORRT)},
            **self._gpu_facts(),
            "tensorrt": tensorrt_cache.library_version(),
        }

    def build_tensorrt(self, request: Message) -> Message:
        """Loads the work once, on engines from an earlier run if the request has them."""
        from . import tensorrt_cache

        if request["zip"]:
            tensorrt_cache.unpack(request["zip"])
        before = tensorrt_cache.contents()
        start = self._work.load()
        # Only the profile shows whether TensorRT took any node.
        self._work.start_profiling(request)
        self._work.layer_block({"seconds": 1e-9})
        self._work.layers()
        if tensorrt_cache.contents() == before:
            return {"built": False}
        ms = start["load_ms"] + sum(start["first_pass_ms"])
        return {"built": True, "ms": ms, **tensorrt_cache.pack()}

    def describe(self, _: Message) -> Message:
        # Imported late, since only the first launch is described.
        from . import fingerprint

        facts = {**fingerprint.machine(), **fingerprint.variables(self._job["variables"])}
        if self._job["shared_core"] is not None:
            facts["affinity"] = ",".join(map(str, self._own_cores or []))
        facts.update(self._gpu_facts())
        described: Message = self._work.describe()
        described["facts"].update(facts)
        described["hashes"] = [fingerprint.file_hash(path) for path in self._job["verify"]]
        return described

    def profile(self, request: Message) -> Message:
        return {"available": self._work.start_profiling(request)}

    def layer_block(self, request: Message) -> Message:
        self._work.layer_block(request)
        return {}

    def layers(self, _: Message) -> Message:
        return dict(self._work.layers())


def main() -> None:
    processes.die_with_parent()
    incoming, outgoing = channel.take_standard_streams()
    launch = None
    for request in filter(None, map(channel.parse, incoming)):
        try:
            launch = launch or Launch(request["job"])
            reply = getattr(launch, request["op"])(request)
        except Refusal as refusal:
            reply = {"error": str(refusal)}
        except Exception as error:
            traceback.print_exc()
            reply = {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:600]}"}
        channel.send(outgoing, reply)
