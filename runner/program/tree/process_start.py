"""Runs at the start of every Python process of a tree, and installs the hooks.

A process that imports no runtime loads only this module and three small ones.
"""

from __future__ import annotations

import sys
import time

from .. import hooks, imports
from .event_log import EventLog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Sequence

    from ..models import ModelRecorder

# py-spy looks for new processes ten times a second, and then needs time to attach.
_SAMPLER_WAIT_SECONDS = 0.4


class ObservedProcess:
    """This Python process, as the start-up steps see it."""

    def __init__(self, folder: str) -> None:
        self.log = EventLog(folder)
        # A start-up step may replace this function, which is called when a runtime is imported.
        self.create_recorder: Callable[[], ModelRecorder] = self._create_timing_recorder
        # Called when the function that marks the frames has returned for the first time.
        self.on_frame_returned: Callable[[], None] = lambda: None
        self._recorder: ModelRecorder | None = None

    def _create_timing_recorder(self) -> ModelRecorder:
        from .call_log import TimingRecorder

        return TimingRecorder(self.log)

    def run_untimed(self, action: Callable[[], None]) -> None:
        """Runs the runner's own work, and records its time so that the time can be left out."""
        began, setting = time.perf_counter_ns(), sys.dont_write_bytecode
        # Many images turn bytecode off, and every process would then compile the runner again.
        sys.dont_write_bytecode = False
        try:
            action()
        finally:
            sys.dont_write_bytecode = setting
            self.log.write("untimed", began)

    def hook(self, hook_module: str) -> None:
        def install() -> None:
            self._recorder = self._recorder or self.create_recorder()
            hooks.install_from(hook_module, self._recorder)

        self.log.write("runtime", hook_module)
        self.run_untimed(install)


def run_setup(process: ObservedProcess, path: str) -> None:
    """A start-up step that runs the file of the `setup` setting."""
    from ...user_code import load_file

    load_file("setup", path)


def allow_sampler(process: ObservedProcess) -> None:
    """A start-up step that lets the stack sampler read this process, and find the first process."""
    import os

    from ...tracer import allow_stack_sampler

    allow_stack_sampler()
    try:
        os.mkdir(os.path.join(process.log.folder, "first-process"))
    except OSError:
        # A wait in a later process would look like time that its parent has spent.
        return
    began = time.perf_counter_ns()
    time.sleep(_SAMPLER_WAIT_SECONDS)
    process.log.write("sampler_wait", began)


def start(folder: str, steps: Sequence[tuple[str, str, Sequence[Any]]]) -> None:
    """Installs the hooks, and runs each step of `observer.StartupStep`."""
    process = ObservedProcess(folder)
    hooks.watch_runtimes(process.hook)
    for module, function, arguments in steps:
        try:
            name = f"{__name__.partition('.')[0]}.{module}"
            getattr(__import__(name, fromlist=[function]), function)(process, *arguments)
        except Exception as error:
            process.log.write("error", error)
    imports.time_imports(lambda began: process.log.write("import", began))
