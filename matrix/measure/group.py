"""Manages a group of environments that are measured together on one workload."""

import importlib
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from matrix.errors import EnvironmentFailure
from matrix.interrupts import raise_if_stop_requested
from matrix.launch.connection import LaunchTarget
from matrix.probes import new_probes
from matrix.results.run_folder import RunFolder
from matrix.work import WorkOpener
from matrix.work.recorder import WorkerRecorder


def record_failure(
    run: RunFolder, workload: str, name: str, failure: EnvironmentFailure, log: str
) -> None:
    """Stores an environment's failure in the manifest, and its output in the log file `log`."""
    run.environment(name).failures[workload] = str(failure)
    run.environment(name).can_resume = failure.is_transient
    run.add_log(name, log, workload, failure.log)
    run.save_manifest()


def has_one_survivor(run: RunFolder, workload: str) -> bool:
    """Returns whether only one environment is left, which then needs only one short launch."""
    records = run.manifest.shard_environments
    alive = sum(not (record.skipped or workload in record.failures) for record in records)
    return alive == 1 < len(records)


class EnvironmentGroup:
    """Holds a recorder for each environment of a group, and removes the environments that fail."""

    def __init__(
        self,
        run: RunFolder,
        workload: str,
        baseline: LaunchTarget | None,
        candidates: list[LaunchTarget],
        rng: random.Random,
        control: bool,
    ) -> None:
        self.run = run
        self.workload = workload
        self._rng = rng
        self.probes = new_probes()
        self._recorders = [WorkerRecorder(run, workload, target) for target in candidates]
        if baseline:
            self._recorders.insert(0, WorkerRecorder(run, workload, baseline))
        if baseline and control and not has_one_survivor(run, workload):
            # When memory is short, later recorders are dropped first. The control therefore comes
            # after the first candidate.
            self._recorders.insert(2, WorkerRecorder(run, workload, baseline, control=True))
        # The candidates that did not fit in memory with the others, and are measured later.
        self.deferred: list[LaunchTarget] = []

    @property
    def recorders(self) -> list[WorkerRecorder]:
        return list(self._recorders)

    @property
    def targets(self) -> list[LaunchTarget]:
        return [recorder.target for recorder in self._recorders if not recorder.control]

    @property
    def has_one_survivor(self) -> bool:
        return has_one_survivor(self.run, self.workload)

    def _call_or_remove(
        self, recorder: WorkerRecorder, action: Callable[[WorkerRecorder], None]
    ) -> None:
        try:
            action(recorder)
        except EnvironmentFailure as failure:
            self._handle_failure(recorder, failure)

    def _handle_failure(self, recorder: WorkerRecorder, failure: EnvironmentFailure) -> None:
        name = recorder.target.name
        if not recorder.control:
            self.remove(recorder.target)
            record_failure(self.run, self.workload, name, failure, "run.log")
        elif recorder in self._recorders:
            self._drop(recorder, f"The control, a second copy of {name}, failed: {failure}")

    def _drop(self, recorder: WorkerRecorder, note: str | None = None) -> None:
        self._recorders.remove(recorder)
        recorder.close()
        if note and note not in self.run.manifest.notes:
            self.run.manifest.notes.append(note)

    def remove(self, target: LaunchTarget) -> None:
        for recorder in [recorder for recorder in self._recorders if recorder.target is target]:
            self._drop(recorder)

    def remove_control(self) -> None:
        for recorder in [recorder for recorder in self._recorders if recorder.control]:
            self._drop(recorder)

    def each(self, action: Callable[[WorkerRecorder], None], shuffled: bool = False) -> None:
        """Calls `action` for each recorder, and removes a recorder whose environment fails."""
        order = list(self._recorders)
        if shuffled:
            self._rng.shuffle(order)
        for recorder in order:
            raise_if_stop_requested()
            if recorder in self._recorders:
                self._call_or_remove(recorder, action)

    def each_in_order(
        self, action: Callable[[WorkerRecorder], None], reverse: bool = False
    ) -> None:
        for recorder in self._recorders[:: -1 if reverse else 1]:
            raise_if_stop_requested()
            self._call_or_remove(recorder, action)

    def _all_at_once(self, action: Callable[[WorkerRecorder], None]) -> None:
        with ThreadPoolExecutor() as pool:
            pending = {recorder: pool.submit(action, recorder) for recorder in self._recorders}
        self.each(lambda recorder: pending[recorder].result())

    def replace_used_containers(self) -> None:
        """Replaces the containers in which a program has run."""
        self._all_at_once(lambda recorder: recorder.work.replace_used_container())

    def open(self, open_work: WorkOpener) -> None:
        """Starts all supervisors in parallel, which is safe because nothing is timed yet.

        A supervisor is the long-lived process in an environment that starts each launch's worker.
        """
        with ThreadPoolExecutor() as pool:
            opening = {
                recorder: pool.submit(recorder.open, open_work) for recorder in self._recorders
            }
            # Import this while the supervisors start, so the first interim analysis need not wait.
            importlib.import_module("mpmath")
        self.each(lambda recorder: opening[recorder].result())

    def close(self) -> None:
        for probe in self.probes:
            probe.close()
        with ThreadPoolExecutor() as pool:
            list(pool.map(WorkerRecorder.close, self._recorders))
