"""Starts a run folder from a spec, or takes up one that was cut short."""

import datetime
import itertools
import json
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml

from matrix import secrets
from matrix.errors import MatrixError
from matrix.machine.parcel import text_hash
from matrix.results.manifest import EnvironmentRecord, Manifest
from matrix.results.run import SPEC, Run
from matrix.spec.document import plain, read_document
from matrix.spec.environment import Environment
from matrix.spec.leaves import shown
from matrix.spec.load import Spec, parse_spec
from matrix.spec.names import file_name

RUNS = Path("runs")


def next_folder(name: str) -> Path:
    """Claims the next free runs/NAME-N."""
    taken = [number for number, _ in _numbered(name)]
    for number in itertools.count(max(taken, default=0) + 1):
        try:
            (RUNS / f"{name}-{number}").mkdir(parents=True)
            break
        except FileExistsError:
            continue
    return RUNS / f"{name}-{number}"


def _numbered(name: str) -> list[tuple[int, Path]]:
    parts = [(path.name.rpartition("-"), path) for path in RUNS.glob("*-*")]
    return sorted((int(n), path) for (stem, _, n), path in parts if stem == name and n.isdecimal())


def folder_for(name: str, resume: bool) -> Path:
    if not resume:
        return next_folder(name)
    started = [path for _, path in _numbered(name) if any(path.glob("*.json"))]
    if not started:
        raise MatrixError(f"there is no {RUNS / name}-N to resume. Name the folder with --out.")
    return started[-1]


def _resolved(spec: Spec) -> dict[str, Any]:
    """The spec with every environment spelled out. Paths stay relative to the original."""
    run = spec.run
    values = {
        "baseline": spec.baseline,
        "metric": run.metric,
        "tolerance": f"{run.tolerance * 100:f}%",
        "seed": run.seed,
        "timeout": f"{run.timeout:f}s",
        "budget": run.budget and f"{run.budget:f}s",
        "output_tolerance": run.output_tolerance and f"{run.output_tolerance * 100:f}%",
        "compare_outputs": run.compare_outputs,
        "registry": run.registry,
        "models": spec.workloads if any(spec.workloads.values()) else None,
        # The engine is spelled out, since it may follow from a setting that was only inherited.
        "environments": {
            environment.name: {**environment.leaves, "engine": environment.settings.engine}
            for environment in spec.environments
        },
    }
    return dict(plain({key: value for key, value in values.items() if value is not None}))


def _identity(spec: Spec, contents: list[str]) -> str:
    # More time is the usual reason to resume.
    fixed = {
        key: v for key, v in _resolved(spec).items() if key not in ("budget", "timeout", "registry")
    }
    return text_hash(json.dumps(secrets.redact_tree(fixed), sort_keys=True), *contents)


def _shown_settings(environment: Environment) -> dict[str, str]:
    settings = environment.settings
    implied = {} if settings.command else {"engine": settings.engine, "device": settings.device}
    return {**{str(k): shown(k, value) for k, value in environment.leaves.items()}, **implied}


def require_empty(folder: Path, advice: str = "Name another folder.") -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise MatrixError(f"{folder} is not empty, and nothing is overwritten. {advice}")


def new_run(folder: Path, spec: Spec, contents: list[str]) -> Run:
    """`contents` are the hashes of the files and builds that the spec names."""
    records = [
        EnvironmentRecord(
            name=environment.name,
            folder=file_name(environment.name),
            launcher=environment.settings.launcher,
            settings=_shown_settings(environment),
        )
        for environment in spec.environments
    ]
    manifest = Manifest(
        version=metadata.version("repro-matrix"),
        created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        spec=str(spec.path.absolute()),
        identity=_identity(spec, contents),
        baseline=spec.baseline,
        workloads=list(spec.workloads),
        environments=records,
        comparisons=max(1, (len(records) - 1) * len(spec.workloads)),
        **spec.run.model_dump(
            include={"metric", "tolerance", "output_tolerance", "compare_outputs"}
        ),
    )
    run = Run(folder, manifest)
    resolved = secrets.redact_tree(_resolved(spec))
    run.write(SPEC, yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True))
    run.save_manifest()
    return run


def matching_run(folder: Path, spec: Spec, contents: list[str]) -> Run:
    run = Run.open(folder)
    if run.manifest.identity != _identity(spec, contents):
        raise MatrixError(
            f"{folder} was started with another spec, model or inputs, so its samples cannot be "
            "added to. Run without --resume."
        )
    return run


def resumed_run(folder: Path, spec: Spec, contents: list[str]) -> Run:
    run = matching_run(folder, spec, contents)
    run.drop_torn_sample()
    run.manifest.interrupted = False
    for record in run.manifest.environments:
        record.failures, record.skipped = {}, None
    return run


def stored_spec(run: Run) -> Spec:
    """The spec that a run measured. Using it runs whatever it names, as any spec does."""
    return parse_spec(read_document(run.folder / SPEC), Path(run.manifest.spec), lambda: "docker")
