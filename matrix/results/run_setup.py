"""Creates a run folder from a spec, or resumes a run that was interrupted."""

import datetime
import itertools
import json
from importlib import metadata
from pathlib import Path
from typing import Any

from matrix import secrets
from matrix.errors import MatrixError
from matrix.machine.file_set import text_hash
from matrix.machine.writable import PARTIAL_SUFFIX, require_writable
from matrix.results.damage import repair_run
from matrix.results.manifest import EnvironmentRecord, RunManifest
from matrix.results.migrations import migrate_spec
from matrix.results.run_folder import SPEC_FILE, RunFolder
from matrix.spec.document import as_yaml, read_document, to_plain_data
from matrix.spec.environment import Environment
from matrix.spec.file_names import require_utf8, safe_file_name
from matrix.spec.flat_settings import display_value, redact_tree, without_verification_keys
from matrix.spec.launchers import DOCKER_LAUNCHER
from matrix.spec.load import Spec, parse_spec

RUNS_FOLDER = Path("runs")
# These keys may change on --resume. They affect a run's length and verdicts, but no sample.
_MAY_CHANGE = ("budget", "timeout", "registry", "tolerance", "output_tolerance")
_IMPLIED = {"engine", "device"}
# The display name and the digest of each file that the work reads.
FileDigests = list[tuple[str, str]]


def require_writable_results_folder(out: Path | None) -> None:
    """Checks that results can be written to `out`, or to runs/ if `out` is None."""
    require_utf8(out)
    require_writable(
        out or RUNS_FOLDER, f"Name {'another' if out else 'a'} folder for results with --out."
    )


def _create_runs_folder() -> None:
    """Creates runs/ and hides it from git. A folder that already exists is left as it is."""
    try:
        RUNS_FOLDER.mkdir()
    except FileExistsError:
        return
    (RUNS_FOLDER / ".gitignore").write_text("# Created by matrix.\n*\n", encoding="utf-8")


def create_next_run_folder(name: str) -> Path:
    """Creates and returns the next free folder runs/NAME-N."""
    _create_runs_folder()
    taken = [number for number, _ in _numbered_run_folders(name)]
    for number in itertools.count(max(taken, default=0) + 1):
        try:
            (RUNS_FOLDER / f"{name}-{number}").mkdir(parents=True)
            break
        except FileExistsError:
            continue
    return RUNS_FOLDER / f"{name}-{number}"


def _numbered_run_folders(name: str) -> list[tuple[int, Path]]:
    parts = [(path.name.rpartition("-"), path) for path in RUNS_FOLDER.glob("*-*")]
    return sorted((int(n), path) for (stem, _, n), path in parts if stem == name and n.isdecimal())


def choose_run_folder(name: str, resume: bool) -> Path:
    """Returns a new folder runs/NAME-N, or with `resume` the latest such folder with results."""
    if not resume:
        return create_next_run_folder(name)
    started = [path for _, path in _numbered_run_folders(name) if any(path.rglob("*.json"))]
    if not started:
        raise MatrixError(
            f"no {RUNS_FOLDER / name}-N has anything to resume. Drop --resume, or name the "
            "run with --out."
        )
    return started[-1]


def _quantity(value: float, unit: str) -> str:
    return f"{value:f}".rstrip("0").rstrip(".") + unit


def _resolved(spec: Spec) -> dict[str, Any]:
    """Returns the spec with every environment in full. Paths stay relative to the original spec."""
    run = spec.run
    values = {
        "baseline": spec.baseline,
        "metric": run.metric,
        "tolerance": _quantity(run.tolerance * 100, "%"),
        "seed": run.seed,
        "input_generator": run.input_generator,
        "timeout": _quantity(run.timeout, "s"),
        "budget": run.budget and _quantity(run.budget, "s"),
        "output_tolerance": run.output_tolerance and _quantity(run.output_tolerance * 100, "%"),
        "compare_outputs": run.compare_outputs,
        "registry": run.registry,
        "models": spec.workloads if any(spec.workloads.values()) else None,
        # The engine is written out, because the engine may follow from an inherited setting.
        "environments": {
            environment.name: {**environment.flat_settings, "engine": environment.settings.engine}
            for environment in spec.environments
        },
    }
    return dict(to_plain_data({key: value for key, value in values.items() if value is not None}))


def _fixed_part(resolved: dict[str, Any]) -> dict[str, Any]:
    # Another input generator matters only if the inputs change, and their digests show that.
    changeable = (*_MAY_CHANGE, "input_generator")
    return {key: value for key, value in resolved.items() if key not in changeable}


def run_identity_hash(spec: Spec, contents: FileDigests) -> str:
    """Returns a hash of everything that must stay the same for new samples to be comparable."""
    fixed = redact_tree(_fixed_part(_resolved(spec)))
    return text_hash(json.dumps(fixed, sort_keys=True), *(digest for _, digest in contents))


