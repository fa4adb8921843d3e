"""Samples the Python stacks of a worker's process tree while the worker answers one request."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from ...protocol import ProbeRequest, SampledWorkReply, StackSamples, WorkerReplies
from ..base import AskWorkers, ProbeRunner

if TYPE_CHECKING:
    from ...work.base import WorkRunner


class StackProbeRunner(ProbeRunner):
    """The probe that samples Python stacks. Its only step is `sample`."""

    def supervise(self, request: ProbeRequest, pid: int, ask_workers: AskWorkers) -> WorkerReplies:
        from .py_spy import PySpy
        from .sources import SourceIndex

        arguments = request["arguments"]
        with PySpy(arguments["sampler"], pid) as sampler:
            result = ask_workers(sampler.until_exit()) if sampler.may_record else None
            frames, threads = sampler.read()
        reply = cast(SampledWorkReply, result["replies"][0]) if result else None
        sources = SourceIndex(reply["folder"] if reply else "", arguments["scripts"])
        samples: StackSamples = {
            "frames": [sources.describe(*frame) for frame in frames],
            "threads": threads,
            "seconds": sampler.seconds,
            "waited_seconds": reply["waited_seconds"] if reply else 0,
            "fault": sampler.fault,
        }
        return {"replies": [samples], "frozen": result["frozen"] if result else True}

    def sample(self, work: WorkRunner, request: Any, **_: object) -> SampledWorkReply:
        """Answers an ordinary request, which keeps the work running during the sampling."""
        earlier = work.sampler_wait_seconds
        work.operations()[request["op"]](request)
        return {
            "folder": work.own_code_folder,
            "waited_seconds": work.sampler_wait_seconds - earlier,
        }
