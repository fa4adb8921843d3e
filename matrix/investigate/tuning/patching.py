"""Finds the smallest changes to the user's files that have the same effect as a remedy.

An option is set in the user's own call if there is one, or else in the argument of the library that
opens the model. Otherwise the patch adds the start-up code that the search has run.
"""

import ast
import contextlib
import itertools
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from matrix import secrets
from matrix.engines.tuning import REUSE, THREADS
from matrix.investigate.findings.tuning import ManualStep
from matrix.investigate.fixes import fix_code_for
from matrix.investigate.patches.changes import (
    AddSiteCode,
    AddStartupCode,
    CannotPatch,
    CreateOnce,
    FileChange,
    SetArgument,
    SetSessionOption,
    SetVariable,
)
from matrix.investigate.patches.drafts import FileDraft
from matrix.investigate.patches.patch import Patch, make_patch
from matrix.investigate.patches.patched_environment import patched_environment
from matrix.investigate.patches.python_script import lines_that_call
from matrix.investigate.patches.python_text import PythonText, last_name
from matrix.investigate.patches.target import PatchTarget
from matrix.investigate.tuning.candidate import Remedy
from matrix.investigate.tuning.changes.runtime_options import tuning_of
from matrix.investigate.tuning.observation import Observation
from matrix.investigate.tuning.remedies import startup_code, with_flags, with_remedy
from matrix.investigate.tuning.server_command import runs_own_command, with_own_command
from matrix.spec.environment import Environment

# A class, or a function with one of these words, returns the model rather than a result.
_OPENS_A_MODEL = re.compile(r"(?!Path$)[A-Z].*|.*(load|session|readNet|compile_model|pretrained).*")
# Other packages, such as numba, have a `set_num_threads` that controls another pool.
_POOL_PACKAGES = ("torch", "cv2")
SourceLine = tuple[Path, int]


@dataclass(frozen=True)
class PatchPlan:
    """A patch, and the part of a remedy that no file of the user can hold."""

    patch: Patch | None
    rest: Remedy
    # The patch edits the user's own calls or adds a module, which the search has not run.
    edits_calls: bool = False
    # The patch changes the command that starts the server.
    edits_command: bool = False
    notes: tuple[str, ...] = ()

    @contextlib.contextmanager
    def environment(self, target: Environment, name: str, folder: Path) -> Iterator[Environment]:
        """Yields the environment that runs a patched copy of the user's files."""
        with (
            patched_environment(target, self.patch, name)
            if self.patch
            else contextlib.nullcontext(target)
        ) as patched:
            own = with_own_command(patched) if self.edits_command else patched
            yield with_remedy(own, name, self.rest, folder)

    def manual_steps(self, target: Environment) -> Iterator[ManualStep]:
        """Yields what the user must do besides applying the patch."""
        rest = self.rest
        if self.patch and self.patch.run_line:
            yield ManualStep(text="Start it with:", code=secrets.redact(self.patch.run_line))
        if rest.variables:
            words = [f"{name}={value}" for name, value in rest.variables.items()]
            in_container = target.settings.uses_user_image
            flags = [word for assignment in words for word in ("-e", assignment)]
            yield ManualStep(
                text="Add to `docker run`:" if in_container else "Before you start it, run:",
                code=shlex.join(flags if in_container else ["export", *words]),
            )
        if rest.flags and (server := target.settings.server):
            command = secrets.redact(shlex.join(with_flags(server.run, rest.flags)))
            yield ManualStep(text="Start the server with:", code=command)
        if rest.overrides:
            text = "Save this code as sitecustomize.py, in a folder that is on PYTHONPATH:"
            yield ManualStep(text=text, code=startup_code(rest.overrides).rstrip())
        if rest.model_settings:
            codes = (fix_code_for(*setting, target) for setting in rest.model_settings.items())
            lines = dict.fromkeys(line for code in codes for line in (code or "").splitlines())
            if lines:
                yield ManualStep(text="Where you open the model, add:", code="\n".join(lines))


