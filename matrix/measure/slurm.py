"""Runs the shards as a Slurm job array.

All state is kept in the run folder, so matrix can exit and resume while the jobs run.
"""

import collections
import json
import math
import shlex
import subprocess
import sys
import time
from pathlib import Path

from matrix.errors import EnvironmentFailure, MatrixError
from matrix.machine.lookup import default_launcher
from matrix.measure.session import PreparedSpec, prepare
from matrix.measure.shards import split_into_shards
from matrix.progress import Progress
from matrix.results.damage import find_damaged_files
from matrix.results.merge import check_shards, merge_shards
from matrix.results.parsing import parse_json_file
from matrix.results.run_folder import MANIFEST_FILE, RunFolder
from matrix.results.run_setup import (
    choose_run_folder,
    open_matching_run,
    require_empty_folder,
    require_writable_results_folder,
)
from matrix.results.samples import StoredModel
from matrix.spec.load import Spec
from matrix.spec.run_settings import SlurmConfig

STATE_FILE = "slurm.json"
_CANDIDATES_PER_SHARD = 4
_POLL_SECONDS = (1, 15)
_SCRIPT = """\
#!/bin/sh
export MATRIX_LAUNCHER={launcher}
out={shards}/$SLURM_ARRAY_TASK_ID
if {needs_daemon} && ! docker info >/dev/null 2>&1 && command -v podman >/dev/null; then
  socket=$(mktemp -d)/podman.sock
  podman system service --time=0 "unix://$socket" &
  service=$!
  export DOCKER_HOST="unix://$socket"
  for _ in $(seq 100); do [ -S "$socket" ] && break; sleep 0.2; done
fi
[ -f "$out/run.json" ] && resume=--resume
{matrix} --shard "$SLURM_ARRAY_TASK_ID/{count}" --out "$out" $resume
code=$?
[ -z "$service" ] || kill "$service"
exit $code
"""


class _JobArrayState(StoredModel):
    job: str | None = None
    shards: int = 0


def _slurm(*command: str, script: str = "") -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, input=script, capture_output=True, text=True, check=False)
    except OSError as error:
        raise MatrixError(f"{command[0]} is not on PATH. Use --slurm on a login node.") from error


def sbatch_options(slurm: SlurmConfig) -> list[str]:
    minutes = slurm.time and math.ceil(slurm.time / 60)
    values = {
        "partition": slurm.partition,
        "account": slurm.account,
        "gpus": slurm.gpus,
        "time": minutes,
    }
    options = [f"--{name}={value}" for name, value in values.items() if value]
    return [*options, *(["--exclusive"] if slurm.exclusive else []), *slurm.options]


