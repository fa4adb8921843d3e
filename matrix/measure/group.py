"""Environments that are resident together, and one launch in which they take turns."""

import functools
import importlib
import random
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from matrix.compare.verdict import LOOKS
from matrix.errors import EnvironmentFailure
from matrix.measure import blocks
from matrix.measure.energy import Meters
from matrix.measure.member import Member, Memory
from matrix.measure.subject import Subject
from matrix.metrics import METRICS
from matrix.protocol import BlockSize
from matrix.results.run import Run

# Room for one more worker as large as the largest so far, and for its layer pass.
_HEADROOM = 2.0


def fail(run: Run, workload: str, name: str, failure: EnvironmentFailure, log: str) -> None:
    run.environment(name).failures[workload] = str(failure)
    run.add_log(name, log, workload, failure.log)
    run.save_manifest()


class Group:
    def __init__(
        self,
        run: Run,
        workload: str,
        baseline: Subject | None,
        candidates: list[Subject],
        chance: random.Random,
        control: bool,
    ) -> None:
        self._run = run
        self._workload = workload
        self._chance = chance
        self._metric = run.manifest.metric
        self._launches = 0
        self._meters = Meters()
        self._members = [Member(run, workload, subject) for subject in candidates]
        if baseline:
            self._members.insert(0, Member(run, workload, baseline))
        if baseline and control:
            # Where memory is short the later ones wait, so the twin comes after one candidate.
            self._members.insert(2, Member(run, workload, baseline, control=True))
        # Those that did not fit in memory beside the others.
        self.deferred: list[Subject] = []

    @property
    def subjects(self) -> list[Subject]:
        return [member.subject for member in self._members if not member.control]

    def _attempt(self, member: Member, action: Callable[[Member], None]) -> None:
        try:
            action(member)
        except EnvironmentFailure as failure:
            self._failed(member, failure)

    def _failed(self, member: Member, failure: EnvironmentFailure) -> None:
        name = member.subject.name
        if not member.control:
            self.dismiss(member.subject)
            fail(self._run, self._workload, name, failure, "run.log")
        elif member in self._members:
            self._drop(member, f"The second copy of {name}, its control, failed: {failure}")

    def _drop(self, member: Member, note: str | None = None) -> None:
        self._members.remove(member)
        member.close()
        if note and note not in self._run.manifest.notes:
            self._run.manifest.notes.append(note)

    def dismiss(self, subject: Subject) -> None:
        for member in [member for member in self._members if member.subject is subject]:
            self._drop(member)

    def _each(self, action: Callable[[Member], None], shuffled: bool = False) -> None:
        order = list(self._members)
        if shuffled:
            self._chance.shuffle(order)
        for member in order:
            if member in self._members:
                self._attempt(member, action)

    def open(self) -> None:
        """All at once, since nothing is timed yet."""
        with ThreadPoolExecutor() as pool:
            opening = {member: pool.submit(member.open) for member in self._members}
            # The first look would otherwise wait for this.
            importlib.import_module("mpmath")
        self._each(lambda member: opening[member].result())

    def close(self) -> None:
        self._meters.close()
        with ThreadPoolExecutor() as pool:
            list(pool.map(Member.close, self._members))

    def _shared_core(self) -> int | None:
        if not all(blocks.may_share_core(subject.settings) for subject in self.subjects):
            return None
        allowed = [set(member.status["cores"] or ()) for member in self._members]
        cores = sorted(set.intersection(*allowed)) if allowed else []
        return int(cores[self._launches % len(cores)]) if cores else None

    def _begin_while_there_is_room(self, begin: Callable[[Member], None]) -> None:
        needs: dict[Memory, int] = {"free": 0, "gpu_free": 0}

        def admit(member: Member) -> None:
            member.refresh_status()
            before = member.status
            short = any(
                (before[kind] or need * _HEADROOM) < need * _HEADROOM
                for kind, need in needs.items()
            )
            if short and member.control:
                self._drop(member, "Memory was too short for a control, so noise was not checked.")
            elif short and self._members.index(member) > 1:
                self.deferred.append(member.subject)
                self._drop(member)
            else:
                begin(member)
                needs["free"] = max(needs["free"], member.start.peak or 0)
                if before["gpu_free"]:
                    taken = before["gpu_free"] - (member.free_now("gpu_free") or 0)
                    needs["gpu_free"] = max(needs["gpu_free"], taken)

        self._each(admit)

    def begin(self, most_rounds: int = blocks.ROUNDS) -> float:
        """Starts a fresh worker in each, and gives the seconds that their blocks will take."""
        self._each(Member.compile)
        # Pythons start side by side. Models load one at a time, since that is timed.
        self._each(functools.partial(Member.spawn, shared_core=self._shared_core()), shuffled=True)
        self._each(Member.await_spawn)
        begin = functools.partial(Member.begin, turn=uuid.uuid4().hex)
        if self._launches:
            self._each(begin, shuffled=True)
        else:
            self._begin_while_there_is_room(begin)
        self._launches += 1
        starts = [member.start for member in self._members]
        self._rounds = min(most_rounds, blocks.rounds(self._metric, starts)) if starts else 0
        return self._rounds * sum(
            blocks.expected_seconds(self._size(m), m.start) for m in self._members
        )

    def _size(self, member: Member) -> BlockSize:
        settings = member.subject.settings
        return blocks.block_size(self._metric, settings, member.start, self._rounds, self._chance)

    def _time_alone(self, member: Member) -> None:
        if member.subject.settings.concurrent and not member.control:
            models = member.subject.models
            for lane in sorted({models.index(model) for model in models}):
                member.time_block(self._size(member), alone=lane)

    def _measure_energy(self, member: Member) -> None:
        # It costs seconds a launch, so it goes on past the first look only to give the verdict.
        asked = member.subject.settings.energy and not member.control and self._launches <= LOOKS[0]
        if asked or METRICS[self._metric].needs_energy_pass:
            member.measure_energy(self._meters, self._size(member))

    def time(self) -> None:
        for number in range(self._rounds):
            self._each(lambda member: member.time_block(self._size(member)), shuffled=True)
            if number % max(1, self._rounds // blocks.ALONE_ROUNDS) == 0:
                self._each(self._time_alone)
        self._meters.new_launch()
        if any(blocks.asks_for_energy(self._metric, s.settings) for s in self.subjects):
            self._each(self._measure_energy, shuffled=True)
        self._each(Member.request_description)
        self._each(Member.complete)

    def start_profiling(self) -> None:
        self._each(Member.start_profiling)

    def time_layers(self) -> None:
        for _ in range(blocks.LAYER_ROUNDS):
            self._each(lambda member: member.time_layers(blocks.BLOCK_SECONDS), shuffled=True)
        self._each(Member.collect_layers)
