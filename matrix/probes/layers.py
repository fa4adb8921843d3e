"""The layer pass, which times each layer of a model under the runtime's own profiler."""

import contextlib
import math
import statistics
from collections.abc import Iterator
from typing import Any

from matrix import protocol, secrets
from matrix.compare.layers import ProfiledSide, compare_layers
from matrix.compare.summary import Comparison
from matrix.compare.verdict import INTERIM_ANALYSES, pair_launches, round_log_ratios
from matrix.errors import LayerFailure
from matrix.metrics import METRICS
from matrix.probes.base import SUSPECTED_GAP, ComparedPair, Probe, ProbedGroup, ProbeStage
from matrix.protocol import COPY_PROVIDER
from matrix.results.run_folder import RunFolder
from matrix.results.samples import LayerProfile, WorkerStart
from matrix.work.base import Work
from matrix.work.recorder import WorkerRecorder

LAYER_ROUNDS = 3
_BLOCK_SECONDS = 0.008
_LEAST_LAYER_PASSES = 2
# Recording, reading and storing one node's time in one profiled inference.
_SECONDS_PER_NODE = 60e-6
_MOST_PROFILED_CYCLES = 10
# On CUDA, a layer's timer sees only the enqueueing unless each launch waits for the device.
_SYNCHRONOUS = {"CUDA_LAUNCH_BLOCKING": "1", "OPENCV_LOG_LEVEL": "INFO"}


def expected_layer_pass_seconds(start: WorkerStart, nodes: int, settles: bool) -> float:
    inputs, cycle = len(start.first_pass_ms), max(start.cycle_ms / 1e3, 1e-6)
    cycles = min(_MOST_PROFILED_CYCLES, math.ceil(_BLOCK_SECONDS / cycle))
    inferences = LAYER_ROUNDS * (settles + cycles * inputs)
    return inferences * (cycle / inputs + nodes * _SECONDS_PER_NODE)


def _ask(work: Work, step: str, doing: str, **arguments: Any) -> Any:
    reply = work.ask_probe("layers", step, arguments, doing)
    if isinstance(reply, dict) and "layer_fault" in reply:
        raise LayerFailure(secrets.redact_output(reply["layer_fault"]))
    return reply


def start_profiling(work: Work) -> bool:
    """Loads the work under the profiler. Returns whether the work has layers to time."""
    if work.on_cuda:
        work.reload(_SYNCHRONOUS)
    return bool(_ask(work, "start", "starting to time layers"))


def time_layers(work: Work, warm_up: bool) -> None:
    """Runs one block under the profiler. With `warm_up`, one untimed inference comes first."""
    _ask(work, "block", "timing layers", seconds=_BLOCK_SECONDS, settle=warm_up)


def read_layers(work: Work) -> protocol.ProfileReply:
    """Returns each layer's time in each of the blocks that `time_layers` has run."""
    profile: protocol.ProfileReply = _ask(work, "read", "reading its layer times")
    providers = {layer["provider"] for layer in profile["layers"]} - {COPY_PROVIDER}
    if work.settings.wants_cuda and providers == {"CPU"}:
        raise work.failure("it asked for a GPU, and every layer ran on the CPU.")
    return profile


def _names_a_layer(run: RunFolder, workload: str, baseline: str, candidate: str) -> bool:
    pairs = pair_launches(
        *(run.launches.completed(workload, name) for name in (baseline, candidate))
    )
    profiles = [launch.profile for pair in pairs for launch in pair if launch.profile]
    logs = [log for pair in pairs for log in round_log_ratios(METRICS["latency"], *pair)]
    # The mechanisms that come from kernels' names and from copies need more passes.
    has_more = any(i.kernel or i.provider == COPY_PROVIDER for own in profiles for i in own.layers)
    if len(profiles) < 2 * _LEAST_LAYER_PASSES or has_more or not logs:
        return False
    old, new = (
        ProfiledSide(run.graph(run.fingerprint(workload, name)), list(own), own[0].start.cycle_ms)
        for name, own in zip((baseline, candidate), zip(*pairs, strict=True), strict=True)
    )
    layers = compare_layers(old, new, math.exp(statistics.median(logs))).layers
    clear = [i.share or 0 for i in layers if (i.low_ms or 0) * (i.high_ms or 0) > 0]
    return sum(clear) > 1 / 2


