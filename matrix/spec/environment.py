"""Defines an environment, which is one combination of settings that is measured.

This module parses the merged settings and checks that they can be used together.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matrix.errors import MatrixError, UnwritablePathError
from matrix.spec.document import error_at
from matrix.spec.engine_checks import find_unsupported_setting, implied_engine
from matrix.spec.flat_settings import FlatSettings, apply_changes, to_settings, top_level_setting
from matrix.spec.launchers import launcher_of
from matrix.spec.launchers.base import Launcher
from matrix.spec.settings import SETTINGS, Settings
from matrix.spec.traits import SettingTrait
from matrix.spec.values import existing_path, host_program
from matrix.spec.wsl import with_wsl_machine


@dataclass(frozen=True)
class Environment:
    """One named combination of settings, both as written and as parsed."""

    name: str
    # The settings as written, by dotted key.
    leaves: FlatSettings
    settings: Settings
    # Relative paths start from this folder, which holds the spec.
    folder: Path
    # The inherited settings that were dropped because this environment cannot use them.
    ignored: tuple[str, ...] = ()

    @property
    def launcher(self) -> Launcher:
        return launcher_of(self.settings)

    @property
    def used_as_it_is(self) -> bool:
        """Whether matrix installs nothing for this environment, and so cannot change its build."""
        return not self.launcher.builds_from(self.leaves)

    def with_changes(self, name: str, changes: dict[str, Any]) -> "Environment":
        """Returns a copy with a new name and some keys replaced. A value of None removes a key."""
        leaves = {**self.leaves, **changes}
        kept = {leaf: value for leaf, value in leaves.items() if value is not None}
        return make_environment(name, kept, self.folder, self.ignored)


def make_environment(
    name: str, leaves: FlatSettings, folder: Path, ignored: tuple[str, ...] = ()
) -> Environment:
    """Parses merged flat settings, and refuses settings that cannot be used together."""
    given = {top_level_setting(leaf) for leaf in leaves}
    # An ignored `opencv` still chooses the engine. Otherwise a host environment would run a
    # different engine from the containers in the same spec.
    engine = implied_engine({*given, *ignored})
    implied = {"engine": engine} if engine and "engine" not in given else {}
    settings = to_settings(apply_changes(leaves, implied.items()), folder)
    fault = launcher_of(settings).find_problem(settings, leaves) or _conflict(settings)
    if fault := fault or _work_fault(settings, given) or find_unsupported_setting(settings):
        raise error_at_key(leaves, *fault)
    return Environment(name, leaves, _with_host_paths(settings, leaves, folder), folder, ignored)


def error_at_key(leaves: FlatSettings, leaf: str, message: str) -> MatrixError:
    """Returns an error about a key, with the file and line where the key was set."""
    where = next((key for key in leaves if f"{key}.".startswith(f"{leaf}.")), None)
    # A missing setting has no line, so point to the model that needs the setting.
    where = where or leaves.get("model")
    value = leaves.get(leaf)
    return error_at(value if getattr(value, "place", "") else where, f"{leaf}: {message}")


@contextlib.contextmanager
def errors_at_key(environment: Environment, leaf: str) -> Iterator[None]:
    """Reports an error about a file at the line of the spec that names the file."""
    try:
        yield
    except UnwritablePathError:
        raise
    except OSError as error:
        message = f"cannot use {error.filename or 'the file'}: {error.strerror}."
        raise error_at_key(environment.leaves, leaf, message) from error
    except MatrixError as error:
        raise error_at_key(environment.leaves, leaf, str(error).removeprefix("inputs: ")) from error


def _work_fault(settings: Settings, given: set[str]) -> tuple[str, str] | None:
    for own, trait in (
        ("program", SettingTrait.NEEDS_MODEL),
        ("command", SettingTrait.NEEDS_ENGINE),
    ):
        for setting in sorted(given.intersection(SETTINGS.having(trait))) if own in given else ():
            return setting, f"your own {own} decides this. Remove {setting}, or {own}."
    if settings.program and settings.in_browser:
        return "engine", "a program runs in Python, not in a browser. Remove the engine."
    if (program := settings.program) and not (program.line.is_module or settings.uses_user_image):
        try:
            existing_path(program.line.target, Path(program.folder))
        except ValueError as error:
            if not program.line.target.startswith("/") or not settings.machine:
                return "program", str(error)
    is_plain = not (settings.is_concurrent or settings.stages or settings.pace or settings.energy)
    is_alone = len(settings.inputs) == 1 and not (settings.command or settings.in_browser)
    if settings.has_fresh_shapes and not (is_plain and is_alone):
        return "inputs", (
            "a range of sizes is timed by itself. Remove any other entry of inputs, and streams, "
            "replicas, stages, pace, energy, command or a browser engine."
        )
    return None


def _conflict(settings: Settings) -> tuple[str, str] | None:
    if settings.wants_cuda and (settings.gpus or "").lower() == "none":
        return "gpus", f"device: {settings.device} needs a GPU. Remove gpus, or use device: cpu."
    if settings.cudnn and not settings.cuda_version:
        return "cudnn", "this needs a CUDA version too, such as 'cuda: 12.4'."
    if any(settings.streams) and any(settings.replicas):
        return "replicas", "name the models under streams or under replicas, not both."
    if settings.stages and settings.is_concurrent:
        return "stages", "stages are timed in one stream. Remove streams and replicas."
    if settings.interpreter and settings.python:
        return (
            "python",
            "interpreter already chooses the Python. Keep either interpreter or python.",
        )
    return None


def _with_host_paths(settings: Settings, leaves: FlatSettings, folder: Path) -> Settings:
    update: dict[str, Any] = {}
    leaf, launcher = "interpreter", launcher_of(settings)
    try:
        if settings.interpreter and launcher.shares_local_system(settings):
            program, *arguments = settings.interpreter
            found = (host_program(program, folder), *arguments)
            installs = launcher.builds_from(leaves) or bool(settings.overlay)
            settings = with_wsl_machine(settings.model_copy(update={leaf: found}), installs)
        browser = settings.browser
        if browser and browser.program and launcher.shares_local_system(settings):
            leaf = "browser"
            update[leaf] = browser.model_copy(
                update={"program": host_program(browser.program, folder)}
            )
        if settings.seccomp:
            leaf, word = "seccomp", settings.seccomp.lower()
            named = {"default": None, "on": None, "unconfined": "unconfined", "off": "unconfined"}
            update[leaf] = named[word] if word in named else existing_path(settings.seccomp, folder)
    except ValueError as error:
        hint = " Or use 'default' or 'unconfined'." if leaf == "seccomp" else ""
        raise error_at_key(leaves, leaf, f"{error}{hint}") from error
    return settings.model_copy(update=update) if update else settings
