"""From an unpacked bundle to a spec that runs on this machine."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from matrix.errors import MatrixError
from matrix.machine.file_set import text_hash
from matrix.machine.local import cache_folder
from matrix.machine.lookup import default_launcher
from matrix.machine.writable import require_cache
from matrix.results.manifest import Description
from matrix.results.run import SPEC, Run
from matrix.share.bundle_file import FILES, Index
from matrix.share.hidden_values import dockerfile_notes, with_arguments, with_variables
from matrix.share.named_files import read_resolved, with_paths
from matrix.share.pinning import rebuilt
from matrix.spec.document import as_yaml, parse_document
from matrix.spec.launchers import launcher_named
from matrix.spec.load import Spec, parse_spec
from matrix.spec.traits import FileKind
from matrix.workload.project import is_dockerfile

_LISTED = 5


@dataclass(frozen=True)
class Replay:
    spec: str
    notes: list[str]
    # The bundle's own code, which the spec runs.
    scripts: list[str]
    missing: list[str]


def _described(run: Run, name: str) -> Description:
    found = [run.description(workload, name) for workload in run.manifest.workloads]
    return next((item for item in found if item.facts), Description(workload="", environment=name))


def _supplied(index: Index, given: Sequence[Path]) -> dict[str, str]:
    """By file name, or the only file for the only gap."""
    found, left_out = {}, [*index.left_out, *index.withheld]
    for path in given:
        if not path.exists():
            raise MatrixError(f"--file {path} does not exist. Check the path.")
        alike = [n for n in left_out if PurePosixPath(n).name == path.name and n not in found]
        if not alike and not len(left_out) == len(given) == 1:
            names = ", ".join(PurePosixPath(name).name for name in left_out) or "nothing"
            raise MatrixError(f"--file {path}: the bundle lacks {names}. Use the same file name.")
        found[(alike or left_out)[0]] = str(path.absolute())
    return found


def _dockerfiles(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.rglob("*")) if path.is_file() and is_dockerfile(path)]


def plan_replay(original: Run, index: Index, given: list[Path], lock: bool) -> Replay:
    """Reads the bundle and runs nothing of it."""
    supplied, scripts = _supplied(index, given), []

    def placed(kind: FileKind, path: str) -> str:
        if kind == "script" and path in index.contents:
            scripts.append(path)
        elif kind == "model" and path in index.contents:
            # A model that is Python is code too, as are the modules beside it.
            beside = (
                name for name in index.contents if name.startswith(f"{PurePosixPath(path).parent}/")
            )
            scripts.extend(name for name in beside if name.lower().endswith(".py"))
        return supplied.get(path, path)

    document: dict[str, Any] = with_paths(read_resolved(original), placed)
    # Images that are built here must not be pushed to the sender's registry.
    document.pop("registry", None)
    notes = []
    for name, leaves in document["environments"].items():
        leaves, own_notes = rebuilt(leaves, _described(original, name), lock)
        launcher = launcher_named(leaves.get("launcher"))
        leaves["launcher"], launcher_notes = launcher.for_replay(default_launcher)
        own_notes += launcher_notes
        document["environments"][name] = leaves
        notes += [f"{name}: {note}" for note in own_notes]
    for path in _dockerfiles(original.folder / FILES):
        notes += dockerfile_notes(path.read_text("utf-8", errors="replace"))
    if lacking := [PurePosixPath(name).name for name in index.withheld if name not in supplied]:
        listed = ", ".join(lacking[:_LISTED]) + (" and more" if lacking[_LISTED:] else "")
        notes.append(f"Its sources lack {listed}. Give any that the work needs with --file PATH.")
    return Replay(
        as_yaml(document),
        notes,
        list(dict.fromkeys(scripts)),
        [name for name in index.left_out if name not in supplied],
    )


def spec_in_cache(replay: Replay, original: Run, index: Index, given: Sequence[Path] = ()) -> Spec:
    """The files move to the cache, where the new run's spec can still find them later."""
    folder = cache_folder("files") / text_hash(index.model_dump_json(), replay.spec)[:24]
    require_cache(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if (original.folder / FILES).is_dir():
        shutil.copytree(original.folder / FILES, folder / FILES, dirs_exist_ok=True)
    for name, source in _supplied(index, given).items():
        if name in index.withheld:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / name)
    for path in _dockerfiles(folder / FILES):
        text = path.read_text("utf-8", errors="replace")
        if (filled := with_variables(text)) != text:
            path.write_text(filled, "utf-8")
    (folder / SPEC).write_text(replay.spec, "utf-8")
    document = yaml.safe_load(replay.spec)
    for group in document.keys() & {"models", "environments"}:
        document[group] = {name: with_arguments(own) for name, own in document[group].items()}
    filled = as_yaml(document)
    spec = parse_spec(parse_document(filled.encode(), SPEC), folder / SPEC, default_launcher)
    return spec.with_names(original.manifest.workloads)
