"""Saves a process's facts, and the outputs and layer times of its models, for the worker.

A child process may end at any moment, so it saves everything as soon as it can, on the program's
own thread. That takes long, so a launch that is inspected must not be timed.
"""

from __future__ import annotations

import atexit
import hashlib
import json
import os
import sys
import threading
import time
import traceback
from typing import TYPE_CHECKING, Any, Callable

from ... import fingerprint, readback
from ..models import ModelRecorder, ProgramModel, Result, RunningCall
from ..source_files import imported_files
from .call_log import CallLog
from .event_log import EventLog

if TYPE_CHECKING:
    from .process_start import ObservedProcess

_LAYER_BLOCKS, _LAYER_BLOCK_SECONDS = 3, 0.008
_MAX_SAVING_PROCESSES = 16


def _save(folder: str, name: str, content: object) -> None:
    path = os.path.join(folder, name)
    with open(f"{path}.part", "w") as file:
        json.dump(content, file)
    os.replace(f"{path}.part", f"{path}.json")


def _claim(folder: str, name: str) -> bool:
    """Returns True in only one process of the tree."""
    try:
        os.close(os.open(os.path.join(folder, f"{name}.claim"), os.O_CREAT | os.O_EXCL))
    except OSError:
        return False
    return True


def save_process(log: EventLog, runs_the_work: bool) -> None:
    """Saves the facts of this process. `runs_the_work` means that the process runs the frames."""
    # A program that starts thousands of processes must not describe them all.
    kinds = (f"process-{runs_the_work}-{number}" for number in range(_MAX_SAVING_PROCESSES))
    if not any(_claim(log.folder, kind) for kind in kinds):
        return
    rank = runs_the_work, time.process_time()
    versions, loaded = fingerprint.installed_packages()
    content = {
        "rank": rank,
        "prefix": sys.prefix,
        "facts": {**versions, **fingerprint.process_facts()},
        "loaded": loaded,
        "files": imported_files(),
        "witnesses": readback.process_values(),
    }
    _save(log.folder, f"process-{log.process_name}", content)


class _SingleFrameLog(CallLog):
    """Counts all calls as one frame, so that the first calls of every model are copied."""

    def enter(self, model: str) -> None:
        super().enter(model)
        self.begun = 1


class InspectingRecorder(ModelRecorder):
    """Saves each copied call. The first process that calls a model also times its layers."""

    def __init__(self, log: EventLog, times_layers: bool) -> None:
        super().__init__(_SingleFrameLog(log), log)
        self.keeps_calls = True
        self._event_log = log
        self._times_layers = times_layers
        self._saving = threading.Lock()
        self._saved_calls: dict[str, int] = {}
        self._saved_process = ""

    def finish_call(
        self, running: RunningCall, result: Result, outputs: Callable[[Result], dict[str, Any]]
    ) -> None:
        super().finish_call(running, result, outputs)
        model = running[0]
        if self._saved_calls.get(model.name, -1) < len(model.calls):
            with self._saving, self.untimed():
                self.runner_thread = threading.get_ident()
                try:
                    self._save_model(model)
                except Exception:
                    traceback.print_exc()
                finally:
                    self.runner_thread = None

    def _save_model(self, model: ProgramModel) -> None:
        import numpy as np

        from .. import description

        log, key = self._event_log, hashlib.sha256(ascii(model.name).encode()).hexdigest()[:16]
        self._saved_calls[model.name] = len(model.calls)
        for name, array in description.model_outputs(model, in_any_order=True).items():
            output_key = f"output-{hashlib.sha256(ascii(name).encode()).hexdigest()[:16]}"
            if _claim(log.folder, output_key):
                np.save(os.path.join(log.folder, f"{output_key}.npy"), array)
                _save(log.folder, output_key, {"name": name, "file": f"{output_key}.npy"})
        if self._saved_process != log.process_name:
            self._saved_process = log.process_name
            save_process(log, runs_the_work=True)
        if _claim(log.folder, f"model-{key}"):
            content = {
                "name": model.name,
                "description": description.describe_without_outputs([model], in_any_order=True),
                "profile": self._profile(model),
            }
            _save(log.folder, f"model-{key}", content)

    def _profile(self, model: ProgramModel) -> object:
        from ..layers import ProgramLayers

        if not self._times_layers:
            return None
        if not (layers := ProgramLayers([(model, 1)], {model.name: 0})):
            return None
        try:
            for _ in range(_LAYER_BLOCKS):
                layers.block(_LAYER_BLOCK_SECONDS, warm_up=True)
            return layers.layers()
        except Exception:
            # The model's total time is still reported, without layers.
            traceback.print_exc()
            return None


def start(process: ObservedProcess, times_layers: bool) -> None:
    """The start-up step that turns the inspection on."""
    process.create_recorder = lambda: InspectingRecorder(process.log, times_layers)
    process.on_frame_returned = lambda: save_process(process.log, runs_the_work=True)
    atexit.register(save_process, process.log, False)
