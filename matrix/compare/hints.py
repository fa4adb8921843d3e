"""Suggests possible causes of a gap from the fingerprints.

Only `matrix explain` confirms a cause.
"""

import re
from collections.abc import Iterator

from matrix.catalogue import version
from matrix.compare.summary import GpuFigures, LayerGap, Measurement
from matrix.engines import engine_of_fingerprint

Facts = dict[str, str]
_NOTABLE_THROTTLING = 0.02
_NOTABLE_GPU_THROTTLING = 0.2
_POOL_SIZE_KEY = re.compile(r"threads\.runtime|program\..*\.intra_op_num_threads")
_DEFAULT_POOL_SIZES = {"default", "0"}


def _usable_cores(facts: Facts) -> float:
    cores = len(facts["affinity"].split(",")) if "affinity" in facts else float("inf")
    quota = facts.get("cgroup.cpus", "unlimited")
    return cores if quota == "unlimited" else min(cores, float(quota))


def _default_pool_fix(facts: Facts, cores: float) -> str:
    engine, release = (
        engine_of_fingerprint(facts),
        re.search(r" (\d+\.\d+)", facts.get("runtime", "")),
    )
    if not (engine and engine.thread_variable and release):
        return ""
    variable, first_release = engine.thread_variable
    reads_variable = version(release[1]) >= version(first_release)
    return f"; {variable}={max(1, int(cores))} limits the threads" if reads_variable else ""


def _too_many_threads(facts: Facts) -> tuple[str, str] | None:
    """Returns a hint if there are more threads than cores, and a fix that needs no code change."""
    pools = [value for key, value in facts.items() if _POOL_SIZE_KEY.fullmatch(key)]
    # By default onnxruntime counts the machine's cores and ignores the container's limits.
    sizes = [facts.get("cpu.count", "") if pool in _DEFAULT_POOL_SIZES else pool for pool in pools]
    threads = max((int(size) for size in sizes if size.isdecimal()), default=0)
    if threads <= max(1, cores := _usable_cores(facts)):
        return None
    fix = _default_pool_fix(facts, cores) if _DEFAULT_POOL_SIZES & {*pools} else ""
    return f"the runtime runs up to {threads} threads on {cores:g} usable cores", fix


def _is_debug(facts: Facts) -> bool:
    keys = ("build.Platform.Configuration", "build.build type")
    return any(facts.get(key, "").lower() == "debug" for key in keys)


def find_hints(
    slow: Facts, fast: Facts, measurement: Measurement, layers: list[str]
) -> Iterator[str]:
    """Yields hints about the slower side. `layers` are the slower side's CPU fallback layers."""
    if (measurement.throttled_share or 0) > _NOTABLE_THROTTLING:
        yield f"a CPU quota paused the process for {measurement.throttled_share:.0%} of the time"
    slow_threads, fast_threads = _too_many_threads(slow), _too_many_threads(fast)
    if slow_threads and not (fast_threads and fast_threads[0] == slow_threads[0]):
        yield "".join(slow_threads)
    if (slow.get("ssbd"), fast.get("ssbd")) == ("on", "off"):
        yield "Speculative Store Bypass Disable (SSBD) is on, but off on the faster side"
    if "opencv.simd" in slow and "opencv.simd" in fast:
        missing_levels = [
            level
            for level in fast["opencv.simd"].split()
            if level not in slow["opencv.simd"].split()
        ]
        if missing_levels:
            yield f"OpenCV does not use {', '.join(missing_levels)}"
    if _is_debug(slow) and not _is_debug(fast):
        yield "the runtime is a debug build"
    if layers:
        yield f"{len(layers)} of the layers ran on the CPU, such as {layers[0]}"


def gpu_throttling_hints(slow: GpuFigures | None, fast: GpuFigures | None) -> Iterator[str]:
    """Yields a hint if the slower side was throttled more than the faster side.

    Two sides that take turns on one GPU are usually throttled equally, which explains no gap.
    """
    fast_shares = (fast and fast.throttled) or {}
    for reason, share in ((slow and slow.throttled) or {}).items():
        if share - fast_shares.get(reason, 0) > _NOTABLE_GPU_THROTTLING:
            yield f"the GPU was throttled ({reason}) in {share:.0%} of the timed blocks"


def fallback_layers(layers: list[LayerGap], candidate: bool) -> list[str]:
    """Returns the layers that ran on the CPU on a side that also uses an accelerator."""
    providers = [
        layer.candidate_provider if candidate else layer.baseline_provider for layer in layers
    ]
    if set(providers) <= {None, "CPU"}:
        return []
    return [
        layer.name
        for layer, provider in zip(layers, providers, strict=True)
        if "CPU" in (provider or "").split("+")
    ]
