"""Compares the layer times of two environments and ranks the layers by their share of the gap."""

import functools
import math
import statistics
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from matrix.compare import intervals
from matrix.compare.layer_alignment import LastResultCache, align_layers
from matrix.compare.summary import LayerGap, OperatorGap
from matrix.compare.verdict import ALPHA
from matrix.engines.formats import GraphNode
from matrix.metrics import latency
from matrix.protocol import COPY_PROVIDER
from matrix.results.samples import LayerProfile, LayerTiming, RecordedLaunch

# A share of the timed gap. Smaller contradictions can come from the profiler's overhead.
_MIN_CONTRADICTION_SHARE = 0.25


def _wait_per_layer(times: list[float], added_ms: float) -> float:
    """Returns the wait per layer that sums to `added_ms`.

    No layer waits longer than its own time.
    """
    for shorter_count, ms in enumerate(sorted(times)):
        if ms * (len(times) - shorter_count) >= added_ms:
            return added_ms / (len(times) - shorter_count)
        added_ms -= ms
    return max(times, default=0)


def _without_waiting(profile: LayerProfile, launch: RecordedLaunch) -> LayerProfile:
    """Subtracts the time that synchronous GPU profiling adds to each layer.

    The added wait differs between systems, so the layers could otherwise appear to explain a gap
    that they do not cause.
    """
    if not (profile.synchronous and launch.blocks):
        return profile
    added_ms = max(0, min(profile.wall_ms) - min(map(latency, launch.blocks)))

    def waits(layer: LayerTiming) -> bool:
        return layer.provider not in ("", "CPU", COPY_PROVIDER)

    wait_ms = _wait_per_layer(
        [min(layer.ms or [0]) for layer in profile.layers if waits(layer)], added_ms
    )
    layers = [
        replace(layer, ms=[max(0, ms - wait_ms) for ms in layer.ms]) if waits(layer) else layer
        for layer in profile.layers
    ]
    return profile.model_copy(update={"layers": layers})


@dataclass(frozen=True)
class ProfiledSide:
    """One environment's graph, profiled launches and latency."""

    graph: list[GraphNode]
    launches: list[RecordedLaunch]
    latency_ms: float

    @functools.cached_property
    def profiles(self) -> dict[str, LayerProfile]:
        """The profile of each launch, by the id of the launch round (`turn`)."""
        return {
            launch.turn: _without_waiting(launch.profile, launch)
            for launch in self.launches
            if launch.profile and launch.profile.layers and launch.profile.wall_ms
        }


@dataclass(frozen=True)
class LayerFindings:
    """The result of comparing layers. `Comparison` describes the fields."""

    layers: list[LayerGap] = field(default_factory=list)
    unexplained_share: float | None = None
    lined_up_share: float | None = None
    notes: list[str] = field(default_factory=list)
    contradicting_ratio: float | None = None


class _LayerTimes:
    """Holds each layer's time in the fastest block of each launch.

    The fastest block is used because a preemption or a CPU quota delays whichever layer happens to
    be running.
    """

    def __init__(self, profiles: list[LayerProfile]) -> None:
        self.layers = {layer.name: layer for profile in profiles for layer in profile.layers}
        self._rows = {name: row for row, name in enumerate(self.layers)}
        self._ms = np.zeros((len(self._rows), len(profiles)))
        for column, profile in enumerate(profiles):
            rows = [self._rows[layer.name] for layer in profile.layers]
            np.add.at(self._ms[:, column], rows, [min(layer.ms or [0]) for layer in profile.layers])

    def of(self, groups: list[list[str]]) -> Any:
        """Returns summed times, with a row per group of layers and a column per launch."""
        sums = np.zeros((len(groups), self._ms.shape[1]))
        owners = [position for position, names in enumerate(groups) for _ in names]
        np.add.at(sums, owners, self._ms[[self._rows[name] for names in groups for name in names]])
        return sums

    def providers(self, names: list[str]) -> str | None:
        if len(names) == 1:
            return self.layers[names[0]].provider or None
        return "+".join(sorted({self.layers[name].provider for name in names})) or None


_cached_alignment = LastResultCache(align_layers)


def _difference_bounds(
    first: Any, second: Any, paired: bool
) -> list[tuple[float | None, float | None]]:
    """Returns, for each row, the confidence interval of the mean of `second` minus `first`."""
    count = min(first.shape[1], second.shape[1])
    if count < 2:
        return [(None, None)] * len(first)
    centres = second.mean(axis=1) - first.mean(axis=1)
    if paired:
        errors = (second - first).std(axis=1, ddof=1) / math.sqrt(count)
        half_widths = intervals.t_quantile(count - 1, ALPHA) * errors
    else:
        rows = zip(first.tolist(), second.tolist(), strict=True)
        half_widths = np.array([intervals.welch_interval(*row, ALPHA).half_width for row in rows])
    return list(
        zip((centres - half_widths).tolist(), (centres + half_widths).tolist(), strict=True)
    )


def _contradicting_ratio(first: Any, second: Any, paired: bool, gap_ms: float) -> float | None:
    """Returns the ratio of the summed layer times if it clearly contradicts the timed gap."""
    before, after = (side.sum(axis=0, keepdims=True) for side in (first, second))
    [(low, high)] = _difference_bounds(before, after, paired)
    if low is None or high is None or max(low * gap_ms, high * gap_ms) >= 0:
        return None
    is_large = abs(low + high) / 2 > _MIN_CONTRADICTION_SHARE * abs(gap_ms)
    return float(after.mean() / before.mean()) if is_large and before.mean() else None