class PatchPlanner:
    """Places each part of a remedy in the user's files."""

    def __init__(self, target: Environment, observation: Observation) -> None:
        self._target = target
        self._files = PatchTarget.of(target)
        self._observation = observation

    def _opening_lines(self, model: str) -> list[SourceLine]:
        """Returns the lines that open a model, or nothing unless all are in the user's files."""
        places = self._observation.opened_at(model)
        lines = [(file, p.line) for p in places if (file := self._files.source_of(p.file))]
        return lines if len(lines) == len(places) else []

    def _python_files(self) -> list[Path]:
        """Returns the user's files that run before a model is opened, with the first file first."""
        lines = (line for model in self._observation.models for line in self._opening_lines(model))
        files = filter(None, [self._files.python_script, *(file for file, _ in lines)])
        return list(dict.fromkeys(file.resolve() for file in files))

    def _change_call(self, engine: str, name: str, value: str, place: SourceLine) -> FileChange:
        tuning, code = tuning_of(engine), PythonText(FileDraft(place[0]))
        calls = (node for node in ast.walk(code.tree) if isinstance(node, ast.Call))
        called = [last_name(call.func) or "" for call in calls if call.lineno == place[1]]
        if name == REUSE:
            for function in filter(_OPENS_A_MODEL.fullmatch, reversed(called)):
                return CreateOnce(*place, function, function in tuning.thread_safe_loaders)
        for function in called if name == THREADS else ():
            if isinstance(parameter := tuning.thread_arguments.get(function), str):
                return SetArgument(*place, function, parameter, value)
        if option := tuning.session_option(name, value):
            return SetSessionOption(*place, *option)
        raise CannotPatch(f"{place[0]}:{place[1]} has no argument for {name}.")

    def _call_changes(self, engine: str, name: str, value: str) -> list[FileChange]:
        """Returns the edits of the user's own calls that set one option for every model."""
        tuning = tuning_of(engine)
        if name == THREADS and tuning.pool:
            return [
                SetArgument(file, line, function, None, value, position)
                for function, position in tuning.thread_arguments.items()
                if isinstance(position, int)
                for file in self._python_files()
                for line in lines_that_call(file, function, _POOL_PACKAGES)
            ]
        models = self._observation.models_of(engine)
        if name == REUSE:
            models = {
                key: model for key, model in models.items() if self._observation.is_reloaded(key)
            }
        lines = list(map(self._opening_lines, models))
        places = dict.fromkeys(itertools.chain(*lines)) if all(lines) else {}
        return [self._change_call(engine, name, value, place) for place in places]

    def _edit_calls(self, remedy: Remedy) -> tuple[list[FileChange], dict[str, dict[str, str]]]:
        """Returns the edits of the user's own calls, and the overrides that have no such edit."""
        edits: list[FileChange] = []
        remaining: dict[str, dict[str, str]] = {}
        for engine, options in remedy.overrides.items():
            for name, value in options.items():
                try:
                    new = self._call_changes(engine, name, value)
                    make_patch(self._files, [*edits, *new])
                except CannotPatch:
                    new = []
                edits += new
                if not new:
                    remaining.setdefault(engine, {})[name] = value
        return edits, remaining

    def plan(self, remedy: Remedy, may_edit_calls: bool) -> PatchPlan:
        """Returns the patch for a remedy. Raises CannotPatch if a file cannot be edited safely."""
        edits, overrides = self._edit_calls(remedy) if may_edit_calls else ([], remedy.overrides)
        changes: list[FileChange] = [SetVariable(*pair) for pair in remedy.variables.items()]
        flags = remedy.flags if remedy.flags and runs_own_command(self._target) else []
        changes += [*flags, *edits]
        if overrides and (files := self._python_files()):
            # Without a script that runs first, each file that opens a model needs the code.
            files = files[:1] if self._files.python_script else files
            changes += [AddStartupCode(file, startup_code(overrides)) for file in files]
            overrides = {}
        elif overrides and may_edit_calls:
            with contextlib.suppress(CannotPatch):
                site_code = AddSiteCode(startup_code(overrides))
                make_patch(self._files, [*changes, site_code])
                changes, edits, overrides = [*changes, site_code], [*edits, site_code], {}
        patch = make_patch(self._files, changes)
        rest = replace(
            remedy,
            variables={c.name: c.value for c in patch.unplaced if isinstance(c, SetVariable)},
            flags=[flag for flag in remedy.flags if flag in patch.unplaced or not flags],
            overrides=overrides,
        )
        notes = patch.notes + [
            f"The patch reuses the result of {edit.function}(...) in {edit.file.name}. Check that "
            "this object keeps no state, such as a tracker, from one use to the next."
            for edit in edits
            if isinstance(edit, CreateOnce) and not edit.is_thread_safe
        ]
        has_changes = patch.diffs or patch.run_line
        return PatchPlan(
            patch if has_changes else None,
            rest,
            bool(edits),
            rest.flags != remedy.flags,
            tuple(notes),
        )
