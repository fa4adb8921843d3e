"""Builds the full comparison of two environments on one workload."""

import math
from dataclasses import replace

from matrix.compare import hints
from matrix.compare.differences import comparable_facts, find_differences
from matrix.compare.frame_parts import frame_function, part_gaps
from matrix.compare.graph_rewrites import operator_changes
from matrix.compare.inconclusive_advice import advice_for_inconclusive
from matrix.compare.phases import gap_pattern, phase_gaps
from matrix.compare.run_parts import run_part_gaps
from matrix.compare.scope import describe_scope
from matrix.compare.series import (
    ResultSeries,
    compare_series_outputs,
    judge_series,
    paired_launches,
)
from matrix.compare.summary import Advice, Comparison, LayerGap, SideGap
from matrix.compare.variation import check_variation
from matrix.compare.verdict import INTERIM_ANALYSES, Judgement, Thresholds, pair_launches
from matrix.metrics import METRICS
from matrix.probes import PROBES
from matrix.probes.base import ComparedPair
from matrix.results.run_folder import RunFolder

CLEAR_GAP = 0.10
_SUSTAINED_SCOPE = "under a sustained load, since short blocks gave another ratio, "
# Secondary metrics get a stricter test, because many are tested and the user asked for none.
_SECONDARY_METRIC_STRICTNESS = 2


def _other_gaps(
    baseline: ResultSeries, candidate: ResultSeries, main: str, thresholds: Thresholds
) -> list[SideGap]:
    strict = Thresholds(
        max(CLEAR_GAP, thresholds.tolerance), thresholds.comparisons * _SECONDARY_METRIC_STRICTNESS
    )
    old, new = paired_launches(baseline, candidate)
    concurrent = max(len(side[0].blocks[0].lanes) for side in (old, new)) > 1
    gaps = []
    for name in (name for name, metric in METRICS.items() if metric.is_secondary):
        if name == main or (
            METRICS[name].is_warm_time and METRICS[main].is_warm_time and not concurrent
        ):
            continue
        if name == "throughput" and not concurrent:
            continue
        judgement = judge_series(baseline, candidate, name, strict)
        if judgement.interval and judgement.verdict in ("slower", "faster"):
            gaps.append(
                SideGap(
                    metric=name,
                    verdict=judgement.verdict,
                    ratio=judgement.interval.ratio,
                    low=judgement.interval.low,
                    high=judgement.interval.high,
                    baseline=METRICS[name].typical_value(old),
                    candidate=METRICS[name].typical_value(new),
                )
            )
    return gaps


def _hints(
    baseline: ResultSeries, candidate: ResultSeries, verdict: str, layers: list[LayerGap]
) -> list[str]:
    if verdict not in ("slower", "faster"):
        return []
    slow, fast = (candidate, baseline) if verdict == "slower" else (baseline, candidate)
    on_cpu = hints.fallback_layers(layers, candidate=slow is candidate)
    facts = comparable_facts(slow.fingerprint), comparable_facts(fast.fingerprint)
    return [
        *hints.find_hints(*facts, slow.measurement, on_cpu),
        *hints.gpu_throttling_hints(slow.measurement.gpu, fast.measurement.gpu),
    ]


def _inconclusive_advice(
    judgement: Judgement, metric: str, thresholds: Thresholds, run: RunFolder
) -> tuple[Advice, str]:
    if not run.manifest.not_slower:
        return advice_for_inconclusive(judgement, METRICS[metric], thresholds)
    advice, text = advice_for_inconclusive(
        judgement, METRICS[metric], thresholds, "--not-slower --resume"
    )
    open_question = (
        f"A slowdown past {thresholds.tolerance * 100:g}% is neither shown nor ruled out."
    )
    return advice, f"{open_question} {text}"


def _largest_gap(judgement: Judgement) -> float | None:
    is_bounded = judgement.launches >= INTERIM_ANALYSES[0] and judgement.largest_log_gap < 1
    # The bound does not cover emulation, a second heap state or the drift between separate runs.
    has_other_errors = (
        judgement.emulators or judgement.trimmed_heap_interval or not judgement.paired
    )
    return math.expm1(judgement.largest_log_gap) if is_bounded and not has_other_errors else None


