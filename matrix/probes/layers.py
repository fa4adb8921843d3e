"""Runs the layer pass, which times each layer of a model with the runtime's profiler."""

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
_MIN_LAYER_PASSES = 2
# The time to record, read and store one node's timing in one profiled inference.
_SECONDS_PER_NODE = 60e-6
_MAX_PROFILED_CYCLES = 10
# On CUDA, a layer's timer sees only the time to enqueue a kernel unless kernel launches block.
# OpenCV's INFO log tells on which device the layers ran.
_PROFILING_VARIABLES = {"CUDA_LAUNCH_BLOCKING": "1", "OPENCV_LOG_LEVEL": "INFO"}


def expected_layer_pass_seconds(start: WorkerStart, nodes: int, warms_up: bool) -> float:
    inputs, cycle = len(start.first_pass_ms), max(start.cycle_ms / 1e3, 1e-6)
    cycles = min(_MAX_PROFILED_CYCLES, math.ceil(_BLOCK_SECONDS / cycle))
    inferences = LAYER_ROUNDS * (warms_up + cycles * inputs)
    return inferences * (cycle / inputs + nodes * _SECONDS_PER_NODE)


def _ask(work: Work, step: str, activity: str, **arguments: Any) -> Any:
    reply = work.ask_probe("layers", step, arguments, activity)
    if isinstance(reply, dict) and "layer_fault" in reply:
        raise LayerFailure(secrets.redact_output(reply["layer_fault"]))
    return reply


def start_profiling(work: Work) -> bool:
    """Loads the work under the profiler. Returns whether the work has layers to time."""
    if not work.prepare_layers(_PROFILING_VARIABLES):
        return False
    return bool(_ask(work, "start", "starting to time layers"))


def time_layers(work: Work, warm_up: bool) -> None:
    """Runs one block under the profiler. With `warm_up`, one untimed inference comes first."""
    _ask(work, "block", "timing layers", seconds=_BLOCK_SECONDS, settle=warm_up)


def read_layers(work: Work) -> protocol.ProfileReply:
    """Returns each layer's time in each of the blocks that `time_layers` has run."""
    profile: protocol.ProfileReply = _ask(work, "read", "reading the layer times")
    providers = {layer["provider"] for layer in profile["layers"]} - {COPY_PROVIDER}
    if work.settings.wants_cuda and providers == {"CPU"}:
        raise work.failure("the settings ask for a GPU, but every layer ran on the CPU.")
    return profile


def _layers_explain_gap(run: RunFolder, workload: str, baseline: str, candidate: str) -> bool:
    pairs = pair_launches(
        *(run.launches.completed(workload, name) for name in (baseline, candidate))
    )
    profiles = [launch.profile for pair in pairs for launch in pair if launch.profile]
    log_ratios = [
        log_ratio for pair in pairs for log_ratio in round_log_ratios(METRICS["latency"], *pair)
    ]
    # A mechanism is the report's account of how the extra time is spent. The mechanisms that are
    # found from kernel names or from device copies need more passes.
    needs_more_passes = any(
        layer.kernel or layer.provider == COPY_PROVIDER
        for profile in profiles
        for layer in profile.layers
    )
    if len(profiles) < 2 * _MIN_LAYER_PASSES or needs_more_passes or not log_ratios:
        return False
    old, new = (
        ProfiledSide(
            run.graph(run.fingerprint(workload, name)), list(launches), launches[0].start.cycle_ms
        )
        for name, launches in zip((baseline, candidate), zip(*pairs, strict=True), strict=True)
    )
    layers = compare_layers(old, new, math.exp(statistics.median(log_ratios))).layers
    significant_shares = [
        layer.share or 0 for layer in layers if (layer.low_ms or 0) * (layer.high_ms or 0) > 0
    ]
    return sum(significant_shares) > 1 / 2


def _layers_explain_all_gaps(run: RunFolder, workload: str, names: list[str]) -> bool:
    """Returns whether layers with a significant difference explain most of each candidate's gap."""
    baseline, *candidates = names
    return all(_layers_explain_gap(run, workload, baseline, name) for name in candidates)


