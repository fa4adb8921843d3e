"""Builds the full comparison of two environments on one workload."""

import math
from dataclasses import replace

from matrix.compare import hints
from matrix.compare.advice import what_would_settle
from matrix.compare.comparison import Series, agreement, judge_series, launches_together
from matrix.compare.differences import differences, facts_of
from matrix.compare.frames import part_gaps
from matrix.compare.phases import gap_pattern, phase_gaps
from matrix.compare.rewrites import operator_changes
from matrix.compare.scope import scope
from matrix.compare.summary import Advice, Comparison, LayerGap, SideGap
from matrix.compare.variation import variation
from matrix.compare.verdict import LOOKS, Judgement, Standard, pairs_of
from matrix.metrics import METRICS
from matrix.probes import PROBES
from matrix.probes.base import ComparedPair
from matrix.results.run import Run

CLEAR_GAP = 0.10
# Many metrics are tested, and nobody asked about any of them.
_STRICTER = 2


def _other_gaps(
    baseline: Series, candidate: Series, main: str, standard: Standard
) -> list[SideGap]:
    strict = Standard(max(CLEAR_GAP, standard.tolerance), standard.comparisons * _STRICTER)
    old, new = launches_together(baseline, candidate)
    concurrent = max(len(side[0].blocks[0].lanes) for side in (old, new)) > 1
    gaps = []
    for name in (name for name, metric in METRICS.items() if metric.is_side_metric):
        if name == main or (
            METRICS[name].is_warm_time and METRICS[main].is_warm_time and not concurrent
        ):
            continue
        if name == "throughput" and not concurrent:
            continue
        judged = judge_series(baseline, candidate, name, strict)
        if judged.interval and judged.verdict in ("slower", "faster"):
            gaps.append(
                SideGap(
                    metric=name,
                    verdict=judged.verdict,
                    ratio=judged.interval.ratio,
                    low=judged.interval.low,
                    high=judged.interval.high,
                    baseline=METRICS[name].typical(old),
                    candidate=METRICS[name].typical(new),
                )
            )
    return gaps


def _hints(baseline: Series, candidate: Series, verdict: str, layers: list[LayerGap]) -> list[str]:
    if verdict not in ("slower", "faster"):
        return []
    slow, fast = (candidate, baseline) if verdict == "slower" else (baseline, candidate)
    on_cpu = hints.fallen_back(layers, candidate=slow is candidate)
    facts = facts_of(slow.description), facts_of(fast.description)
    return [
        *hints.suspicions(*facts, slow.measurement, on_cpu),
        *hints.gpu_throttling(slow.measurement.gpu, fast.measurement.gpu),
    ]


def _to_settle(judged: Judgement, metric: str, standard: Standard, run: Run) -> tuple[Advice, str]:
    if not run.manifest.not_slower:
        return what_would_settle(judged, METRICS[metric], standard)
    advice, text = what_would_settle(judged, METRICS[metric], standard, "--not-slower --resume")
    open_question = f"A slowdown past {standard.tolerance * 100:g}% is neither shown nor ruled out."
    return advice, f"{open_question} {text}"


def _largest_gap(judged: Judgement) -> float | None:
    is_bounded = judged.launches >= LOOKS[0] and judged.farthest < 1
    is_open = judged.emulators or judged.returning or not judged.paired
    return math.expm1(judged.farthest) if is_bounded and not is_open else None


def compare(baseline: Series, candidate: Series, metric: str, standard: Standard) -> Comparison:
    """The verdict on two environments, with its layers, outputs and differences."""
    if shard := candidate.run.environment(candidate.environment).shard:
        baseline = replace(baseline, shard=shard)
    judged = judge_series(baseline, candidate, metric, standard)
    interval, twins = judged.interval, judged.twins
    bounded = interval if interval and math.isfinite(interval.reach) else None
    agreed = agreement(baseline, candidate)
    settings = baseline.settings, candidate.settings
    described = baseline.description, candidate.description
    varied = variation(settings, described)
    has_gap = judged.verdict in ("slower", "faster") and METRICS[metric].is_warm_time
    has_gap = has_gap and judged.phase in (None, "steady")
    is_open = judged.verdict == "inconclusive" and not judged.not_slower
    advice, to_settle = (
        _to_settle(judged, metric, standard, baseline.run) if is_open else (None, None)
    )
    timed = (
        (baseline.paused, candidate.paused)
        if judged.is_sharpened
        else launches_together(baseline, candidate)
    )
    pairs = pairs_of(*timed)
    found = Comparison(
        workload=candidate.workload,
        baseline=baseline.environment,
        candidate=candidate.environment,
        metric=metric,
        verdict=judged.verdict,
        ratio=interval.ratio if interval else None,
        low=bounded.low if bounded else None,
        high=bounded.high if bounded else None,
        paired=judged.paired,
        outputs=agreed.outputs,
        launches=judged.launches,
        by_totals=judged.by_totals,
        not_slower=judged.not_slower,
        noise=max(twins.high, 1 / twins.low) - 1 if twins else None,
        twins_differ=judged.twins_differ,
        emulated=bool(judged.emulators),
        to_settle=to_settle,
        advice=advice,
        largest_gap=_largest_gap(judged),
        phase=judged.phase if METRICS[metric].is_warm_time else None,
        sharpened=judged.is_sharpened,
        phases=phase_gaps(judged, METRICS[metric], standard, pairs),
        pattern=gap_pattern(judged, pairs) if has_gap else None,
        scope=scope(
            metric, candidate.settings, candidate.description, candidate.launches, candidate.pilots
        ),
        agreement=agreed,
        other_gaps=_other_gaps(baseline, candidate, metric, standard),
        parts=part_gaps(*timed, has_gap),
        operator_changes=operator_changes(
            baseline.measurement.operators, candidate.measurement.operators
        ),
        differences=differences(settings, described),
        nothing_varied=varied.nothing_varied,
        unwitnessed=varied.unwitnessed,
        constant_inputs=baseline.description.constant_inputs,
    )
    pair = ComparedPair(
        baseline, candidate, launches_together(baseline, candidate), judged, standard
    )
    for probe in PROBES:
        probe().add_to_comparison(found, pair)
    found.hints = _hints(baseline, candidate, judged.verdict, found.layers)
    return found
