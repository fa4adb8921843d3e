"""The environments that are measured together on one workload."""

import importlib
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from matrix.errors import EnvironmentFailure
from matrix.interrupts import stop_if_told
from matrix.probes import new_probes
from matrix.results.run import Run
from matrix.work.member import Member, Subject


def fail(run: Run, workload: str, name: str, failure: EnvironmentFailure, log: str) -> None:
    run.environment(name).failures[workload] = str(failure)
    run.environment(name).can_resume = failure.is_transient
    run.add_log(name, log, workload, failure.log)
    run.save_manifest()


def has_one_survivor(run: Run, workload: str) -> bool:
    """With nothing left to compare it with, one short launch describes it."""
    records = run.manifest.own_environments
    alive = sum(not (record.skipped or workload in record.failures) for record in records)
    return alive == 1 < len(records)


class Group:
    """Keeps the environments that are measured together, and removes those that fail."""

    def __init__(
        self,
        run: Run,
        workload: str,
        baseline: Subject | None,
        candidates: list[Subject],
        chance: random.Random,
        control: bool,
    ) -> None:
        self.run = run
        self.workload = workload
        self._chance = chance
        self.probes = new_probes()
        self._members = [Member(run, workload, subject) for subject in candidates]
        if baseline:
            self._members.insert(0, Member(run, workload, baseline))
        if baseline and control and not has_one_survivor(run, workload):
            # Where memory is short the later ones wait, so the twin comes after one candidate.
            self._members.insert(2, Member(run, workload, baseline, control=True))
        # Those that did not fit in memory beside the others.
        self.deferred: list[Subject] = []

    @property
    def members(self) -> list[Member]:
        return list(self._members)

    @property
    def subjects(self) -> list[Subject]:
        return [member.subject for member in self._members if not member.control]

    @property
    def has_one_survivor(self) -> bool:
        return has_one_survivor(self.run, self.workload)

    def _attempt(self, member: Member, action: Callable[[Member], None]) -> None:
        try:
            action(member)
        except EnvironmentFailure as failure:
            self._failed(member, failure)

    def _failed(self, member: Member, failure: EnvironmentFailure) -> None:
        name = member.subject.name
        if not member.control:
            self.dismiss(member.subject)
            fail(self.run, self.workload, name, failure, "run.log")
        elif member in self._members:
            self._drop(member, f"The second copy of {name}, its control, failed: {failure}")

    def _drop(self, member: Member, note: str | None = None) -> None:
        self._members.remove(member)
        member.close()
        if note and note not in self.run.manifest.notes:
            self.run.manifest.notes.append(note)

    def dismiss(self, subject: Subject) -> None:
        for member in [member for member in self._members if member.subject is subject]:
            self._drop(member)

    def dismiss_control(self) -> None:
        for member in [member for member in self._members if member.control]:
            self._drop(member)

    def each(self, action: Callable[[Member], None], shuffled: bool = False) -> None:
        """Calls `action` for each member, and removes a member whose environment fails."""
        order = list(self._members)
        if shuffled:
            self._chance.shuffle(order)
        for member in order:
            stop_if_told()
            if member in self._members:
                self._attempt(member, action)

    def each_in_order(self, action: Callable[[Member], None], reverse: bool = False) -> None:
        for member in self._members[:: -1 if reverse else 1]:
            stop_if_told()
            self._attempt(member, action)

    def _all_at_once(self, action: Callable[[Member], None]) -> None:
        with ThreadPoolExecutor() as pool:
            pending = {member: pool.submit(action, member) for member in self._members}
        self.each(lambda member: pending[member].result())

    def renew(self) -> None:
        """Replaces the containers that programs have run in."""
        self._all_at_once(lambda member: member.work.renew())

    def open(self) -> None:
        """All at once, since nothing is timed yet."""
        with ThreadPoolExecutor() as pool:
            opening = {member: pool.submit(member.open) for member in self._members}
            # The first look would otherwise wait for this.
            importlib.import_module("mpmath")
        self.each(lambda member: opening[member].result())

    def close(self) -> None:
        for probe in self.probes:
            probe.close()
        with ThreadPoolExecutor() as pool:
            list(pool.map(Member.close, self._members))
