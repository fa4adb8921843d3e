"""Environments that are resident together, and one launch in which they take turns."""

import importlib
import random
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from matrix.compare.comparison import standard_of
from matrix.compare.verdict import LEAST_FOR_SAME, LOOKS, pairs_of, round_ratios
from matrix.errors import EnvironmentFailure
from matrix.interrupts import stop_if_told
from matrix.measure import blocks, rounds, sampling, slow_loads
from matrix.measure.energy import Meters
from matrix.measure.member import Member, Memory
from matrix.measure.subject import Subject
from matrix.metrics import METRICS
from matrix.protocol import BlockSize, BlockTimes
from matrix.results.run import Run

# Room for one more worker as large as the largest so far, and for its layer pass.
_HEADROOM = 2.0
# glibc returns no less at once.
_LEAST_FAULTS = 32
# A high figure for one page fault, as in a virtual machine.
_FAULT_MS = 0.003
_OUT_OF_STEP = (
    "it ran out of new shapes at another point than {}, so no inference can be paired. "
    "Give both the same range of sizes."
)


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
        self.workload = workload
        self._chance = chance
        self._metric = run.manifest.metric
        self._launches = 0
        self._first_load_ms: list[float] = []
        self._rounds = rounds.USUAL
        self._counts_first = False
        # Work that is in step has no more inferences in this launch.
        self._has_ended = False
        self._baseline = baseline
        self._bound = standard_of(run).bound
        self._meters = Meters()
        self._members = [Member(run, workload, subject) for subject in candidates]
        if baseline:
            self._members.insert(0, Member(run, workload, baseline))
        if baseline and control and not has_one_survivor(run, workload):
            # Where memory is short the later ones wait, so the twin comes after one candidate.
            self._members.insert(2, Member(run, workload, baseline, control=True))
        # Those that did not fit in memory beside the others.
        self.deferred: list[Subject] = []
        # The old and the new side of each upgrade between two of its candidates.
        self.upgrades: list[tuple[str, str]] = []

    @property
    def members(self) -> list[Member]:
        return list(self._members)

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
            fail(self._run, self.workload, name, failure, "run.log")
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

    def dismiss_control(self) -> None:
        for member in [member for member in self._members if member.control]:
            self._drop(member)

    def _each(self, action: Callable[[Member], None], shuffled: bool = False) -> None:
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
        self._each(lambda member: pending[member].result())

    def renew(self) -> None:
        """Replaces the containers that programs have run in."""
        self._all_at_once(Member.renew)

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

    @property
    def loads_slowly(self) -> bool:
        return slow_loads.is_slow(self._first_load_ms)

    @property
    def _loads_together(self) -> bool:
        return self.loads_slowly and slow_loads.can_load_together(self._members)

    def begin(self, on_load: Callable[[Member], None]) -> None:
        """Starts a fresh worker in each. `on_load` hears of each that has loaded."""
        self._each(Member.compile)
        core, layout, turn = self._shared_core(), self._chance.getrandbits(16), uuid.uuid4().hex
        # Pythons start side by side. A load that is timed runs alone.
        self._each(lambda member: member.spawn(core, layout), shuffled=True)
        self._each(Member.await_spawn)

        def begin(member: Member) -> None:
            member.begin(turn)
            on_load(member)

        if self._launches:
            needs_times = slow_loads.needs_load_times(self._first_load_ms, METRICS[self._metric])
            if self._loads_together and not needs_times:
                self._all_at_once(Member.preload)
            self._each(begin, shuffled=True)
        else:
            self._begin_while_there_is_room(begin)
            self._first_load_ms = [m.start.load_ms or 0 for m in self._members if not m.control]
        self._launches += 1
        self._has_ended = False
        self._judge_coldness()

    def _judge_coldness(self) -> None:
        sides = [(m.subject.settings, m.start, m.coldness) for m in self._members]
        self._counts_first = blocks.first_counts(sides, self._bound)

    def _size(self, member: Member) -> BlockSize:
        settings, start = member.subject.settings, member.start
        size = blocks.block_size(
            self._metric, settings, start, self._rounds, self._chance, self._counts_first
        )
        if self._run.manifest.not_slower and self._launches <= LOOKS[0]:
            # Its first look must meet as many stalls as the launches of a same do.
            size["least"] += LEAST_FOR_SAME // LOOKS[0] - 1
        return size

    def block_seconds(self, member: Member) -> float:
        return blocks.expected_seconds(self._size(member), member.start)

    def _needs(self) -> dict[Member, rounds.Need] | None:
        metric = METRICS[self._metric]
        own = [member for member in self._members if not member.control]
        if not metric.of_block or len(own) < 2 or own[0].subject is not self._baseline:
            return None
        found = {}
        for member in own[1:]:
            if member.subject.machine != own[0].subject.machine:
                return None
            if need := self._need(own[0], member):
                found[member] = need
        return found

    def _need(self, old: Member, new: Member) -> rounds.Need | None:
        sides = (self._run.launches.of(self.workload, m.subject.name) for m in (old, new))
        pairs = pairs_of(*sides) or [(old.launch, new.launch)]
        history = list(filter(None, (round_ratios(METRICS[self._metric], *p) for p in pairs)))
        return rounds.need(history, self._bound) if history else None

    def needs(self) -> list[rounds.Need] | None:
        """Of each candidate and each upgrade. None where one is not paired by blocks.

        They come from the earlier launches if there are any, so that a launch cannot end on a
        lucky figure of its own.
        """
        found = self._needs()
        if found is None:
            return None
        named = {member.subject.name: member for member in self._members if not member.control}
        present = [pair for pair in self.upgrades if named.keys() >= set(pair)]
        of_upgrades = (self._need(named[old], named[new]) for old, new in present)
        return [*found.values(), *filter(None, of_upgrades)]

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

    def _heap_may_matter(self) -> bool:
        """Page faults that are alike on all sides can only make a gap smaller."""
        counts = [m.returning_faults for m in self._members if m.returning_faults is not None]
        if not METRICS[self._metric].of_block or len(counts) < 2:
            return False
        apart = max(counts) - min(counts)
        fastest_ms = min(blocks.inference_ms(member.start) for member in self._members)
        is_large = apart >= _LEAST_FAULTS and apart * _FAULT_MS > fastest_ms * self._bound
        return is_large and any(member.start.heap_settled for member in self._members)

    def _round(self, returning: bool = False) -> None:
        def size_of(member: Member) -> BlockSize:
            return {**self._size(member), "returning": returning}

        if any(member.start.in_step for member in self._members):
            self._round_in_step({member: size_of(member) for member in self._members})
        else:
            self._each(lambda member: member.time_block(size_of(member)), shuffled=True)

    def _round_in_step(self, sizes: dict[Member, BlockSize]) -> None:
        """A round that the end of the work cuts short counts only if all got equally far."""
        stepping = [member for member in sizes if member.start.in_step]
        counts = blocks.in_step([(sizes[member], member.start) for member in stepping])
        for member in stepping:
            sizes[member]["counts"] = counts
        taken: dict[Member, list[BlockTimes]] = {}
        self._each(lambda m: taken.update({m: m.take_block(sizes[m])}), shuffled=True)
        reached = {m: taken[m][0].get("reached") for m in stepping if m in self._members}
        self._has_ended = any(taken[member][0].get("ended") for member in reached)
        if len(set(reached.values())) > 1 or None in reached.values():
            first = next(iter(reached))
            if first.launch.blocks:
                return
            for member in (m for m in reached if reached[m] != reached[first] or not reached[m]):
                self._failed(member, EnvironmentFailure(_OUT_OF_STEP.format(first.subject.name)))
        self._each(lambda member: member.keep_block(sizes[member], taken[member]))

    def time_rounds(self, wanted: Callable[[], int], on_round: Callable[[int], None]) -> int:
        """Gives their number. `wanted` is asked again every few rounds."""
        done, self._rounds = 0, wanted()
        while done < self._rounds and self._members and not self._has_ended:
            on_round(done + 1)
            self._round()
            done += 1
            if done % rounds.FEWEST == 0:
                self._judge_coldness()
                self._rounds = wanted()
            if done == 1 or done >= self._rounds:
                self._each(self._time_alone)
        return done

    def finish(self) -> None:
        """Measures what the rounds do not, and marks the launch as complete."""
        self._meters.new_launch()
        if any(blocks.asks_for_energy(self._metric, s.settings) for s in self.subjects):
            self._each(self._measure_energy, shuffled=True)
        self._each(Member.request_description)
        self._each(Member.describe)
        if self._members and self._heap_may_matter():
            for _ in range(min(self._rounds, max(rounds.FEWEST, self._rounds // 2))):
                if not self._has_ended:
                    self._round(returning=True)
        self._each(Member.complete)

    def sample(self) -> None:
        """Those that seem to have a gap, and the baseline with them."""
        chosen = [
            member
            for member, need in (self._needs() or {}).items()
            if abs(need.lean) > 1 and member.times_sampled < LOOKS[0]
        ]
        if not chosen or self._has_ended:
            return
        chosen.append(self._members[0])
        brief: dict[Member, BlockSize] = {
            member: {**self._size(member), "seconds": sampling.SECONDS, "least": 1, "settle": None}
            for member in chosen
        }
        if stepping := [(brief[member], member.start) for member in chosen if member.start.in_step]:
            for member in (member for member in chosen if member.start.in_step):
                brief[member]["counts"] = blocks.in_step(stepping)
        self._each(lambda member: member.sample(brief[member]) if member in brief else None)

    def start_profiling(self) -> None:
        (self._all_at_once if self._loads_together else self._each)(Member.start_profiling)

    def time_layers(self) -> None:
        settle = not self._counts_first
        for _ in range(blocks.LAYER_ROUNDS):
            self._each(
                lambda member: member.time_layers(blocks.BLOCK_SECONDS, settle), shuffled=True
            )
        self._each(Member.collect_layers)
