"""Defines an environment, which is one combination of settings that is measured.

This module parses the merged settings and checks that they can be used together.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matrix.errors import MatrixError, UnwritablePathError
from matrix.spec.container_settings import DEPENDS_ON
from matrix.spec.dependencies import Dependency, parse_dependencies
from matrix.spec.document import error_at
from matrix.spec.engine_checks import find_unsupported_setting, implied_engine
from matrix.spec.flat_settings import FlatSettings, apply_changes, to_settings, top_level_setting
from matrix.spec.git.commit_settings import (
    CommitFiles,
    commit_files,
    errors_naming_commit,
    with_exported_paths,
)
from matrix.spec.launchers import launcher_of
from matrix.spec.launchers.base import Launcher
from matrix.spec.server_requests import read_requests
from matrix.spec.settings import SETTINGS, Settings
from matrix.spec.traits import SettingTrait
from matrix.spec.values import existing_path, host_program
from matrix.spec.wsl import with_wsl_machine


@dataclass(frozen=True)
class Environment:
    """One named combination of settings, both as written and as parsed."""

    name: str
    # The settings as written, by dotted key.
    flat_settings: FlatSettings
    settings: Settings
    # Relative paths start from this folder, which holds the spec.
    folder: Path
    # The inherited settings that were dropped because this environment cannot use them.
    ignored: tuple[str, ...] = ()
    # With `git`, the paths in `settings` lead to these files instead of the work tree.
    commit: CommitFiles | None = None
    # The services of `depends_on`, in the order in which they start.
    dependencies: tuple[Dependency, ...] = ()

    @property
    def launcher(self) -> Launcher:
        return launcher_of(self.settings)

    @property
    def is_prebuilt(self) -> bool:
        """Whether matrix installs nothing for this environment, and so cannot change its build."""
        return not self.launcher.builds_from(self.flat_settings)

    def with_changes(self, name: str, changes: dict[str, Any]) -> "Environment":
        """Returns a copy with a new name and some keys replaced. A value of None removes a key."""
        flat_settings = {**self.flat_settings, **changes}
        remaining = {key: value for key, value in flat_settings.items() if value is not None}
        return make_environment(name, remaining, self.folder, self.ignored)


def make_environment(
    name: str, flat_settings: FlatSettings, folder: Path, ignored: tuple[str, ...] = ()
) -> Environment:
    """Parses merged flat settings, and refuses settings that cannot be used together."""
    setting_names = {top_level_setting(key) for key in flat_settings}
    # An ignored `opencv` still chooses the engine. Otherwise a host environment would run a
    # different engine from the containers in the same spec.
    engine = implied_engine({*setting_names, *ignored})
    implied = {"engine": engine} if engine and "engine" not in setting_names else {}
    commit = commit_files(flat_settings, folder)
    effective = with_exported_paths(flat_settings, commit, folder) if commit else flat_settings
    with errors_naming_commit(commit):
        settings = to_settings(apply_changes(effective, implied.items()), folder)
        problem = launcher_of(settings).find_problem(settings, flat_settings) or _find_conflict(
            settings
        )
        if (
            problem := problem
            or _workload_problem(settings, setting_names)
            or find_unsupported_setting(settings)
        ):
            raise error_at_key(flat_settings, *problem)
    if settings.server:
        try:
            read_requests(settings.server, folder)
        except MatrixError as error:
            raise error_at_key(flat_settings, "server.requests", str(error)) from error
    if settings.depends_on and not settings.user_work:
        # A bare model uses no services.
        without_services = apply_changes(flat_settings, [(DEPENDS_ON, None)])
        return make_environment(name, without_services, folder, (*ignored, DEPENDS_ON))
    settings = _with_host_paths(settings, flat_settings, folder)
    dependencies = parse_dependencies(effective, folder)
    return Environment(name, flat_settings, settings, folder, ignored, commit, dependencies)


def error_at_key(flat_settings: FlatSettings, flat_key: str, message: str) -> MatrixError:
    """Returns an error about a key, with the file and line where the key was set."""
    where = next((key for key in flat_settings if f"{key}.".startswith(f"{flat_key}.")), None)
    # A missing setting has no line, so point to the model that needs the setting.
    where = where or flat_settings.get("model")
    value = flat_settings.get(flat_key)
    return error_at(value if getattr(value, "place", "") else where, f"{flat_key}: {message}")


@contextlib.contextmanager
def errors_at_key(environment: Environment, key: str) -> Iterator[None]:
    """Reports an error about a file at the line of the spec that names the file."""
    try:
        yield
    except UnwritablePathError:
        raise
    except OSError as error:
        message = f"cannot use {error.filename or 'the file'}: {error.strerror}."
        raise error_at_key(environment.flat_settings, key, message) from error
    except MatrixError as error:
        raise error_at_key(
            environment.flat_settings, key, str(error).removeprefix("inputs: ")
        ) from error


def _workload_problem(settings: Settings, setting_names: set[str]) -> tuple[str, str] | None:
    for workload_key, trait in (
        ("program", SettingTrait.NEEDS_MODEL),
        ("server", SettingTrait.NEEDS_MODEL),
        ("command", SettingTrait.NEEDS_ENGINE),
    ):
        for setting in (
            sorted(setting_names.intersection(SETTINGS.having(trait)))
            if workload_key in setting_names
            else ()
        ):
            return (
                setting,
                f"your own {workload_key} decides this. Remove {setting}, or {workload_key}.",
            )
    if settings.program and settings.server:
        return "server", "this environment has a program too. Keep either server or program."
    if settings.application and settings.in_browser:
        return "engine", "a program runs in Python, not in a browser. Remove the engine."
    if (program := settings.program) and program.line.names_a_file and not settings.uses_user_image:
        try:
            existing_path(program.line.target, Path(program.folder))
        except ValueError as error:
            # The worker maps an image's path such as /app/main.py to main.py in the folder.
            first, *parts = program.line.target.split("/")
            has_local_copy = any(
                Path(program.folder, *parts[start:]).is_file() for start in range(len(parts))
            )
            if first or not (settings.machine or has_local_copy):
                return "program", str(error)
    is_plain = not (settings.is_concurrent or settings.stages or settings.pace or settings.energy)
    is_one_native_input = len(settings.inputs) == 1 and not (
        settings.command or settings.in_browser
    )
    if settings.has_varying_shapes and not (is_plain and is_one_native_input):
        return "inputs", (
            "a range of sizes is timed by itself. Remove any other entry of inputs, and streams, "
            "replicas, stages, pace, energy, command or a browser engine."
        )
    return None


def _find_conflict(settings: Settings) -> tuple[str, str] | None:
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


def _with_host_paths(settings: Settings, flat_settings: FlatSettings, folder: Path) -> Settings:
    update: dict[str, Any] = {}
    key, launcher = "interpreter", launcher_of(settings)
    try:
        if settings.interpreter and launcher.shares_local_system(settings):
            program, *arguments = settings.interpreter
            interpreter = (host_program(program, folder), *arguments)
            installs = launcher.builds_from(flat_settings) or bool(settings.overlay)
            settings = with_wsl_machine(settings.model_copy(update={key: interpreter}), installs)
        browser = settings.browser
        if browser and browser.program and launcher.shares_local_system(settings):
            key = "browser"
            update[key] = browser.model_copy(
                update={"program": host_program(browser.program, folder)}
            )
        if settings.seccomp:
            key, word = "seccomp", settings.seccomp.lower()
            keywords = {
                "default": None,
                "on": None,
                "unconfined": "unconfined",
                "off": "unconfined",
            }
            update[key] = (
                keywords[word] if word in keywords else existing_path(settings.seccomp, folder)
            )
    except ValueError as error:
        hint = " Or use 'default' or 'unconfined'." if key == "seccomp" else ""
        raise error_at_key(flat_settings, key, f"{error}{hint}") from error
    return settings.model_copy(update=update) if update else settings
