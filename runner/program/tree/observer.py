"""Makes every Python process that a worker starts install the hooks, and collects their records."""

from __future__ import annotations

import contextlib
import os
import site
import tempfile
from pathlib import Path
from typing import Any, Mapping, NamedTuple, Sequence

from ...channel import RunnerError
from ...sandbox import Sandbox
from .records import EventReader, ProcessEvent
from .saved_descriptions import SavedDescriptions

_RUNNER_FOLDER = str(Path(__file__).parents[2])
# Any Python may run this module, so it uses no newer syntax. It loads the runner without a change
# to sys.path, and then runs the environment's own sitecustomize module.
_SITECUSTOMIZE = """\
import sys


def _start(folder, runner, steps):
    sys.path[:] = [path for path in sys.path if path != folder]
    sys.path_importer_cache.pop(folder, None)
    if sys.version_info >= (3, 8) and "matrix_runner" not in sys.modules:
        package = sys.modules["matrix_runner"] = type(sys)("matrix_runner")
        package.__path__ = [runner]
        setting, sys.dont_write_bytecode = sys.dont_write_bytecode, False
        from matrix_runner.program.tree import process_start

        sys.dont_write_bytecode = setting
        process_start.start(folder, steps)
    this_module = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this_module)


_start(*{arguments})
"""


class StartupStep(NamedTuple):
    """A function of the runner that every Python process calls when the process starts.

    The function receives the `ObservedProcess`, followed by `arguments`, which must be literals.
    """

    # The module's name within the runner, such as "program.tree.inspection".
    module: str
    function: str
    arguments: Sequence[Any] = ()


def inspection_step(times_layers: bool) -> StartupStep:
    """Returns the step that saves facts, outputs and layer times. The launch must not be timed."""
    return StartupStep("program.tree.inspection", "start", [times_layers])


class TreeObserver:
    """Observes the Python processes of one launch. Create it after entering the sandbox."""

    def __init__(
        self, sandbox: Sandbox, setup: str | None, steps: Sequence[StartupStep] = ()
    ) -> None:
        """`setup` is the job's setup file, which every process runs after the `steps`."""
        self.folder = os.path.realpath(tempfile.mkdtemp(prefix=".observer-", dir=sandbox.scratch))
        self._reader = EventReader(self.folder)
        setup_steps = [StartupStep("program.tree.process_start", "run_setup", [setup])]
        plain_steps = [tuple(step) for step in (*steps, *(setup_steps if setup else ()))]
        arguments = ascii((self.folder, _RUNNER_FOLDER, plain_steps))
        Path(self.folder, "sitecustomize.py").write_text(_SITECUSTOMIZE.format(arguments=arguments))
        if sandbox.discards_writes:
            self._add_to_site_packages()

    def variables(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Returns the environment variables with which a child process is observed."""
        path = os.pathsep.join(filter(None, [self.folder, variables.get("PYTHONPATH")]))
        return {**variables, "PYTHONPATH": path}

    def _add_to_site_packages(self) -> None:
        """Also observes processes of the worker's Python that replace or ignore PYTHONPATH."""
        line = f"import sys; sys.path.insert(0, {self.folder!a})\n"
        for folder in getattr(site, "getsitepackages", list)():
            with contextlib.suppress(OSError):
                Path(folder, "matrix-observer.pth").write_text(line)
                return

    def read(self) -> list[ProcessEvent]:
        """Returns the events since the last call. Raises an error if a start-up step has failed."""
        events = self._reader.read()
        for event in events:
            if event.kind == "error":
                raise RunnerError(event.values[0])
        return events

    def saved(self) -> SavedDescriptions:
        """Returns what the processes have saved so far under `inspection_step`."""
        return SavedDescriptions(self.folder)
