"""Turns an unpacked bundle into a spec that runs on this machine."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from matrix.errors import MatrixError
from matrix.machine.cache_and_lock import cache_folder
from matrix.machine.file_set import text_hash
from matrix.machine.lookup import default_launcher
from matrix.machine.writable import require_writable_cache
from matrix.results.manifest import EnvironmentFingerprint
from matrix.results.run_folder import SPEC_FILE, RunFolder
from matrix.share.bundle_file import FILES_FOLDER, BundleIndex
from matrix.share.hidden_values import (
    dockerfile_notes,
    restore_dockerfile_variables,
    restore_hidden_arguments,
)
from matrix.share.pinning import pin_recorded_versions
from matrix.share.spec_paths import map_paths, read_resolved_spec
from matrix.spec.document import as_yaml, parse_document
from matrix.spec.launchers import launcher_named
from matrix.spec.load import Spec, parse_spec
from matrix.spec.project import is_dockerfile
from matrix.spec.traits import FileKind

_MAX_LISTED_NAMES = 5


@dataclass(frozen=True)
class ReplayPlan:
    """What a replay would run, for the user to review first."""

    spec: str
    notes: list[str]
    # The files of code in the bundle that the spec runs.
    scripts: list[str]
    # The files that the spec needs and that neither the bundle nor the user supplies.
    missing: list[str]


def _first_fingerprint(run: RunFolder, name: str) -> EnvironmentFingerprint:
    fingerprints = [run.fingerprint(workload, name) for workload in run.manifest.workloads]
    return next(
        (fingerprint for fingerprint in fingerprints if fingerprint.facts),
        EnvironmentFingerprint(workload="", environment=name),
    )


def _match_supplied_files(index: BundleIndex, user_files: Sequence[Path]) -> dict[str, str]:
    """Maps each file that the bundle lacks to the path that the user gave with --file.

    Files are matched by name, unless exactly one file is missing and exactly one is given.
    """
    supplied, left_out = {}, [*index.left_out, *index.withheld]
    for path in user_files:
        if not path.exists():
            raise MatrixError(f"--file {path} does not exist. Check the path.")
        same_name = [
            n for n in left_out if PurePosixPath(n).name == path.name and n not in supplied
        ]
        if not same_name and not len(left_out) == len(user_files) == 1:
            names = ", ".join(PurePosixPath(name).name for name in left_out) or "nothing"
            raise MatrixError(f"--file {path}: the bundle lacks {names}. Use the same file name.")
        supplied[(same_name or left_out)[0]] = str(path.absolute())
    return supplied


def _dockerfiles(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.rglob("*")) if path.is_file() and is_dockerfile(path)]


def plan_replay(
    original: RunFolder, index: BundleIndex, user_files: list[Path], lock: bool
) -> ReplayPlan:
    """Returns the plan for a replay, without running any code from the bundle."""
    supplied, scripts = _match_supplied_files(index, user_files), []

    def locate(kind: FileKind, path: str) -> str:
        if kind == "script" and path in index.contents:
            scripts.append(path)
        elif kind == "model" and path in index.contents:
            # A Python model is code too, as are the modules in the same folder.
            siblings = (
                name for name in index.contents if name.startswith(f"{PurePosixPath(path).parent}/")
            )
            scripts.extend(name for name in siblings if name.lower().endswith(".py"))
        return supplied.get(path, path)

    document: dict[str, Any] = map_paths(read_resolved_spec(original), locate)
    # Images that are built here must not be pushed to the sender's registry.
    document.pop("registry", None)
    notes = []
    for name, flat_settings in document["environments"].items():
        flat_settings, environment_notes = pin_recorded_versions(
            flat_settings, _first_fingerprint(original, name), lock
        )
        launcher = launcher_named(flat_settings.get("launcher"))
        flat_settings["launcher"], launcher_notes = launcher.for_replay(default_launcher)
        environment_notes += launcher_notes
        document["environments"][name] = flat_settings
        notes += [f"{name}: {note}" for note in environment_notes]
    for path in _dockerfiles(original.folder / FILES_FOLDER):
        notes += dockerfile_notes(path.read_text("utf-8", errors="replace"))
    if missing := [PurePosixPath(name).name for name in index.withheld if name not in supplied]:
        missing_text = ", ".join(missing[:_MAX_LISTED_NAMES]) + (
            " and more" if missing[_MAX_LISTED_NAMES:] else ""
        )
        notes.append(
            f"The bundle's sources lack {missing_text}. Give any file that the workload needs "
            "with --file PATH."
        )
    return ReplayPlan(
        as_yaml(document),
        notes,
        list(dict.fromkeys(scripts)),
        [name for name in index.left_out if name not in supplied],
    )


def prepare_replay_spec(
    plan: ReplayPlan, original: RunFolder, index: BundleIndex, user_files: Sequence[Path] = ()
) -> Spec:
    """Returns the spec to run. The bundle's files are copied to the cache, to outlast the
    replay.
    """
    folder = cache_folder("files") / text_hash(index.model_dump_json(), plan.spec)[:24]
    require_writable_cache(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if (original.folder / FILES_FOLDER).is_dir():
        shutil.copytree(original.folder / FILES_FOLDER, folder / FILES_FOLDER, dirs_exist_ok=True)
    for name, source in _match_supplied_files(index, user_files).items():
        if name in index.withheld:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / name)
    for path in _dockerfiles(folder / FILES_FOLDER):
        text = path.read_text("utf-8", errors="replace")
        if (restored := restore_dockerfile_variables(text)) != text:
            path.write_text(restored, "utf-8")
    (folder / SPEC_FILE).write_text(plan.spec, "utf-8")
    document = yaml.safe_load(plan.spec)
    for group in document.keys() & {"models", "environments"}:
        document[group] = {
            name: restore_hidden_arguments(flat_settings)
            for name, flat_settings in document[group].items()
        }
    restored = as_yaml(document)
    spec = parse_spec(
        parse_document(restored.encode(), SPEC_FILE), folder / SPEC_FILE, default_launcher
    )
    return spec.with_workload_names(original.manifest.workloads)