class SlurmJobArray:
    """The Slurm jobs of one run. Each job measures one shard."""

    def __init__(self, folder: Path, flags: tuple[str, ...] = ()) -> None:
        """`flags` are passed to the `matrix run` of each job."""
        self.folder = folder
        self._flags = flags
        state = folder / STATE_FILE
        stored = parse_json_file(_JobArrayState, state) if state.is_file() else _JobArrayState()
        self.job, self.count = stored.job, stored.shards

    @property
    def shard_folders(self) -> list[Path]:
        """The run folders of the shards that have started."""
        return [path.parent for path in sorted(self.folder.glob(f"shards/*/{MANIFEST_FILE}"))]

    def states(self) -> list[str]:
        """Returns the Slurm state of each shard that is still queued or running."""
        if not self.job:
            return []
        result = _slurm("squeue", "--noheader", "--array", f"--jobs={self.job}", "--format=%T")
        if result.returncode and "Invalid job id" not in result.stderr:
            # The controller is busy or restarting, which says nothing about the job.
            return ["UNKNOWN"]
        return result.stdout.split()

    def _is_finished(self, shard: int) -> bool:
        folder = self.folder / "shards" / str(shard)
        if not (folder / "summary.json").is_file():
            return False
        run = RunFolder.read_unchecked(folder)
        has_failed = any(record.failures for record in run.manifest.shard_environments)
        return not (run.manifest.interrupted or has_failed or find_damaged_files(run))

    def submit(
        self, prepared: PreparedSpec, launcher: str, resume: bool, progress: Progress
    ) -> None:
        """Submits the unfinished shards, unless an earlier job is still queued or running."""
        spec = prepared.spec
        if resume:
            for folder in self.shard_folders:
                open_matching_run(folder, spec, prepared.file_digests)
        else:
            require_empty_folder(self.folder, "Name another folder with --out, or add --resume.")
        if self.states():
            progress.note(f"Job {self.job} is still queued or running.")
            return
        shard_count = spec.run.slurm.shards or math.ceil(
            len(spec.environments) / _CANDIDATES_PER_SHARD
        )
        self.count = self.count or max(
            split_into_shards(prepared.resolved, spec.baseline, shard_count).values(), default=1
        )
        if tasks := [shard for shard in range(1, self.count + 1) if not self._is_finished(shard)]:
            self._sbatch(prepared, launcher, tasks)
            progress.note(f"Submitted job {self.job}: {len(tasks)} of {self.count} shards.")

    def _sbatch(self, prepared: PreparedSpec, launcher: str, tasks: list[int]) -> None:
        spec, shards = prepared.spec, self.folder.absolute() / "shards"
        shards.mkdir(parents=True, exist_ok=True)
        launchers = [
            environment.launcher
            for environment in spec.environments
            if not environment.settings.machine
        ]
        script = _SCRIPT.format(
            launcher=shlex.quote(launcher),
            shards=shlex.quote(str(shards)),
            needs_daemon=json.dumps(any(entry.needs_daemon for entry in launchers)),
            matrix=shlex.join(
                [sys.executable, "-m", "matrix", "run", str(spec.path.absolute()), *self._flags]
            ),
            count=self.count,
        )
        log = f"{str(shards).replace('%', '%%')}/%a.log"
        fixed_options = [
            "--parsable",
            "--job-name=matrix",
            f"--array={','.join(map(str, tasks))}",
            f"--output={log}",
            "--open-mode=append",
        ]
        result = _slurm("sbatch", *fixed_options, *sbatch_options(spec.run.slurm), script=script)
        if result.returncode:
            raise MatrixError(
                f"{spec.path}: slurm: {' '.join(result.stderr.split())}. Check `sinfo` and `slurm`."
            )
        self.job = result.stdout.strip().partition(";")[0]
        (self.folder / STATE_FILE).write_text(json.dumps({"job": self.job, "shards": self.count}))

    def wait(self, progress: Progress) -> None:
        pause: float = _POLL_SECONDS[0]
        while states := self.states():
            counts = ", ".join(
                f"{n} {state.lower()}" for state, n in collections.Counter(states).items()
            )
            progress.status(
                f"Job {self.job}: {self.count - len(states)} of {self.count} shards done, {counts}"
            )
            time.sleep(pause)
            pause = min(pause * 1.05, _POLL_SECONDS[1])

    def cancel(self) -> None:
        if not self.job:
            raise MatrixError(
                f"{self.folder} has no Slurm job. Name the job's run folder with --out."
            )
        _slurm("scancel", self.job)


def _wait_and_merge(jobs: SlurmJobArray, progress: Progress) -> RunFolder:
    try:
        jobs.wait(progress)
    except KeyboardInterrupt:
        progress.note(
            f"Job {jobs.job} continues. Add --resume to wait for the job, or --cancel to end "
            "the job."
        )
        raise
    if not jobs.shard_folders:
        raise EnvironmentFailure(
            f"no shard started. The Slurm logs are in {jobs.folder / 'shards'}."
        )
    return merge_shards(check_shards(jobs.shard_folders), jobs.folder)


def run_on_slurm(
    spec: Spec, out: Path | None, resume: bool, not_slower: bool, progress: Progress
) -> RunFolder:
    """Submits the shards that are not done, waits for them, and merges them."""
    require_writable_results_folder(out)
    prepared = prepare(spec, progress)
    jobs = SlurmJobArray(
        out or choose_run_folder(f"{spec.path.stem}-slurm", resume), ("--not-slower",) * not_slower
    )
    jobs.submit(prepared, default_launcher(), resume, progress)
    return _wait_and_merge(jobs, progress)


def cancel_on_slurm(name: str, out: Path | None, progress: Progress) -> RunFolder:
    """Cancels a spec's latest job, and merges the results that the job has measured so far."""
    jobs = SlurmJobArray(out or choose_run_folder(f"{name}-slurm", resume=True))
    jobs.cancel()
    return _wait_and_merge(jobs, progress)