def rank_layer_gaps(layers: list[LayerGap], gap_ms: float | None) -> float | None:
    """Sorts `layers` in place by share of the gap, and returns the share left unexplained."""
    timed_layers = [
        layer for layer in layers if None not in (layer.baseline_ms, layer.candidate_ms)
    ]
    if not gap_ms:
        layers.sort(key=lambda layer: -abs(layer.gap_ms))
        return None
    direction, in_layers = math.copysign(1, gap_ms), sum(layer.gap_ms for layer in timed_layers)
    # Layers are timed in a separate pass, which may find a slightly larger gap.
    total_gap_ms = direction * max(abs(gap_ms), direction * in_layers)
    for layer in timed_layers:
        layer.share = layer.gap_ms / total_gap_ms
    layers.sort(key=lambda layer: math.inf if layer.share is None else -layer.share)
    return 1 - in_layers / total_gap_ms


def _notes(sides: tuple[ProfiledSide, ProfiledSide]) -> list[str]:
    notes = []
    for role, side in zip(("baseline", "candidate"), sides, strict=True):
        profiles = list(side.profiles.values())
        providers = {layer.provider for layer in profiles[0].layers} - {
            "",
            "CPU",
            "OpenVINO",
            COPY_PROVIDER,
        }
        wall = statistics.fmean(min(profile.wall_ms) for profile in profiles)
        if profiles[0].synchronous:
            notes.append(
                f"The {role}'s layers were timed on the host, waiting for each GPU kernel: an "
                f"inference then takes {wall:.3g} ms instead of {side.latency_ms:.3g} ms. The "
                "extra time is subtracted evenly from the GPU layers."
            )
        elif providers:
            notes.append(
                f"The {role}'s layers on {', '.join(sorted(providers))} are host times, "
                "not device times."
            )
    return notes


def compare_layers(
    baseline: ProfiledSide, candidate: ProfiledSide, ratio: float | None
) -> LayerFindings:
    """Returns the gap in each layer.

    `ratio` is None if there is no timed gap to divide into shares.
    """
    old, new = baseline.profiles, candidate.profiles
    if not old or not new:
        return LayerFindings()
    shared_rounds = [launch_round for launch_round in new if launch_round in old]
    before, after = (
        _LayerTimes([side[launch_round] for launch_round in shared_rounds or side])
        for side in (old, new)
    )
    groups = _cached_alignment(
        [
            (baseline.graph, list(before.layers.values())),
            (candidate.graph, list(after.layers.values())),
        ]
    )
    first, second = (
        times.of([group.layers[index] for group in groups])
        for index, times in enumerate((before, after))
    )
    means = first.mean(axis=1).tolist(), second.mean(axis=1).tolist()
    layers, matched_ms = [], 0.0
    for group, old_ms, new_ms, (low, high) in zip(
        groups, *means, _difference_bounds(first, second, bool(shared_rounds)), strict=True
    ):
        layers.append(
            LayerGap(
                name=group.name,
                op=group.op,
                baseline_ms=old_ms,
                candidate_ms=new_ms,
                low_ms=low,
                high_ms=high,
                nodes=list(group.nodes),
                baseline_provider=before.providers(group.layers[0]),
                candidate_provider=after.providers(group.layers[1]),
            )
        )
        matched_ms += (old_ms + new_ms) * all(group.layers)
    total = sum((layer.baseline_ms or 0) + (layer.candidate_ms or 0) for layer in layers)
    # The layer times are best times, so the gap is also scaled to the best time of an inference.
    # The faster side gives that time, because the slower side may lose time outside the layers.
    faster = candidate if ratio and ratio < 1 else baseline
    undisturbed = statistics.fmean(min(profile.wall_ms) for profile in faster.profiles.values())
    gap_ms = ratio and min(faster.latency_ms, undisturbed) * (ratio - 1) / min(ratio, 1)
    contradicting = (
        _contradicting_ratio(first, second, bool(shared_rounds), gap_ms) if gap_ms else None
    )
    unexplained = rank_layer_gaps(layers, None if contradicting else gap_ms)
    return LayerFindings(
        layers,
        # Layers that go against the gap within their noise explain 0% of it, never a negative
        # share.
        unexplained and min(unexplained, 1),
        matched_ms / total if total else None,
        _notes((baseline, candidate)),
        contradicting,
    )


def gaps_by_operator(layers: list[LayerGap]) -> list[OperatorGap]:
    """Sums the layer gaps by operator. A layer without a time on both sides is left out."""
    groups: dict[str, list[LayerGap]] = {}
    for layer in layers:
        if layer.baseline_ms is not None and layer.candidate_ms is not None:
            groups.setdefault(layer.op, []).append(layer)
    operators = [
        OperatorGap(
            op=op,
            layers=len(group),
            baseline_ms=sum(layer.baseline_ms or 0 for layer in group),
            candidate_ms=sum(layer.candidate_ms or 0 for layer in group),
            share=None if group[0].share is None else sum(layer.share or 0 for layer in group),
        )
        for op, group in groups.items()
    ]
    return sorted(operators, key=lambda o: (-(o.share or 0), -abs(o.candidate_ms - o.baseline_ms)))
