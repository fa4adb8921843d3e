"""What a run folder has lost since it was written. Nothing is concluded from such a folder."""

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

# A bundle may leave the output tensors behind, and holds the verdicts on them in this file.
OUTPUT_AGREEMENTS_FILE = "agreements.json"
_NAMED = 3


@dataclass(frozen=True)
class DamagedFile:
    file: str
    problem: str
    # The workload and environment whose launches mean nothing without the file.
    series: tuple[str, str] | None = None


def _samples_fault(run: "RunFolder") -> str | None:
    written = run.manifest.samples
    if not run.samples_path.is_file():
        return "is missing" if written or run.fingerprints else None
    if run.unreadable_lines:
        return f"cannot be read at line {run.unreadable_lines[0]}"
    if written and run.sample_count < written:
        return f"has {run.sample_count:,} of its {written:,} samples"
    return run.uncounted_loss


def _stored_losses(run: "RunFolder", description: EnvironmentFingerprint) -> Iterator[DamagedFile]:
    series = description.workload, description.environment
    if description.graph:
        path = run.folder / (name := f"graphs/{description.graph}")
        if not path.is_file():
            yield DamagedFile(name, "is missing", series)
        elif not file_hash(path).startswith(path.stem):
            yield DamagedFile(name, "is cut short or changed", series)
    if description.outputs:
        path = run.folder / (name := f"outputs/{description.outputs}")
        if not path.is_file() and not (run.folder / OUTPUT_AGREEMENTS_FILE).is_file():
            yield DamagedFile(name, "is missing", series)
        # They can be gigabytes. The rest of a file is checked when it is read.
        elif path.is_file() and not zipfile.is_zipfile(path):
            yield DamagedFile(name, "is cut short", series)


def _fingerprint_losses(run: "RunFolder", workload: str) -> Iterator[DamagedFile]:
    manifest = run.manifest
    measured = [r for r in manifest.environments if run.launches.completed(workload, r.name)]
    needed: list[tuple[str, int | None]] = [(record.name, None) for record in measured]
    if not manifest.shard and run.launches.completed(workload, manifest.baseline):
        needed += [(manifest.baseline, record.shard) for record in measured if record.shard]
    for name, shard in dict.fromkeys(needed):
        if found := run.fingerprints.get((workload, name, shard)):
            yield from _stored_losses(run, found)
        else:
            file = run.fingerprint_file_name(workload, name, shard)
            fault = "is cut short or changed" if (run.folder / file).exists() else "is missing"
            yield DamagedFile(file, fault, (workload, name))


def find_damaged_files(run: "RunFolder") -> list[DamagedFile]:
    losses = [DamagedFile(run.samples_path.name, fault)] if (fault := _samples_fault(run)) else []
    for workload in run.manifest.workloads:
        losses += _fingerprint_losses(run, workload)
    return losses


def describe_damage(losses: list[DamagedFile]) -> str:
    each = list(dict.fromkeys(f"{loss.file} {loss.problem}" for loss in losses))
    more = [f"and {len(each) - _NAMED} more files"] if len(each) > _NAMED else []
    return "; ".join([*each[:_NAMED], *more])


def damage_error(run: "RunFolder", losses: list[DamagedFile]) -> MatrixError:
    return MatrixError(
        f"{run.folder} is damaged: {describe_damage(losses)}. Copy the folder again, or repeat its "
        "command with --resume to measure what was lost."
    )


def _turns_with_holes(run: "RunFolder") -> set[str]:
    """All who take turns have the same number of blocks. A program has all its frames."""
    counts: dict[str, set[int]] = {}
    for workload in run.manifest.workloads:
        for record, control in itertools.product(run.manifest.environments, (False, True)):
            paused = run.launches.paused(workload, record.name)
            for launch in (*run.launches.completed(workload, record.name, control), *paused):
                own = counts.setdefault(launch.turn, set())
                if launch.start.free:
                    own |= {0, max(1, launch.frames - 1) - len(launch.frame_times_ns)}
                else:
                    own.add(len(launch.blocks))
    return {turn for turn, own in counts.items() if len(own) > 1}


def repair_run(run: "RunFolder") -> None:
    """Forgets the launches that the damage has touched, so that they are measured again."""
    losses = find_damaged_files(run)
    if not losses:
        return
    lost = {loss.series for loss in losses if loss.series}
    # A launch that lacks a block no longer lines up with those that it took turns with.
    holed = _turns_with_holes(run)

    def is_lost(workload: str, environment: str) -> bool:
        return bool(lost & {(workload, environment), (workload, run.manifest.baseline)})

    kept = [
        sample
        for sample in run.samples()
        if sample.turn not in holed and not is_lost(sample.workload, sample.environment)
    ]
    if len(kept) < run.sample_count or run.unreadable_lines:
        run.write(f"damaged-{run.samples_path.name}", run.samples_path.read_bytes())
    run.replace_samples(kept)
    for loss in losses:
        if loss.series:
            (run.folder / loss.file).unlink(missing_ok=True)
    for workload, name, shard in list(run.fingerprints):
        if not run.launches.completed(workload, name):
            del run.fingerprints[workload, name, shard]
            (run.folder / run.fingerprint_file_name(workload, name, shard)).unlink(missing_ok=True)
    run.manifest.notes.append(f"What was lost is measured again: {describe_damage(losses)}.")
    run.manifest.interrupted = True
    run.save_manifest()
