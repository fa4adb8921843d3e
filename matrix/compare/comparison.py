"""Everything that can be said about one environment against another on one workload."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from matrix.compare import free_runs, gate, hints, outputs
from matrix.compare.advice import what_would_settle
from matrix.compare.differences import differences, facts_of
from matrix.compare.emulation import unless_emulated
from matrix.compare.frames import model_figures, part_gaps
from matrix.compare.heap import heap_states, in_both_states
from matrix.compare.layers import LayerFindings, Side, compare_layers
from matrix.compare.measurements import measurement
from matrix.compare.mechanisms.find import add_mechanisms
from matrix.compare.mechanisms.usage import counter_figures
from matrix.compare.phases import gap_pattern, phase_gaps
from matrix.compare.rewrites import operator_changes, operators
from matrix.compare.scope import scope
from matrix.compare.sharpening import sharpened
from matrix.compare.summary import Advice, Agreement, Comparison, Measurement, SideGap
from matrix.compare.tf32 import with_tf32_named
from matrix.compare.variation import variation
from matrix.compare.verdict import LOOKS, Judgement, Standard, judge, pairs_of
from matrix.metrics import METRICS
from matrix.results.manifest import Description
from matrix.results.run import Run
from matrix.results.samples import Launch

CLEAR_GAP = 0.10
# Many metrics are tested, and nobody asked about any of them.
_STRICTER = 2


@dataclass(frozen=True)
class Series:
    """One environment's results on one workload."""

    run: Run
    workload: str
    environment: str
    shard: int | None = None

    @property
    def launches(self) -> list[Launch]:
        return self.run.launches.of(self.workload, self.environment)

    @property
    def twin(self) -> list[Launch]:
        return self.run.launches.of(self.workload, self.environment, control=True)

    @property
    def paused(self) -> list[Launch]:
        return self.run.launches.paused(self.workload, self.environment)

    @property
    def pilots(self) -> list[Launch]:
        return self.run.launches.pilots(self.workload, self.environment)

    @property
    def description(self) -> Description:
        return self.run.description(self.workload, self.environment, self.shard)

    @property
    def settings(self) -> dict[str, str]:
        return self.run.environment(self.environment).settings

    @cached_property
    def measurement(self) -> Measurement:
        figures = measurement(self.launches, self.description, self.run.manifest.metric)
        figures.operators = operators(self.run.graph(self.description), self.launches)
        figures.counters = counter_figures(self.launches)
        if self.paused:
            blocks = [block for launch in self.launches + self.paused for block in launch.blocks]
            figures.models, figures.between_models_ms = model_figures(blocks)
        return figures


def judge_series(baseline: Series, candidate: Series, metric: str, standard: Standard) -> Judgement:
    """The verdict in both states of the heap, with the gate's answer where the run asks for it."""
    sides, chosen = (baseline.launches, candidate.launches, baseline.twin), METRICS[metric]
    manifest = baseline.run.manifest
    if free_runs.runs_freely(pairs := pairs_of(*sides[:2])):
        pilots = pairs_of(baseline.pilots, candidate.pilots)
        phase = manifest.phase if metric == manifest.metric else None
        judged = free_runs.judge(chosen, standard, pairs, pilots, phase)
        paused = pairs_of(baseline.paused, candidate.paused)
        judged = sharpened(judged, chosen, standard, (pairs, pilots, paused), phase)
    else:
        judged = in_both_states(judge(chosen, standard, *sides), chosen, standard, sides)
    if manifest.not_slower and metric == manifest.metric:
        judged = replace(judged, not_slower=gate.not_slower(judged, chosen, standard, sides))
    return unless_emulated(judged, baseline.description, candidate.description)


def _together(baseline: Series, candidate: Series) -> tuple[list[Launch], list[Launch]]:
    """The launches in which the two took turns, or all of them where they never did."""
    pairs = pairs_of(baseline.launches, candidate.launches)
    if not pairs:
        return baseline.launches, candidate.launches
    return [before for before, _ in pairs], [after for _, after in pairs]


