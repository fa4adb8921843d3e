"""Joins the shards of one spec into one run."""

import shutil
from pathlib import Path

from matrix.errors import MatrixError
from matrix.results.manifest import RunManifest
from matrix.results.run_folder import SPEC_FILE, RunFolder
from matrix.results.run_setup import (
    create_next_run_folder,
    require_empty_folder,
    require_writable_results_folder,
)


def _require_compatible(runs: list[RunFolder]) -> None:
    first, folder_by_shard = runs[0], dict[int, Path]()
    for run in runs:
        manifest = run.manifest
        if not manifest.shard:
            raise MatrixError(
                f"{run.folder} is not a shard. To compare whole runs, use `matrix diff`."
            )
        if manifest.identity != first.manifest.identity:
            raise MatrixError(
                f"{run.folder} and {first.folder} differ in spec, launcher, model or inputs. "
                "Run the shards from the same files."
            )
        if [record.shard for record in manifest.environments] != [
            record.shard for record in first.manifest.environments
        ] or manifest.shards != first.manifest.shards:
            raise MatrixError(
                f"{run.folder} and {first.folder} were split differently. Use the same N in "
                "--shard I/N."
            )
        if folder_by_shard.setdefault(manifest.shard, run.folder) is not run.folder:
            raise MatrixError(
                f"{run.folder} and {folder_by_shard[manifest.shard]} are both shard "
                f"{manifest.shard}. Leave out one of the folders."
            )


def _merged_manifest(runs: list[RunFolder]) -> RunManifest:
    manifest = runs[0].manifest.model_copy(deep=True)
    by_shard = {run.manifest.shard: run for run in runs}
    # The baseline counts as failed only if it failed in every shard.
    best = min(runs, key=lambda run: len(run.environment(manifest.baseline).failures))
    for position, record in enumerate(manifest.environments):
        if owner := by_shard.get(record.shard) if record.shard else best:
            manifest.environments[position] = owner.environment(record.name)
        else:
            record.skipped = f"shard {record.shard}/{manifest.shards} is missing."
    missing = [n for n in range(1, (manifest.shards or 0) + 1) if n not in by_shard]
    notes = [note for run in runs for note in run.manifest.notes]
    notes += [f"Shard {number}/{manifest.shards} is missing." for number in missing]
    notes += [
        f"Shard {run.manifest.shard}/{manifest.shards} was cut short."
        for run in runs
        if run.manifest.interrupted
    ]
    notes += [
        f"In shard {run.manifest.shard} the baseline failed: {cause}"
        for run in runs
        for cause in run.environment(manifest.baseline).failures.values()
        if run is not best
    ]
    manifest.notes = list(dict.fromkeys(notes))
    manifest.seconds = sum(run.manifest.seconds for run in runs)
    manifest.starting_seconds = sum(run.manifest.starting_seconds for run in runs)
    manifest.not_slower = any(run.manifest.not_slower for run in runs)
    manifest.shard, manifest.interrupted = None, False
    return manifest


def _copy_files(source: RunFolder, target: RunFolder) -> None:
    for pattern in (SPEC_FILE, "environments/*/*", "outputs/*", "graphs/*", "artifacts/*"):
        for path in source.folder.glob(pattern):
            if path.is_file() and not path.is_symlink():
                destination = target.folder / path.relative_to(source.folder)
                destination.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, destination)


def check_shards(folders: list[Path]) -> list[RunFolder]:
    """Opens the folders, checks that they are shards of one run, and returns them in order."""
    runs = [RunFolder.open(folder) for folder in folders]
    _require_compatible(runs)
    return sorted(runs, key=lambda run: run.manifest.shard or 0)


def merge_shards(runs: list[RunFolder], folder: Path) -> RunFolder:
    """Writes the merged run into `folder`, and returns the merged run."""
    merged = RunFolder(folder, _merged_manifest(runs))
    baseline, processors = merged.manifest.baseline, set()
    for run in reversed(runs):
        _copy_files(run, merged)
        for workload in merged.manifest.workloads:
            fingerprint = run.fingerprint(workload, baseline)
            merged.save_fingerprint(fingerprint.model_copy(update={"shard": run.manifest.shard}))
            processors |= (
                {(fingerprint.facts["cpu.model"], fingerprint.facts.get("gpu.name"))}
                if "cpu.model" in fingerprint.facts
                else set()
            )
    if len(processors) > 1:
        merged.manifest.notes.append(
            "The shards ran on different hardware. Each ratio is against its own shard's baseline; "
            "do not compare times across shards."
        )
    merged.replace_samples(sample for run in runs for sample in run.samples())
    merged.save_manifest()
    return RunFolder.open(folder)


def merge_folders(folders: list[Path], out: Path | None) -> RunFolder:
    """Joins the shards in these folders into a new run."""
    require_writable_results_folder(out)
    shards = check_shards(folders)
    folder = out or create_next_run_folder("merged")
    require_empty_folder(folder)
    return merge_shards(shards, folder)
