"""Reads back the options of the models inside a Python server, while the server is being timed.

Each process saves a model's facts after the model's first call, which is part of the warm-up.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable

from ..program.models import Result, RunningCall
from ..program.tree.call_log import TimingRecorder
from ..program.tree.event_log import EventLog
from ..system import read_text
from ..thread_pools import pool_facts

if TYPE_CHECKING:
    from ..program.tree.observer import TreeObserver
    from ..program.tree.process_start import ObservedProcess

_SUFFIX = ".facts"


class FactSavingRecorder(TimingRecorder):
    """Saves the facts of each model, and of the process's thread pools, in the log's folder."""

    def __init__(self, log: EventLog) -> None:
        super().__init__(log)
        self._folder = log.folder
        self._saved: set[str] = set()

    def finish_call(
        self, running: RunningCall, result: Result, outputs: Callable[[Result], dict[str, Any]]
    ) -> None:
        super().finish_call(running, result, outputs)
        model = running[0]
        if model.name in self._saved:
            return
        self._saved.add(model.name)
        facts = {f"program.{model.name}.{key}": value for key, value in model.facts().items()}
        facts.update(pool_facts(read_text("/proc/self/maps")))
        path = Path(self._folder, f"{os.getpid()}-{id(model)}")
        path.write_text(json.dumps(facts))
        path.replace(path.with_suffix(_SUFFIX))


def start(process: ObservedProcess) -> None:
    """The start-up step that makes a process save its facts."""
    process.create_recorder = lambda: FactSavingRecorder(process.log)


def saved_facts(observer: TreeObserver) -> dict[str, str]:
    """Returns the facts that the processes have saved so far."""
    paths = sorted(Path(observer.folder).glob(f"*{_SUFFIX}"))
    return {key: value for path in paths for key, value in json.loads(path.read_bytes()).items()}
