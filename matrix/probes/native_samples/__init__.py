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
    # Every replica works, and the first is sampled.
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
    # Imported late, since a run without a gap has no need of it.
    from matrix.probes.native_samples.instructions import classify_instructions

    addresses = [address for address, _, _ in samples["counts"]]
    located: CodeLocationsReply = work.ask_probe(
        "native_samples", "locate", {"addresses": addresses}, "being sampled"
    )
    counts: Counter[tuple[str, str, str]] = Counter()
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
        """Lets a program run on past its window."""
        if recorder.work.runs_freely:
            self._record(recorder, _PROGRAM_BLOCK_SIZE)

    def _record(self, recorder: WorkerRecorder, size: BlockSize) -> None:
        self._times_sampled[recorder] += 1
        self.store(recorder, _sample(recorder.work, recorder.target.settings, size))

    def has_recorded(self, launch: RecordedLaunch) -> bool:
        return launch.sampling is not None

    def add_to_comparison(self, comparison: Comparison, pair: ComparedPair) -> None:
        add_sampled_code(comparison, pair.launches, pair.have_same_model)
