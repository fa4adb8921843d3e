"""Implements the worker: the fresh process of one launch, which answers requests about the work."""

from __future__ import annotations

import functools
import traceback
from typing import Any, Callable, Iterator

from . import channel
from .channel import RunnerError, WorkerCrash
from .probes import probe_runner
from .process_tree import SYSTEM
from .protocol import PrepareRequest, ProbeRequest, ReplyEnvelope, WorkerReply
from .tracer import allow_stack_sampler
from .work import open_work
from .work.base import WorkRunner


def _run_probe_step(work: WorkRunner, request: ProbeRequest) -> WorkerReply:
    step: Callable[..., WorkerReply] = getattr(probe_runner(request["probe"]), request["step"])
    return step(work, **request["arguments"])


def _error_envelope(error: Exception) -> ReplyEnvelope:
    if isinstance(error, RunnerError):
        return {"error": str(error), "crashed": isinstance(error, WorkerCrash)}
    traceback.print_exc()
    message = " ".join(str(error).split())[:600]
    return {"error": f"{type(error).__name__}: {message}", "crashed": True}


def main(booted: float) -> None:
    """Serves requests until the input closes. `booted` is when Python was ready, by `time.time`."""
    allow_stack_sampler()
    SYSTEM.adopt_descendants()
    incoming, outgoing = channel.reserve_standard_streams()
    requests: Iterator[Any] = filter(None, map(channel.parse_message, incoming))
    first_request: PrepareRequest = next(requests)
    try:
        # This step runs at the same time as the other environments' workers.
        work = open_work(first_request, booted)
    except Exception as error:
        channel.send_message(outgoing, _error_envelope(error))
        return
    operations = work.operations()
    operations["probe"] = functools.partial(_run_probe_step, work)

    def answer(action: Callable[[], WorkerReply]) -> None:
        try:
            message: ReplyEnvelope = {"reply": action(), "pause_limit": work.pause_limit}
        except Exception as error:
            message = _error_envelope(error)
        channel.send_message(outgoing, message)

    def serve() -> None:
        # The first reply answers the `prepare` request.
        answer(lambda: None)
        for request in requests:
            answer(functools.partial(operations[request["op"]], request))

    work.run(serve)