def build_comparison(
    baseline: ResultSeries, candidate: ResultSeries, metric: str, thresholds: Thresholds
) -> Comparison:
    """Returns the verdict on two environments, with layers, outputs and differences."""
    # In a merged run, each shard (one machine's part of the run) measured the baseline itself.
    if shard := candidate.run.environment(candidate.environment).shard:
        baseline = replace(baseline, shard=shard)
    judgement = judge_series(baseline, candidate, metric, thresholds)
    interval, control_interval = judgement.interval, judgement.control_interval
    bounded = interval if interval and math.isfinite(interval.half_width) else None
    agreement = compare_series_outputs(baseline, candidate)
    settings = baseline.settings, candidate.settings
    fingerprints = baseline.fingerprint, candidate.fingerprint
    variation = check_variation(settings, fingerprints)
    has_gap = judgement.verdict in ("slower", "faster") and METRICS[metric].is_warm_time
    has_gap = has_gap and judgement.phase in (None, "steady")
    needs_advice = judgement.verdict == "inconclusive" and not judgement.not_slower
    advice, to_settle = (
        _inconclusive_advice(judgement, metric, thresholds, baseline.run)
        if needs_advice
        else (None, None)
    )
    launches = paired_launches(baseline, candidate)
    # Paused launches of a program take turns every few frames, which narrows the interval.
    timed = (
        (baseline.paused_launches, candidate.paused_launches)
        if judgement.uses_paused_launches
        else launches
    )
    pairs = pair_launches(*timed)
    parts = part_gaps(*timed, has_gap)
    comparison = Comparison(
        workload=candidate.workload,
        baseline=baseline.environment,
        candidate=candidate.environment,
        metric=metric,
        verdict=judgement.verdict,
        ratio=interval.ratio if interval else None,
        low=bounded.low if bounded else None,
        high=bounded.high if bounded else None,
        paired=judgement.paired,
        outputs=agreement.outputs,
        launches=judgement.launches,
        by_totals=judgement.by_totals,
        not_slower=judgement.not_slower,
        noise=max(control_interval.high, 1 / control_interval.low) - 1
        if control_interval
        else None,
        # The control is a second copy of the baseline.
        twins_differ=judgement.control_differs,
        emulated=bool(judgement.emulators),
        to_settle=to_settle,
        advice=advice,
        largest_gap=_largest_gap(judgement),
        phase=judgement.phase if METRICS[metric].is_warm_time else None,
        sharpened=judgement.uses_paused_launches,
        sustained=judgement.sustained,
        phases=phase_gaps(judgement, METRICS[metric], thresholds, pairs),
        pattern=gap_pattern(judgement, pairs) if has_gap else None,
        scope=_SUSTAINED_SCOPE * judgement.sustained
        + describe_scope(
            metric,
            candidate.settings,
            candidate.fingerprint,
            candidate.launches,
            candidate.pilot_launches,
        ),
        agreement=agreement,
        other_gaps=_other_gaps(baseline, candidate, metric, thresholds),
        parts=parts,
        per="request" if candidate.measurement.server else "frame" if parts else "inference",
        run_parts=run_part_gaps(pairs, judgement),
        frame=frame_function(candidate.launches),
        operator_changes=operator_changes(
            baseline.measurement.operators, candidate.measurement.operators
        ),
        differences=find_differences(settings, fingerprints),
        nothing_varied=variation.nothing_varied,
        unwitnessed=variation.not_read_back,
        constant_inputs=baseline.fingerprint.constant_inputs,
    )
    pair = ComparedPair(baseline, candidate, launches, judgement, thresholds)
    for probe in PROBES:
        probe().add_to_comparison(comparison, pair)
    comparison.hints = _hints(baseline, candidate, judgement.verdict, comparison.layers)
    return comparison
