"""Finds and repairs missing or corrupt files in a run folder. A damaged folder gives no verdict."""

import itertools
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from matrix.errors import MatrixError
from matrix.machine.file_set import file_hash
from matrix.results.manifest import EnvironmentFingerprint

if TYPE_CHECKING:
    from matrix.results.run_folder import RunFolder

# A bundle may omit the output tensors. This file then holds the results of comparing them.
OUTPUT_AGREEMENTS_FILE = "agreements.json"
_MAX_NAMED_FILES = 3


@dataclass(frozen=True)
class DamagedFile:
    """A file of a run folder, and a phrase that says what is wrong with the file."""

    file: str
    problem: str
    # The workload and environment whose launches cannot be used without the file.
    series: tuple[str, str] | None = None


def _samples_problem(run: "RunFolder") -> str | None:
    written = run.manifest.samples
    if not run.samples_path.is_file():
        return "is missing" if written or run.fingerprints else None
    if run.unreadable_lines:
        return f"cannot be read at line {run.unreadable_lines[0]}"
    if written and run.sample_count < written:
        return f"has {run.sample_count:,} of its {written:,} samples"
    # An older manifest has no sample count, so a loss is described from other evidence.
    return run.uncounted_loss


def _damaged_data_files(
    run: "RunFolder", fingerprint: EnvironmentFingerprint
) -> Iterator[DamagedFile]:
    series = fingerprint.workload, fingerprint.environment
    if fingerprint.graph:
        path = run.folder / (name := f"graphs/{fingerprint.graph}")
        if not path.is_file():
            yield DamagedFile(name, "is missing", series)
        elif not file_hash(path).startswith(path.stem):
            yield DamagedFile(name, "is cut short or changed", series)
    if fingerprint.outputs:
        path = run.folder / (name := f"outputs/{fingerprint.outputs}")
        if not path.is_file() and not (run.folder / OUTPUT_AGREEMENTS_FILE).is_file():
            yield DamagedFile(name, "is missing", series)
        # Output files can be gigabytes, so the full content is checked only when the file is read.
        elif path.is_file() and not zipfile.is_zipfile(path):
            yield DamagedFile(name, "is cut short", series)


def _damaged_workload_files(run: "RunFolder", workload: str) -> Iterator[DamagedFile]:
    manifest = run.manifest
    measured = [
        record for record in manifest.environments if run.launches.completed(workload, record.name)
    ]
    needed: list[tuple[str, int | None]] = [(record.name, None) for record in measured]
    # A merged run consists of shards, which are parts that were measured separately. Each shard
    # measured the baseline again, and so has a separate fingerprint of the baseline.
    if not manifest.shard and run.launches.completed(workload, manifest.baseline):
        needed += [(manifest.baseline, record.shard) for record in measured if record.shard]
    for name, shard in dict.fromkeys(needed):
        if fingerprint := run.fingerprints.get((workload, name, shard)):
            yield from _damaged_data_files(run, fingerprint)
        else:
            file = run.fingerprint_file_name(workload, name, shard)
            problem = "is cut short or changed" if (run.folder / file).exists() else "is missing"
            yield DamagedFile(file, problem, (workload, name))


def find_damaged_files(run: "RunFolder") -> list[DamagedFile]:
    damaged_files = (
        [DamagedFile(run.samples_path.name, problem)] if (problem := _samples_problem(run)) else []
    )
    for workload in run.manifest.workloads:
        damaged_files += _damaged_workload_files(run, workload)
    return damaged_files


def describe_damage(damaged_files: list[DamagedFile]) -> str:
    problems = list(dict.fromkeys(f"{damaged.file} {damaged.problem}" for damaged in damaged_files))
    more = (
        [f"and {len(problems) - _MAX_NAMED_FILES} more files"]
        if len(problems) > _MAX_NAMED_FILES
        else []
    )
    return "; ".join([*problems[:_MAX_NAMED_FILES], *more])


def damage_error(run: "RunFolder", damaged_files: list[DamagedFile]) -> MatrixError:
    return MatrixError(
        f"{run.folder} is damaged: {describe_damage(damaged_files)}. Copy the folder again, "
        "or repeat the command with --resume to measure what was lost."
    )


def _incomplete_launch_rounds(run: "RunFolder") -> set[str]:
    """Returns the ids of the launch rounds that have lost a block.

    In an intact round, all environments have the same number of blocks, and a program has all its
    frames.
    """
    counts: dict[str, set[int]] = {}
    for workload in run.manifest.workloads:
        # `control` selects the launches of the control, which is a second copy of the baseline.
        for record, control in itertools.product(run.manifest.environments, (False, True)):
            paused = run.launches.paused(workload, record.name)
            for launch in (*run.launches.completed(workload, record.name, control), *paused):
                block_counts = counts.setdefault(launch.turn, set())
                if launch.start.free:
                    # The launch is a program's. The second value is the number of lost frames, so
                    # any loss gives the set two values, which marks the launch round as damaged.
                    # The first frame belongs to the start-up and has no frame time.
                    block_counts |= {0, max(1, launch.frames - 1) - len(launch.frame_times_ns)}
                else:
                    block_counts.add(len(launch.blocks))
    return {round_id for round_id, block_counts in counts.items() if len(block_counts) > 1}


def repair_run(run: "RunFolder") -> None:
    """Discards the launches that the damage affects, so that they are measured again."""
    damaged_files = find_damaged_files(run)
    if not damaged_files:
        return
    lost = {damaged.series for damaged in damaged_files if damaged.series}
    # A launch that lacks a block no longer lines up with the other launches of its round.
    incomplete = _incomplete_launch_rounds(run)

    def is_lost(workload: str, environment: str) -> bool:
        return bool(lost & {(workload, environment), (workload, run.manifest.baseline)})

    intact = [
        sample
        for sample in run.samples()
        if sample.turn not in incomplete and not is_lost(sample.workload, sample.environment)
    ]
    if len(intact) < run.sample_count or run.unreadable_lines:
        run.write(f"damaged-{run.samples_path.name}", run.samples_path.read_bytes())
    run.replace_samples(intact)
    for damaged in damaged_files:
        if damaged.series:
            (run.folder / damaged.file).unlink(missing_ok=True)
    for workload, name, shard in list(run.fingerprints):
        if not run.launches.completed(workload, name):
            del run.fingerprints[workload, name, shard]
            (run.folder / run.fingerprint_file_name(workload, name, shard)).unlink(missing_ok=True)
    run.manifest.notes.append(
        f"The lost results are measured again: {describe_damage(damaged_files)}."
    )
    run.manifest.interrupted = True
    run.save_manifest()
