"""Suspicions that the fingerprints raise. Only `matrix explain` turns one into a cause."""

from collections.abc import Iterator

from matrix.compare.summary import GpuFigures, LayerGap, Measurement

Facts = dict[str, str]
_NOTABLE_THROTTLING = 0.02
_NOTABLE_GPU_THROTTLING = 0.2


def _usable_cores(facts: Facts) -> float:
    cores = len(facts["affinity"].split(",")) if "affinity" in facts else float("inf")
    quota = facts.get("cgroup.cpus", "unlimited")
    return cores if quota == "unlimited" else min(cores, float(quota))


def _too_many_threads(facts: Facts) -> str | None:
    threads = facts.get("threads.runtime", "")
    # By default onnxruntime counts the machine's cores, whatever the container may use.
    threads = facts.get("cpu.count", "") if threads == "default" else threads
    if threads.isdecimal() and int(threads) > max(1, _usable_cores(facts)):
        return f"it runs up to {threads} threads on {_usable_cores(facts):g} usable cores"
    return None


def _is_debug(facts: Facts) -> bool:
    keys = ("build.Platform.Configuration", "build.build type")
    return any(facts.get(key, "").lower() == "debug" for key in keys)


def suspicions(slow: Facts, fast: Facts, measured: Measurement, layers: list[str]) -> Iterator[str]:
    """About the slower side. `layers` are those of it that left the accelerator."""
    if (measured.throttled_share or 0) > _NOTABLE_THROTTLING:
        yield f"a CPU quota held it back for {measured.throttled_share:.0%} of the time"
    if (threads := _too_many_threads(slow)) and threads != _too_many_threads(fast):
        yield threads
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


def gpu_throttling(slow: GpuFigures | None, fast: GpuFigures | None) -> Iterator[str]:
    """Two sides that take turns on one GPU are mostly throttled alike, which explains nothing."""
    usual = (fast and fast.throttled) or {}
    for reason, share in ((slow and slow.throttled) or {}).items():
        if share - usual.get(reason, 0) > _NOTABLE_GPU_THROTTLING:
            yield f"its GPU was throttled ({reason}) in {share:.0%} of its blocks"


def fallen_back(layers: list[LayerGap], candidate: bool) -> list[str]:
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
