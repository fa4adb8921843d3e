"""Samples the addresses that a worker's threads execute, and finds the code at those addresses."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...protocol import AddressSamples, BlockSize, CodeLocationsReply, ProbeRequest, WorkerReplies
from ..base import AskWorkers, ProbeRunner

if TYPE_CHECKING:
    from ...work.base import WorkRunner


class NativeSampleProbeRunner(ProbeRunner):
    """The probe that samples native code. Its steps are `sample` and then `locate`."""

    def supervise(self, request: ProbeRequest, pid: int, ask_workers: AskWorkers) -> WorkerReplies:
        if request["step"] != "sample":
            return ask_workers(None)
        from . import sampler

        samples: AddressSamples = {"counts": [], "fault": None}
        result = ask_workers(sampler.sample_addresses(pid, samples))
        return {**result, "replies": [samples]}

    def sample(self, work: WorkRunner, size: BlockSize) -> None:
        """Keeps the work busy while the supervisor takes the samples."""
        work.run_untimed(size)

    def locate(self, work: WorkRunner, addresses: list[int]) -> CodeLocationsReply:
        from .addresses import locate_addresses

        return locate_addresses(addresses)
