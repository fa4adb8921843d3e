"""How a run saves time on a model that loads slowly. docs/method.md has the reasons."""

import math
import statistics

from matrix.compare.layers import Side, compare_layers
from matrix.compare.verdict import pairs_of, round_ratios
from matrix.measure.member import Member
from matrix.measure.rounds import Need
from matrix.metrics import METRICS, Metric
from matrix.protocol import COPY
from matrix.results.run import Run

_SLOW_LOAD_MS = 250
# Load times that are further apart in the first launch are timed again, to confirm the gap.
_LOAD_GAP = math.log(1.25)
# Loading can take more memory than the loaded model.
_HEADROOM = 2
# In tolerances. Four launches show a gap this large without a control's help.
_LARGE_GAP = 8
_LEAST_LAYER_PASSES = 2


def is_slow(first_load_ms: list[float]) -> bool:
    return statistics.fmean(first_load_ms or [0]) >= _SLOW_LOAD_MS


def can_load_together(members: list[Member]) -> bool:
    """Whether loading side by side can change nothing but the time that it takes."""
    sides = [member.subject.settings for member in members]
    # A compiler may choose its kernels by timing them, and a GPU's memory is told apart by turns.
    if any(own.own_work or own.in_browser or own.uses_gpu for own in sides):
        return False
    if any(own.runtime.compiles_at_load(own) for own in sides):
        return False
    needed = _HEADROOM * sum(member.start.peak or math.inf for member in members)
    return all((member.status["free"] or 0) > needed for member in members)


def needs_load_times(first_load_ms: list[float], metric: Metric) -> bool:
    """Whether every load must be timed, and so must run alone."""
    if metric.is_of_the_start or not all(first_load_ms):
        return True
    return math.log(max(first_load_ms) / min(first_load_ms)) > _LOAD_GAP


def gaps_are_large(needs: list[Need] | None) -> bool:
    return bool(needs) and all(n.has_gap and abs(n.lean) >= _LARGE_GAP for n in needs or ())


def _names_a_layer(run: Run, workload: str, baseline: str, candidate: str) -> bool:
    pairs = pairs_of(*(run.launches.of(workload, name) for name in (baseline, candidate)))
    profiles = [launch.profile for pair in pairs for launch in pair if launch.profile]
    logs = [log for pair in pairs for log in round_ratios(METRICS["latency"], *pair)]
    # The mechanisms that come from kernels' names and from copies need more passes.
    has_more = any(i.kernel or i.provider == COPY for own in profiles for i in own.layers)
    if len(profiles) < 2 * _LEAST_LAYER_PASSES or has_more or not logs:
        return False
    old, new = (
        Side(run.graph(run.description(workload, name)), list(own), own[0].start.cycle_ms)
        for name, own in zip((baseline, candidate), zip(*pairs, strict=True), strict=True)
    )
    layers = compare_layers(old, new, math.exp(statistics.median(logs))).layers
    clear = [i.share or 0 for i in layers if (i.low_ms or 0) * (i.high_ms or 0) > 0]
    return sum(clear) > 1 / 2


def layers_are_clear(run: Run, workload: str, names: list[str]) -> bool:
    """Whether layers that stand out of their noise hold most of each candidate's gap."""
    baseline, *candidates = names
    return all(_names_a_layer(run, workload, baseline, name) for name in candidates)
