"""Contains the kinds of work that a worker can run, each a subclass of `base.WorkRunner`."""

from __future__ import annotations

import importlib

from ..protocol import PrepareRequest
from .base import WorkRunner

# The module of each kind, and its class. A worker imports only the module that its job names.
WORK_RUNNERS = {
    "model": "ModelRunner",
    "command": "CommandRunner",
    "program": "ProgramRunner",
    "program_tree": "ProgramTreeRunner",
    "server": "ServerRunner",
}


def open_work(request: PrepareRequest, booted: float) -> WorkRunner:
    """Returns the runner for a job. `booted` is when the interpreter was ready, by `time.time`."""
    kind = request["job"]["work"]
    module = importlib.import_module(f".{kind}", __name__)
    runner: type[WorkRunner] = getattr(module, WORK_RUNNERS[kind])
    return runner(request, booted)