def _first_change(old: Any, new: Any, path: str = "") -> str | None:
    if isinstance(old, dict) and isinstance(new, dict):
        changes = (_first_change(old.get(k), new.get(k), f"{path}.{k}") for k in {**old, **new})
        return next(filter(None, changes), None)
    if old == new:
        return None
    if old is None or new is None:
        return f"{path[1:]} was {'added' if old is None else 'removed'}"
    return f"{path[1:]} has changed from {old} to {new}"


def _write_spec(run: RunFolder, spec: Spec) -> None:
    resolved = redact_tree(_resolved(spec))
    run.write(SPEC_FILE, as_yaml(resolved))


def _shown_settings(environment: Environment, hidden: dict[str, list[Any]]) -> dict[str, str]:
    """Returns the flat settings for reports, with credentials hidden.

    `hidden` collects each key's credentials, so that different credentials get different labels.
    """
    settings = environment.settings
    runs_user_work = settings.user_work
    implied = {} if runs_user_work else {"engine": settings.engine, "device": settings.device}
    flat_settings = without_verification_keys(environment.flat_settings)
    shown = {str(key): display_value(key, value) for key, value in flat_settings.items()}
    for key, value in flat_settings.items():
        if shown[key] == secrets.HIDDEN:
            values = hidden.setdefault(key, [])
            values += [] if value in values else [value]
            shown[key] = secrets.hidden_label(values.index(value) + 1)
    return shown | implied


def is_empty_folder(folder: Path) -> bool:
    return not folder.exists() or (
        folder.is_dir() and all(p.suffix == PARTIAL_SUFFIX for p in folder.iterdir())
    )


def require_empty_folder(folder: Path, advice: str = "Name another folder.") -> None:
    if not is_empty_folder(folder):
        raise MatrixError(f"{folder} is not empty, and matrix never overwrites results. {advice}")


def create_run(folder: Path, spec: Spec, contents: FileDigests) -> RunFolder:
    hidden: dict[str, list[Any]] = {}
    records = [
        EnvironmentRecord(
            name=environment.name,
            folder=safe_file_name(environment.name),
            launcher=environment.settings.launcher,
            settings=_shown_settings(environment, hidden),
        )
        for environment in spec.environments
    ]
    manifest = RunManifest(
        version=metadata.version("repro-matrix"),
        created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        spec=str(spec.path.absolute()),
        identity=run_identity_hash(spec, contents),
        contents=sorted({digest for _, digest in contents}),
        baseline=spec.baseline,
        workloads=list(spec.workloads),
        environments=records,
        comparisons=max(1, (len(records) - 1) * len(spec.workloads)),
        **spec.run.model_dump(
            include={"metric", "tolerance", "output_tolerance", "compare_outputs"}
        ),
    )
    run = RunFolder(folder, manifest)
    run.save_manifest()
    _write_spec(run, spec)
    return run


def read_stored_spec_document(run: RunFolder) -> Any:
    """Returns a run's spec.yaml as data, after checking that the file is complete.

    A truncated file would still parse, but as a different spec.
    """
    path = run.folder / SPEC_FILE
    document = migrate_spec(read_document(path))
    listed = document.get("environments") if isinstance(document, dict) else None
    is_complete = isinstance(listed, dict) and all(
        isinstance(settings := listed.get(record.name), dict)
        and settings.keys() >= record.settings.keys() - _IMPLIED
        for record in run.manifest.environments
    )
    if not is_complete or not path.read_bytes().endswith(b"\n"):
        raise MatrixError(
            f"{path} is damaged: the file lacks settings of this run. Copy the file again."
        )
    return document


def open_matching_run(folder: Path, spec: Spec, contents: FileDigests) -> RunFolder:
    """Reads a run folder, and fails if the run was started with another spec or other files."""
    run = RunFolder.read_unchecked(folder)
    if run.manifest.identity != run_identity_hash(spec, contents):
        stored = _fixed_part(to_plain_data(read_stored_spec_document(run)))
        changed = _first_change(stored, redact_tree(_fixed_part(_resolved(spec))))
        new_files = (name for name, digest in contents if digest not in run.manifest.contents)
        raise MatrixError(
            f"{folder} was started with another spec, model or inputs: "
            f"{changed or next(new_files, 'a file') + ' has changed'}. Run without --resume."
        )
    return run


def resume_run(folder: Path, spec: Spec, contents: FileDigests) -> RunFolder:
    """Opens a run to continue it: repairs any damage, and clears failures so they are retried."""
    run = open_matching_run(folder, spec, contents)
    run.drop_truncated_sample()
    repair_run(run)
    _write_spec(run, spec)
    run.manifest.tolerance = spec.run.tolerance
    run.manifest.output_tolerance = spec.run.output_tolerance
    for record in run.manifest.environments:
        record.failures, record.skipped, record.can_resume = {}, None, False
    return run


def load_stored_spec(run: RunFolder) -> Spec:
    """Returns the spec that a run measured. Like any spec, this spec can run code when used."""
    spec = parse_spec(
        read_stored_spec_document(run), Path(run.manifest.spec), lambda: DOCKER_LAUNCHER
    )
    return spec.with_workload_names(run.manifest.workloads)
