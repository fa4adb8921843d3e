"""Samples where a worker's threads are in native code.

The machine code around each sampled address is classified here, and is not stored.
"""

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
# A program has no blocks, and simply keeps running for this long.
_PROGRAM_BLOCK_SIZE: BlockSize = {
    "seconds": 2 * _SECONDS,
    "least": 1,
    "settle": None,
    "pace": None,
    "returning": False,
    "counts": None,
}


def _reason_not_to_sample(work: Work, settings: Settings) -> str | None:
    if not work.runs_in_worker or settings.in_browser:
        return "the work runs in other processes"
    if work.on_cuda or not settings.runtime.runs_on_cpu(settings):
        return "the work runs on another device"
    return None


def _sample(work: Work, settings: Settings, size: BlockSize) -> HotspotSamples:
    if reason := _reason_not_to_sample(work, settings):
        return HotspotSamples(not_sampled=reason)
    # Every replica runs the work, but only the first replica is sampled.
    samples: AddressSamples = work.ask_probe(
        "native_samples",
        "sample",
        {"size": size},
        "being sampled",
        size["seconds"],
        all_replicas=True,
    )
    if not samples["counts"]:
        return HotspotSamples(not_sampled=samples["fault"])
    # The disassembler is imported late, because a run without a gap does not need it.
    from matrix.probes.native_samples.instructions import classify_instructions

    addresses = [address for address, _, _ in samples["counts"]]
    located: CodeLocationsReply = work.ask_probe(
        "native_samples", "locate", {"addresses": addresses}, "being sampled"
    )
    counts: Counter[tuple[str, str, str]] = Counter()
    # `call` is the number of the system call that the thread was in, or -1.
    for location, (_, call, count) in zip(located["places"], samples["counts"], strict=True):
        kind = classify_instructions(
            located["architecture"], bytes.fromhex(location["code"]), location["before"], call
        )
        counts[location["file"], location["symbol"], kind] += count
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

    def _candidates_with_gap(self, group: ProbedGroup) -> list[WorkerRecorder]:
        return [
            recorder
            for recorder, gap in group.candidate_gaps().items()
            # The gap is a multiple of the tolerance.
            if abs(gap) > 1 and self._times_sampled[recorder] < INTERIM_ANALYSES[0]
        ]

    def is_due(self, group: ProbedGroup) -> bool:
        return (
            group.explains_gaps and not group.has_ended and bool(self._candidates_with_gap(group))
        )

    def record(self, group: ProbedGroup) -> None:
        """Samples the candidates that seem to have a gap, and the baseline."""
        sizes: dict[WorkerRecorder, BlockSize] = {
            recorder: {
                **group.block_size(recorder),
                "seconds": _SECONDS,
                "least": 1,
                "settle": None,
            }
            for recorder in (*self._candidates_with_gap(group), group.recorders[0])
        }
        group.equalize_inference_counts(sizes)
        group.each(
            lambda recorder: self._record(recorder, sizes[recorder]) if recorder in sizes else None
        )

    def record_after_free_run(self, recorder: WorkerRecorder) -> None:
        """Samples a program while the program keeps running past its last timed frame."""
        if recorder.work.runs_freely:
            self._record(recorder, _PROGRAM_BLOCK_SIZE)

    def _record(self, recorder: WorkerRecorder, size: BlockSize) -> None:
        self._times_sampled[recorder] += 1
        self.store(recorder, _sample(recorder.work, recorder.target.settings, size))

    def has_recorded(self, launch: RecordedLaunch) -> bool:
        return launch.sampling is not None

    def add_to_comparison(self, comparison: Comparison, pair: ComparedPair) -> None:
        add_sampled_code(comparison, pair.launches, pair.have_same_model)
