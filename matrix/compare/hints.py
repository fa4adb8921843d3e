"""Suspicions that the fingerprints raise. Only `matrix explain` turns one into a cause."""

import re
from collections.abc import Iterator

from matrix.catalogue import version
from matrix.compare.summary import GpuFigures, LayerGap, Measurement
from matrix.engines import engine_of_fingerprint

Facts = dict[str, str]
_NOTABLE_THROTTLING = 0.02
_NOTABLE_GPU_THROTTLING = 0.2
_POOL = re.compile(r"threads\.runtime|program\..*\.intra_op_num_threads")
_DEFAULT_POOL = {"default", "0"}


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
    variable, first = engine.thread_variable
    is_read = version(release[1]) >= version(first)
    return f"; {variable}={max(1, int(cores))} limits them" if is_read else ""


def _too_many_threads(facts: Facts) -> tuple[str, str] | None:
    """The suspicion, and any fix that needs no change of code."""
    pools = [value for key, value in facts.items() if _POOL.fullmatch(key)]
    # By default onnxruntime counts the machine's cores, whatever the container may use.
    sizes = [facts.get("cpu.count", "") if own in _DEFAULT_POOL else own for own in pools]
    threads = max((int(size) for size in sizes if size.isdecimal()), default=0)
    if threads <= max(1, cores := _usable_cores(facts)):
        return None
    fix = _default_pool_fix(facts, cores) if _DEFAULT_POOL & {*pools} else ""
    return f"it runs up to {threads} threads on {cores:g} usable cores", fix


def _is_debug(facts: Facts) -> bool:
    keys = ("build.Platform.Configuration", "build.build type")
    return any(facts.get(key, "").lower() == "debug" for key in keys)


def find_hints(slow: Facts, fast: Facts, measured: Measurement, layers: list[str]) -> Iterator[str]:
    """About the slower side. `layers` are those of it that left the accelerator."""
    if (measured.throttled_share or 0) > _NOTABLE_THROTTLING:
        yield f"a CPU quota held it back for {measured.throttled_share:.0%} of the time"
    threads, in_other = _too_many_threads(slow), _too_many_threads(fast)
    if threads and not (in_other and in_other[0] == threads[0]):
        yield "".join(threads)
    if (slow.get("ssbd"), fast.get("ssbd")) == ("on", "off"):
        yield "Speculative Store Bypass Disable (SSBD) is on there and off in the other"
    if "opencv.simd" in slow and "opencv.simd" in fast:
        lost = [
            level
            for level in fast["opencv.simd"].split()
            if level not in slow["opencv.simd"].split()
        ]
        if lost:
            yield f"its OpenCV does not use {', '.join(lost)}"
    if _is_debug(slow) and not _is_debug(fast):
        yield "its runtime is a debug build"
    if layers:
        yield f"{len(layers)} of its layers ran on the CPU, such as {layers[0]}"


def gpu_throttling_hints(slow: GpuFigures | None, fast: GpuFigures | None) -> Iterator[str]:
    """Two sides that take turns on one GPU are mostly throttled alike, which explains nothing."""
    usual = (fast and fast.throttled) or {}
    for reason, share in ((slow and slow.throttled) or {}).items():
        if share - usual.get(reason, 0) > _NOTABLE_GPU_THROTTLING:
            yield f"its GPU was throttled ({reason}) in {share:.0%} of its blocks"


def fallback_layers(layers: list[LayerGap], candidate: bool) -> list[str]:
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
