"""One launch: a fresh process that loads the work and then answers requests about it."""

from __future__ import annotations

import functools
import traceback
from typing import Any, Callable, Iterator

from . import channel
from .channel import Crash, Refusal
from .probes import probe_runner
from .process_tree import SYSTEM
from .protocol import Envelope, Prepare, ProbeRequest, Reply
from .work import open_work
from .work.base import WorkRunner


def _run_probe_step(work: WorkRunner, request: ProbeRequest) -> Reply:
    step: Callable[..., Reply] = getattr(probe_runner(request["probe"]), request["step"])
    return step(work, **request["arguments"])


def _fault(error: Exception) -> Envelope:
    if isinstance(error, Refusal):
        return {"error": str(error), "crashed": isinstance(error, Crash)}
    traceback.print_exc()
    said = " ".join(str(error).split())[:600]
    return {"error": f"{type(error).__name__}: {said}", "crashed": True}


def main(booted: float) -> None:
    SYSTEM.adopt_descendants()
    incoming, outgoing = channel.take_standard_streams()
    requests: Iterator[Any] = filter(None, map(channel.parse, incoming))
    first: Prepare = next(requests)
    try:
        # This much goes on beside the other environments' workers.
        work = open_work(first, booted)
    except Exception as error:
        channel.send(outgoing, _fault(error))
        return
    operations = work.operations()
    operations["probe"] = functools.partial(_run_probe_step, work)

    def answer(action: Callable[[], Reply]) -> None:
        try:
            message: Envelope = {"reply": action()}
        except Exception as error:
            message = _fault(error)
        channel.send(outgoing, message)

    def serve() -> None:
        answer(lambda: None)
        for request in requests:
            answer(functools.partial(operations[request["op"]], request))

    work.run(serve)