class LayerProbe(Probe):
    key = "profile"
    # The profiled sessions replace the timed ones.
    stage = ProbeStage.LAST

    def __init__(self) -> None:
        self._passes = 0
        # The recorders whose worker is being profiled, and those whose layer pass has crashed.
        self._profiling: set[WorkerRecorder] = set()
        self._failed: set[WorkerRecorder] = set()

    def is_due(self, group: ProbedGroup) -> bool:
        # If only one environment is left, its layers have nothing to be compared with.
        if not group.explains_gaps or group.has_one_survivor:
            return False
        number, gaps = group.launch_number, group.estimated_gaps()
        targets = [recorder.target for recorder in group.recorders if not recorder.control]
        # To pass, --not-slower only needs to see that the requested device really ran the layers.
        if group.run.manifest.not_slower:
            on_device = any(target.settings.device.lower() != "cpu" for target in targets)
            return (number == 1 and on_device) or (
                group.slowdown_is_likely() and self._passes < INTERIM_ANALYSES[0]
            )
        names = [target.name for target in targets]
        may_stop_early = group.loads_slowly and 1 < number <= INTERIM_ANALYSES[0] and gaps
        if may_stop_early and _layers_explain_all_gaps(group.run, group.workload, names):
            return False
        suspects_gap = gaps is None or any(abs(gap) > SUSPECTED_GAP for gap in gaps)
        return number == 1 or (
            number <= INTERIM_ANALYSES[0] and (group.can_afford_last_stage() or suspects_gap)
        )

    def record(self, group: ProbedGroup) -> None:
        self._passes += 1
        group.show_progress("preparing the profiler")
        group.reload_each(self._start)
        if self._profiling:
            group.show_progress("timing layers")
        for _ in range(LAYER_ROUNDS):
            group.each(
                lambda recorder: self._time(recorder, not group.skips_warm_up), shuffled=True
            )
        group.each(self._collect)

    def record_after_free_run(self, recorder: WorkerRecorder) -> None:
        """Times the layers of one environment alone, in a group that has a program.

        A program is the user's Python application. In a free run, the program is not paused to take
        turns with the other environments.
        """
        self._start(recorder)
        for _ in range(LAYER_ROUNDS):
            self._time(recorder, warm_up=True)
        self._collect(recorder)

    @contextlib.contextmanager
    def _note_on_crash(self, recorder: WorkerRecorder) -> Iterator[None]:
        try:
            yield
        except LayerFailure as failure:
            self._profiling.discard(recorder)
            self._failed.add(recorder)
            recorder.add_notes([f"The layers could not be timed: {str(failure).rstrip('.')}."])

    def _start(self, recorder: WorkerRecorder) -> None:
        self._profiling.discard(recorder)
        with self._note_on_crash(recorder):
            if not (recorder.control or recorder in self._failed) and start_profiling(
                recorder.work
            ):
                self._profiling.add(recorder)

    def _time(self, recorder: WorkerRecorder, warm_up: bool) -> None:
        if recorder in self._profiling:
            with self._note_on_crash(recorder):
                time_layers(recorder.work, warm_up)

    def _collect(self, recorder: WorkerRecorder) -> None:
        if recorder in self._profiling:
            with self._note_on_crash(recorder):
                profile = {**read_layers(recorder.work), "synchronous": recorder.work.on_cuda}
                self.store(recorder, LayerProfile.model_validate(profile))

    def add_to_comparison(self, comparison: Comparison, pair: ComparedPair) -> None:
        judgement, latency = pair.judgement, METRICS["latency"]
        old, new = (
            ProfiledSide(
                series.run.graph(series.fingerprint), launches, latency.mean(launches) or 0
            )
            for series, launches in zip((pair.baseline, pair.candidate), pair.launches, strict=True)
        )
        # Layers are timed in a single stream, so they can explain only a gap of a single stream.
        has_one_stream = all(len(side.launches[0].blocks[0].lanes) == 1 for side in (old, new))
        # `heap_decides` means that the verdict differs with and without heap trimming, which gives
        # free heap pages back to the kernel. Layers are timed without trimming, so they can still
        # explain a gap that appears without trimming.
        is_gap = judgement.verdict in ("slower", "faster") or (
            judgement.heap_decides
            and judgement.interval
            and pair.thresholds.significant_verdict(judgement.interval)
        )
        is_steady = METRICS[comparison.metric].is_warm_time and judgement.phase in (None, "steady")
        ratio = (
            judgement.interval.ratio
            if judgement.interval and is_gap and is_steady and has_one_stream
            else None
        )
        result = compare_layers(old, new, ratio)
        comparison.layers = result.layers
        comparison.unexplained_share = result.unexplained_share
        comparison.lined_up_share = result.lined_up_share
        comparison.layer_notes = result.notes
        comparison.contradicting_layers_ratio = result.contradicting_ratio