def _layers_are_clear(run: RunFolder, workload: str, names: list[str]) -> bool:
    """Whether layers that stand out of their noise hold most of each candidate's gap."""
    baseline, *candidates = names
    return all(_names_a_layer(run, workload, baseline, name) for name in candidates)


class LayerProbe(Probe):
    key = "profile"
    # The profiled sessions replace the timed ones.
    stage = ProbeStage.LAST

    def __init__(self) -> None:
        self._passes = 0
        # The members whose worker is under the profiler, and those where a pass has crashed.
        self._profiling: set[WorkerRecorder] = set()
        self._failed: set[WorkerRecorder] = set()

    def is_due(self, group: ProbedGroup) -> bool:
        if not group.explains_gaps or group.has_one_survivor:
            return False
        number, gaps = group.launch_number, group.estimated_gaps()
        subjects = [member.subject for member in group.members if not member.control]
        # A gate that passes needs only to see that a device other than the CPU took its layers.
        if group.run.manifest.not_slower:
            on_device = any(subject.settings.device.lower() != "cpu" for subject in subjects)
            return (number == 1 and on_device) or (
                group.slowdown_is_likely() and self._passes < INTERIM_ANALYSES[0]
            )
        names = [subject.name for subject in subjects]
        may_stop_early = group.loads_slowly and 1 < number <= INTERIM_ANALYSES[0] and gaps
        if may_stop_early and _layers_are_clear(group.run, group.workload, names):
            return False
        suspects_gap = gaps is None or any(abs(gap) > SUSPECTED_GAP for gap in gaps)
        return number == 1 or (
            number <= INTERIM_ANALYSES[0] and (group.can_afford_last_stage() or suspects_gap)
        )

    def record(self, group: ProbedGroup) -> None:
        self._passes += 1
        group.show_progress("timing layers")
        group.reload_each(self._start)
        for _ in range(LAYER_ROUNDS):
            group.each(lambda member: self._time(member, not group.counts_first), shuffled=True)
        group.each(self._collect)

    def record_after_free_run(self, member: WorkerRecorder) -> None:
        self._start(member)
        for _ in range(LAYER_ROUNDS):
            self._time(member, warm_up=True)
        self._collect(member)

    @contextlib.contextmanager
    def _noting_a_crash(self, member: WorkerRecorder) -> Iterator[None]:
        try:
            yield
        except LayerFailure as failure:
            self._profiling.discard(member)
            self._failed.add(member)
            member.add_notes([f"Its layers could not be timed: {str(failure).rstrip('.')}."])

    def _start(self, member: WorkerRecorder) -> None:
        self._profiling.discard(member)
        with self._noting_a_crash(member):
            if not (member.control or member in self._failed) and start_profiling(member.work):
                self._profiling.add(member)

    def _time(self, member: WorkerRecorder, warm_up: bool) -> None:
        if member in self._profiling:
            with self._noting_a_crash(member):
                time_layers(member.work, warm_up)

    def _collect(self, member: WorkerRecorder) -> None:
        if member in self._profiling:
            with self._noting_a_crash(member):
                profile = {**read_layers(member.work), "synchronous": member.work.on_cuda}
                self.store(member, LayerProfile.model_validate(profile))

    def add_to_comparison(self, comparison: Comparison, pair: ComparedPair) -> None:
        judged, latency = pair.judged, METRICS["latency"]
        old, new = (
            ProfiledSide(
                series.run.graph(series.fingerprint), launches, latency.mean(launches) or 0
            )
            for series, launches in zip((pair.baseline, pair.candidate), pair.launches, strict=True)
        )
        # Layers are timed alone and back to back, so they share out only a gap found that way.
        alone = all(len(side.launches[0].blocks[0].lanes) == 1 for side in (old, new))
        # Layers are timed without heap trimming, so they explain the gap in that state of the heap.
        is_gap = judged.verdict in ("slower", "faster") or (
            judged.heap_decides
            and judged.interval
            and pair.standard.significant_verdict(judged.interval)
        )
        is_steady = METRICS[comparison.metric].is_warm_time and judged.phase in (None, "steady")
        ratio = (
            judged.interval.ratio if judged.interval and is_gap and is_steady and alone else None
        )
        found = compare_layers(old, new, ratio)
        comparison.layers = found.layers
        comparison.unexplained_share = found.unexplained_share
        comparison.lined_up_share = found.lined_up_share
        comparison.layer_notes = found.notes
        comparison.contradicting_layers_ratio = found.contradicting_ratio
