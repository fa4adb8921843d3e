"""Computes the descriptive statistics of one environment. Verdicts do not use these figures."""

import statistics
from collections import Counter

import numpy as np

from matrix import metrics
from matrix.compare.frame_parts import model_figures
from matrix.compare.server_figures import server_figures
from matrix.compare.summary import EnergyFigures, FirstPass, GpuFigures, LaneFigures, Measurement
from matrix.metrics import METRICS
from matrix.results.manifest import EnvironmentFingerprint
from matrix.results.samples import RecordedLaunch, TimedBlock

SPIKE_FACTOR = 2


def _stream_figures(
    launches: list[RecordedLaunch], blocks: list[TimedBlock], models: list[str]
) -> list[LaneFigures]:
    """Returns the figures of each stream, which stored data calls a lane.

    A stream is one loop of inferences among several that run at once. `launch.alone` holds the
    blocks in which only one stream ran, and `block.alone` is the index of that stream.
    """
    alone: dict[str, list[TimedBlock]] = {}
    for block in (block for launch in launches for block in launch.alone):
        alone.setdefault(models[block.alone or 0], []).append(block)
    return [
        LaneFigures(
            model=model,
            mean_ms=metrics.times_ms(blocks, stream).mean(),
            alone_ms=metrics.times_ms(alone[model]).mean() if model in alone else None,
            fps=statistics.fmean(
                1e9 * len(b.lanes[stream].times_ns) / b.lanes[stream].wall_ns for b in blocks
            ),
        )
        for stream, model in enumerate(models)
    ]


def _count_spikes(blocks: list[TimedBlock], cycle: int) -> int:
    """Counts outliers against the median of the same stream and input, as input costs differ."""
    count = 0
    for stream in range(len(blocks[0].lanes)):
        times = metrics.times_ms(blocks, stream)
        by_input = times.reshape(-1, cycle if len(times) % cycle == 0 else 1)
        count += int((by_input > SPIKE_FACTOR * np.median(by_input, axis=0)).sum())
    return count


def _first_passes(launches: list[RecordedLaunch], inputs: list[str]) -> list[FirstPass]:
    means = np.mean([launch.start.first_pass_ms for launch in launches], axis=0)
    firsts: dict[str, float] = {}
    for shapes, ms in zip(inputs, means, strict=False):
        firsts.setdefault(shapes, ms)
    return [FirstPass(inputs=shapes, ms=ms) for shapes, ms in firsts.items()]


def _stages(blocks: list[TimedBlock], count: int) -> dict[str, float] | None:
    names = blocks[0].stages_ns or {}
    totals = {name: sum((block.stages_ns or {}).get(name, 0) for block in blocks) for name in names}
    return {name: total / count / 1e6 for name, total in totals.items()} or None


def _energy(launches: list[RecordedLaunch]) -> EnergyFigures | None:
    readings = [launch.energy for launch in launches if launch.energy]
    blocks = [block for block in readings if block.inferences and block.seconds]
    joules = sum(sum(block.joules.values()) for block in blocks)
    if not joules:
        return EnergyFigures(not_measured=readings[0].not_measured) if readings else None
    inferences = sum(block.inferences for block in blocks)
    return EnergyFigures(
        joules=joules / inferences,
        fps_per_watt=inferences / joules,
        watts=joules / sum(block.seconds for block in blocks),
        idle_watts=statistics.fmean(block.idle_watts or 0 for block in blocks),
        counters=list(blocks[0].joules),
    )


def _gpu(launches: list[RecordedLaunch], blocks: list[TimedBlock]) -> GpuFigures | None:
    readings = [block.gpu for block in blocks if block.gpu]
    if not readings:
        return None
    clocks = [reading.clock_mhz for reading in readings if reading.clock_mhz]
    memory_clocks = [reading.memory_clock_mhz for reading in readings if reading.memory_clock_mhz]
    throttle_reasons = [reading.throttled for reading in readings if reading.throttled is not None]
    reasons = Counter(reason for throttled in throttle_reasons for reason in throttled)
    return GpuFigures(
        peak_memory_mb=METRICS["gpu_memory"].mean(launches),
        clock_mhz=statistics.median(clocks) if clocks else None,
        memory_clock_mhz=statistics.median(memory_clocks) if memory_clocks else None,
        throttled={reason: n / len(throttle_reasons) for reason, n in reasons.most_common()}
        if throttle_reasons
        else None,
    )


def build_measurement(
    launches: list[RecordedLaunch], fingerprint: EnvironmentFingerprint, metric: str
) -> Measurement:
    blocks = [block for launch in launches for block in launch.blocks]
    streams = [stream for block in blocks for stream in block.lanes]
    times = metrics.times_ms(blocks)
    paced = [stream for stream in streams if stream.missed is not None]
    idle_ns = sum(stream.idle_ns or 0 for stream in paced)
    throttled = [block.throttled_ns for block in blocks if block.throttled_ns is not None]
    # The kernel also counts throttling during a block's `settled` warm-up inferences.
    busy_ns = sum(
        block.lanes[0].wall_ns * (1 + block.lanes[0].settled / len(block.lanes[0].times_ns))
        for block in blocks
    )
    growths = [grown for grown in map(metrics.growth_bytes, launches) if grown is not None]
    concurrent = len(blocks[0].lanes) == len(fingerprint.models) > 1
    models, between_models_ms = model_figures(blocks)
    return Measurement(
        server=server_figures(launches, fingerprint.inputs),
        models=models,
        between_models_ms=between_models_ms,
        workload=fingerprint.workload,
        environment=fingerprint.environment,
        launches=len(launches),
        samples=len(times),
        mean_ms=times.mean(),
        median_ms=np.median(times),
        stdev_ms=times.std(ddof=1) if len(times) > 1 else None,
        p95_ms=np.percentile(times, 95) if len(times) >= metrics.MIN_SAMPLES_FOR_P95 else None,
        p99_ms=np.percentile(times, 99) if len(times) >= metrics.MIN_SAMPLES_FOR_P99 else None,
        max_ms=times.max(),
        spikes=_count_spikes(blocks, len(launches[0].start.first_pass_ms)),
        # The throughput metric is in milliseconds per result.
        fps=1e3 / (METRICS["throughput"].mean(launches) or 1),
        cpu_ms=METRICS["cpu"].mean(launches),
        import_ms=METRICS["import"].mean(launches),
        load_ms=METRICS["load"].mean(launches),
        first_ms=statistics.fmean(launch.start.first_pass_ms[0] for launch in launches),
        peak_memory_mb=METRICS["memory"].mean(launches),
        growth_bytes=statistics.median(growths) if growths else None,
        value=METRICS[metric].typical_value(launches),
        throttled_share=min(1, sum(throttled) / busy_ns) if throttled else None,
        missed_frames=sum(stream.missed or 0 for stream in paced) if paced else None,
        idle_cpu_cores=sum(stream.idle_cpu_ns or 0 for stream in paced) / idle_ns
        if idle_ns
        else None,
        stages_ms=_stages(blocks, len(times)),
        lanes=_stream_figures(launches, blocks, fingerprint.models) if concurrent else None,
        first_pass=_first_passes(launches, fingerprint.inputs),
        runtime=fingerprint.facts.get("runtime"),
        provider=fingerprint.facts.get("provider"),
        precision=fingerprint.precision,
        model_bytes=fingerprint.model_bytes,
        energy=_energy(launches),
        gpu=_gpu(launches, blocks),
        tensorrt_build_ms=fingerprint.tensorrt_build_ms,
    )