def agreement(baseline: Series, candidate: Series) -> Agreement:
    old, new, manifest = baseline.description, candidate.description, baseline.run.manifest
    if manifest.compare_outputs is False or not (old.outputs and new.outputs):
        return Agreement(outputs="unchecked")
    for kind in ("model", "inputs"):
        hashes = [old.hashes_of(kind), new.hashes_of(kind)]
        if kind == "model" and old.originals and new.originals:
            hashes = [set(old.originals), set(new.originals)]
        if hashes[0] != hashes[1] and not (manifest.compare_outputs and kind == "model"):
            return Agreement(outputs="unchecked", detail=f"they were not given the same {kind}")
    loss = outputs.expected_loss(old, new)
    if old.outputs == new.outputs and not loss:
        return Agreement(outputs="match", max_error=0, cosine=1)
    if not old.repeatable:
        return Agreement(outputs="unchecked", detail="the baseline's own outputs vary between runs")
    expected, found = baseline.run.outputs(old), candidate.run.outputs(new)
    if expected is None or found is None:
        return Agreement(outputs="unchecked", detail="the outputs were not kept")
    tolerance = manifest.output_tolerance or outputs.TOLERANCE
    agreed = outputs.compare_outputs(expected, found, tolerance, loss)
    return agreed if loss else with_tf32_named(agreed, old, new)


def _other_gaps(
    baseline: Series, candidate: Series, main: str, standard: Standard
) -> list[SideGap]:
    strict = Standard(max(CLEAR_GAP, standard.tolerance), standard.comparisons * _STRICTER)
    old, new = _together(baseline, candidate)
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


def _layers(
    baseline: Series, candidate: Series, metric: str, judged: Judgement, standard: Standard
) -> LayerFindings:
    sides = [
        Side(series.run.graph(series.description), launches, METRICS["latency"].mean(launches) or 0)
        for series, launches in zip(
            (baseline, candidate), _together(baseline, candidate), strict=True
        )
    ]
    # Layers are timed alone and back to back, so they share out only a gap found that way.
    alone = all(len(side.launches[0].blocks[0].lanes) == 1 for side in sides)
    # They are timed with the buffers kept, so they explain that gap whatever the other state has.
    is_gap = judged.verdict in ("slower", "faster") or (
        judged.heap_decides and judged.interval and standard.direction(judged.interval)
    )
    found = is_gap and METRICS[metric].is_warm_time and alone and judged.phase in (None, "steady")
    ratio = judged.interval.ratio if found and judged.interval else None
    return compare_layers(sides[0], sides[1], ratio)


def _hints(baseline: Series, candidate: Series, verdict: str, layers: LayerFindings) -> list[str]:
    if verdict not in ("slower", "faster"):
        return []
    slow, fast = (candidate, baseline) if verdict == "slower" else (baseline, candidate)
    on_cpu = hints.fallen_back(layers.layers, candidate=slow is candidate)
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
    layers = _layers(baseline, candidate, metric, judged, standard)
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
        else _together(baseline, candidate)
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
        heap=heap_states(judged, standard, baseline.launches, candidate.launches),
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
        layers=layers.layers,
        unexplained_share=layers.unexplained_share,
        lined_up_share=layers.lined_up_share,
        layer_notes=layers.notes,
        operator_changes=operator_changes(
            baseline.measurement.operators, candidate.measurement.operators
        ),
        differences=differences(settings, described),
        nothing_varied=varied.nothing_varied,
        unwitnessed=varied.unwitnessed,
        constant_inputs=baseline.description.constant_inputs,
        contradicting_layers_ratio=layers.contradicting_ratio,
        hints=_hints(baseline, candidate, judged.verdict, layers),
    )
    same_model = described[0].hashes_of("model") == described[1].hashes_of("model")
    add_mechanisms(found, _together(baseline, candidate), same_model)
    return found
