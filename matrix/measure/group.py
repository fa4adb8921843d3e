"""The environments that are measured together on one workload."""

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
    run.environment(name).failures[workload] = str(failure)
    run.environment(name).can_resume = failure.is_transient
    run.add_log(name, log, workload, failure.log)
    run.save_manifest()


def has_one_survivor(run: RunFolder, workload: str) -> bool:
    """With nothing left to compare it with, one short launch describes it."""
    records = run.manifest.shard_environments
    alive = sum(not (record.skipped or workload in record.failures) for record in records)
    return alive == 1 < len(records)


class EnvironmentGroup:
    """Keeps the environments that are measured together, and removes those that fail."""

    def __init__(
        self,
        run: RunFolder,
        workload: str,
        baseline: LaunchTarget | None,
        candidates: list[LaunchTarget],
        chance: random.Random,
        control: bool,
    ) -> None:
        self.run = run
        self.workload = workload
        self._chance = chance
        self.probes = new_probes()
        self._members = [WorkerRecorder(run, workload, subject) for subject in candidates]
        if baseline:
            self._members.insert(0, WorkerRecorder(run, workload, baseline))
        if baseline and control and not has_one_survivor(run, workload):
            # Where memory is short the later ones wait, so the twin comes after one candidate.
            self._members.insert(2, WorkerRecorder(run, workload, baseline, control=True))
        # Those that did not fit in memory beside the others.
        self.deferred: list[LaunchTarget] = []

    @property
    def members(self) -> list[WorkerRecorder]:
        return list(self._members)

    @property
    def targets(self) -> list[LaunchTarget]:
        return [member.subject for member in self._members if not member.control]

    @property
    def has_one_survivor(self) -> bool:
        return has_one_survivor(self.run, self.workload)

    def _attempt(self, member: WorkerRecorder, action: Callable[[WorkerRecorder], None]) -> None:
        try:
            action(member)
        except EnvironmentFailure as failure:
            self._failed(member, failure)

    def _failed(self, member: WorkerRecorder, failure: EnvironmentFailure) -> None:
        name = member.subject.name
        if not member.control:
            self.remove(member.subject)
            record_failure(self.run, self.workload, name, failure, "run.log")
        elif member in self._members:
            self._drop(member, f"The second copy of {name}, its control, failed: {failure}")

    def _drop(self, member: WorkerRecorder, note: str | None = None) -> None:
        self._members.remove(member)
        member.close()
        if note and note not in self.run.manifest.notes:
            self.run.manifest.notes.append(note)

    def remove(self, subject: LaunchTarget) -> None:
        for member in [member for member in self._members if member.subject is subject]:
            self._drop(member)

    def remove_control(self) -> None:
        for member in [member for member in self._members if member.control]:
            self._drop(member)

    def each(self, action: Callable[[WorkerRecorder], None], shuffled: bool = False) -> None:
        """Calls `action` for each member, and removes a member whose environment fails."""
        order = list(self._members)
        if shuffled:
            self._chance.shuffle(order)
        for member in order:
            raise_if_stop_requested()
            if member in self._members:
                self._attempt(member, action)

    def each_in_order(
        self, action: Callable[[WorkerRecorder], None], reverse: bool = False
    ) -> None:
        for member in self._members[:: -1 if reverse else 1]:
            raise_if_stop_requested()
            self._attempt(member, action)

    def _all_at_once(self, action: Callable[[WorkerRecorder], None]) -> None:
        with ThreadPoolExecutor() as pool:
            pending = {member: pool.submit(action, member) for member in self._members}
        self.each(lambda member: pending[member].result())

    def replace_used_containers(self) -> None:
        """Replaces the containers that programs have run in."""
        self._all_at_once(lambda member: member.work.replace_used_container())

    def open(self, open_work: WorkOpener) -> None:
        """All at once, since nothing is timed yet."""
        with ThreadPoolExecutor() as pool:
            opening = {member: pool.submit(member.open, open_work) for member in self._members}
            # The first look would otherwise wait for this.
            importlib.import_module("mpmath")
        self.each(lambda member: opening[member].result())

    def close(self) -> None:
        for probe in self.probes:
            probe.close()
        with ThreadPoolExecutor() as pool:
            list(pool.map(WorkerRecorder.close, self._members))
