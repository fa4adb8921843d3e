"""Makes the environment that runs a patched copy of the user's project."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matrix.investigate.patches.patch import Patch
from matrix.investigate.patches.project_copy import ProjectCopy, patched_copy
from matrix.investigate.patches.target import PatchTarget
from matrix.spec.deployments import read_deployment
from matrix.spec.deployments.base import Deployment, deployment_settings
from matrix.spec.environment import Environment, make_environment
from matrix.spec.flat_settings import FlatSettings
from matrix.spec.values import resolve_path

_PATH_KEYS = ("dockerfile", "dockerfile.context", "program.folder", "server.folder")
_COMMAND_KEYS = ("program", "server")


def _relocated(reference: Any, folder: Path, copy: ProjectCopy) -> Any:
    """Returns a path, a FILE:NAME or a list of them, with the copy in place of the original."""
    if isinstance(reference, list):
        return [_relocated(item, folder, copy) for item in reference]
    path = str(reference)
    while path and not os.path.exists(resolve_path(path, folder)):
        path = path.rpartition(":")[0]
    if not path:
        return reference
    return str(copy.path_of(resolve_path(path, folder))) + reference[len(path) :]


def _with_patched_deployment(
    settings: FlatSettings, old: Deployment, patch: Patch, copy: ProjectCopy
) -> FlatSettings:
    """Reads the deployment again. A key that the spec overrides keeps the spec's value."""
    if old.format == "container":
        return settings
    if old.format == "docker_run":
        new = read_deployment(old.format, patch.run_line or old.reference, old.folder)
    else:
        new = read_deployment(old.format, _relocated(old.reference, old.folder, copy), old.folder)
    overridden = {
        key: settings.get(key)
        for key in {**settings, **old.flat_settings}
        if settings.get(key) != old.flat_settings.get(key)
    }
    merged = dict(deployment_settings(new, "")) | overridden
    return {key: value for key, value in merged.items() if value is not None}


@contextlib.contextmanager
def patched_environment(environment: Environment, patch: Patch, name: str) -> Iterator[Environment]:
    """Yields the environment as it is once the patch is applied, without `patch.unplaced`."""
    target, folder = PatchTarget.of(environment), environment.folder
    with patched_copy(target, patch) as copy:
        settings = dict(environment.flat_settings)
        if target.deployment:
            settings = _with_patched_deployment(settings, target.deployment, patch, copy)
        if target.program_folder:
            work = "server" if environment.settings.server else "program"
            settings[f"{work}.folder"] = str(target.program_folder)
        for key, value in settings.items():
            is_mounted_path = key.startswith("mounts.") and str(value).startswith((".", "/"))
            if key in _PATH_KEYS or is_mounted_path:
                settings[key] = _relocated(value, folder, copy)
        if application := environment.settings.application:
            # A command may name its script by an absolute path.
            words = [
                str(copy.path_of(word)) if os.path.isabs(word) and copy.is_patched(word) else word
                for word in application.run
            ]
            if words != list(application.run):
                settings |= {key: words for key in _COMMAND_KEYS if key in settings}
        yield make_environment(name, settings, folder, environment.ignored)
