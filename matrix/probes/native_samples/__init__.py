"""The sampling pass of one environment. The code that it reads is decoded here, and not kept."""

from collections import Counter

from matrix.compare.mechanisms.find import add_sampled_code
from matrix.compare.summary import Comparison
from matrix.compare.verdict import INTERIM_ANALYSES
from matrix.probes.base import ComparedPair, Probe, ProbedGroup
from matrix.protocol import AddressSamples, BlockSize, CodeLocationsReply
from matrix.results.samples import Hotspot, HotspotSamples, RecordedLaunch
from matrix.spec.settings import Settings
from matrix.work.base import Work
from matrix.work.recorder import WorkerRecorder

_SECONDS = 0.1
# A program has no blocks, and simply runs on for this long.
_OF_A_PROGRAM: BlockSize = {
    "seconds": 2 * _SECONDS,
    "least": 1,
    "settle": None,
    "pace": None,
    "returning": False,
    "counts": None,
}


def _why_not(work: Work, settings: Settings) -> str | None:
    if not work.runs_in_worker or settings.in_browser:
        return "the work runs in other processes"
    if work.on_cuda or not settings.runtime.runs_on_cpu(settings):
        return "the work runs on another device"
    return None


def _sample(work: Work, settings: Settings, size: BlockSize) -> HotspotSamples:
    if reason := _why_not(work, settings):
        return HotspotSamples(not_sampled=reason)
    # Every replica works, and the first is sampled.
    stops: AddressSamples = work.ask_probe(
        "native_samples",
        "sample",
        {"size": size},
        "being sampled",
        size["seconds"],
        all_replicas=True,
    )
    if not stops["counts"]:
        return HotspotSamples(not_sampled=stops["fault"])
    # Imported late, since a run without a gap has no need of it.
    from matrix.probes.native_samples.instructions import classify_instructions

    addresses = [address for address, _, _ in stops["counts"]]
    located: CodeLocationsReply = work.ask_probe(
        "native_samples", "locate", {"addresses": addresses}, "being sampled"
    )
    counts: Counter[tuple[str, str, str]] = Counter()
    for place, (_, call, count) in zip(located["places"], stops["counts"], strict=True):
        kind = classify_instructions(
            located["architecture"], bytes.fromhex(place["code"]), place["before"], call
        )
        counts[place["file"], place["symbol"], kind] += count
    return HotspotSamples(
        spots=[
            Hotspot(file=file, symbol=symbol, doing=kind, samples=count)
            for (file, symbol, kind), count in counts.most_common()
        ]
    )


class NativeSampleProbe(Probe):
    key = "sampling"
    needs_running_work = True

    def __init__(self) -> None:
        self._times_sampled: Counter[WorkerRecorder] = Counter()

    def _with_a_gap(self, group: ProbedGroup) -> list[WorkerRecorder]:
        return [
            member
            for member, gap in group.candidate_gaps().items()
            if abs(gap) > 1 and self._times_sampled[member] < INTERIM_ANALYSES[0]
        ]

    def is_due(self, group: ProbedGroup) -> bool:
        return group.explains_gaps and not group.has_ended and bool(self._with_a_gap(group))

    def record(self, group: ProbedGroup) -> None:
        """Samples the candidates that seem to have a gap, and the baseline."""
        sizes: dict[WorkerRecorder, BlockSize] = {
            member: {**group.block_size(member), "seconds": _SECONDS, "least": 1, "settle": None}
            for member in (*self._with_a_gap(group), group.members[0])
        }
        group.put_in_step(sizes)
        group.each(lambda member: self._record(member, sizes[member]) if member in sizes else None)

    def record_after_free_run(self, member: WorkerRecorder) -> None:
        """Lets a program run on past its window."""
        if member.work.runs_freely:
            self._record(member, _OF_A_PROGRAM)

    def _record(self, member: WorkerRecorder, size: BlockSize) -> None:
        self._times_sampled[member] += 1
        self.store(member, _sample(member.work, member.subject.settings, size))

    def has_recorded(self, launch: RecordedLaunch) -> bool:
        return launch.sampling is not None

    def add_to_comparison(self, comparison: Comparison, pair: ComparedPair) -> None:
        add_sampled_code(comparison, pair.launches, pair.have_same_model)
