"""Defines what a probe can do in the supervisor and the worker. matrix/probes sends requests."""

from __future__ import annotations

from typing import Callable, ContextManager, Optional

from ..protocol import ProbeRequest, WorkerReplies

# Passes a request to the workers, and waits for their replies inside the given context.
AskWorkers = Callable[[Optional[ContextManager[None]]], WorkerReplies]


class ProbeRunner:
    """The base class of probes. A subclass has one method for each step that matrix may request.

    The worker calls that method with its `WorkRunner` and the arguments of the request. The return
    value is the reply, and must be JSON.
    """

    def supervise(self, request: ProbeRequest, pid: int, ask_workers: AskWorkers) -> WorkerReplies:
        """Runs in the supervisor. A probe overrides this to watch worker `pid` from outside."""
        return ask_workers(None)
