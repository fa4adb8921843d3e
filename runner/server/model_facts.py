"""Reads back the options of the models inside a Python server, while the server is being timed.

Each process saves a model's facts after the model's first call, which is part of the warm-up.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable

from ..program.models import Result, RunningCall
from ..program.tree import records
from ..program.tree.call_log import TimingRecorder
from ..program.tree.event_log import EventLog
from ..program.tree.observer import StartupStep, TreeObserver
from ..protocol import DescriptionReply
from ..system import read_field, read_text
from ..thread_pools import pool_facts

if TYPE_CHECKING:
    from ..program.tree.process_start import ObservedProcess

_SUFFIX = ".facts"
FACTS_STEP = StartupStep("server.model_facts", "start")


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


def add_read_back_values(
    description: DescriptionReply,
    observer: TreeObserver,
    start_events: list[records.ProcessEvent],
    pids: set[int],
    own_folder: str,
) -> None:
    """Adds what the processes have saved. `start_events` are those up to the end of the warm-up."""
    for path in sorted(Path(observer.folder).glob(f"*{_SUFFIX}")):
        description["facts"].update(json.loads(path.read_bytes()))
    warmed_up_ns = max((event.ns for event in start_events), default=0)
    events = start_events + observer.read()
    description["openings"] = records.summarize_openings(events, warmed_up_ns, own_folder)
    threads = (read_field(read_text(f"/proc/{pid}/status"), "Threads") for pid in pids)
    description["witnesses"]["tree.processes"] = str(len(pids))
    description["witnesses"]["tree.threads"] = str(sum(int(count or 0) for count in threads))
