"""Reads one environment's results on a workload, and compares the times and outputs of two."""

from dataclasses import dataclass, replace
from functools import cached_property

from matrix.compare import not_slower_gate, outputs, program_verdict
from matrix.compare.emulation import inconclusive_if_emulated
from matrix.compare.frame_parts import model_figures
from matrix.compare.graph_rewrites import summarize_operators
from matrix.compare.heap_states import judge_both_heap_states
from matrix.compare.measurements import build_measurement
from matrix.compare.mechanisms.counter_usage import counter_figures
from matrix.compare.paused_refinement import refine_with_paused_launches
from matrix.compare.responses.agreement import AnsweringSide, compare_responses
from matrix.compare.server_verdict import check_server_verdict
from matrix.compare.summary import Agreement, Measurement
from matrix.compare.verdict import Judgement, Thresholds, judge_launches, pair_launches
from matrix.metrics import METRICS
from matrix.results.manifest import EnvironmentFingerprint
from matrix.results.run_folder import RunFolder
from matrix.results.samples import RecordedLaunch


@dataclass(frozen=True)
class ResultSeries:
    """One environment's results on one workload."""

    run: RunFolder
    workload: str
    environment: str
    # A run can be split into shards, which are measured separately and then merged. Every shard
    # measures the baseline, so this number selects one of the baseline's fingerprints.
    shard: int | None = None

    @property
    def launches(self) -> list[RecordedLaunch]:
        return self.run.launches.completed(self.workload, self.environment)

    @property
    def control_launches(self) -> list[RecordedLaunch]:
        """The launches of a second copy of this environment, which show the noise."""
        return self.run.launches.completed(self.workload, self.environment, control=True)

    @property
    def paused_launches(self) -> list[RecordedLaunch]:
        """The launches of a program that took turns with other environments every few frames."""
        return self.run.launches.paused(self.workload, self.environment)

    @property
    def pilot_launches(self) -> list[RecordedLaunch]:
        """The first, longer launches of a program, which set the length of the later launches."""
        return self.run.launches.pilots(self.workload, self.environment)

    @property
    def fingerprint(self) -> EnvironmentFingerprint:
        return self.run.fingerprint(self.workload, self.environment, self.shard)

    @property
    def settings(self) -> dict[str, str]:
        return self.run.environment(self.environment).settings

    @cached_property
    def measurement(self) -> Measurement:
        figures = build_measurement(self.launches, self.fingerprint, self.run.manifest.metric)
        figures.operators = summarize_operators(self.run.graph(self.fingerprint), self.launches)
        figures.counters = counter_figures(self.launches)
        if self.paused_launches:
            blocks = [
                block for launch in self.launches + self.paused_launches for block in launch.blocks
            ]
            figures.models, figures.between_models_ms = model_figures(blocks)
        return figures


def thresholds_for(run: RunFolder) -> Thresholds:
    manifest = run.manifest
    return Thresholds(manifest.tolerance, manifest.comparisons, manifest.confirms_gain)


def judge_series(
    baseline: ResultSeries, candidate: ResultSeries, metric: str, thresholds: Thresholds
) -> Judgement:
    """Returns the verdict on two environments, and the `--not-slower` answer if requested."""
    sides, metric_definition = (
        (baseline.launches, candidate.launches, baseline.control_launches),
        METRICS[metric],
    )
    manifest = baseline.run.manifest
    # The work is a program, and these launches ran without pauses.
    if program_verdict.runs_freely(pairs := pair_launches(*sides[:2])):
        pilots = pair_launches(baseline.pilot_launches, candidate.pilot_launches)
        # An experiment may judge only one phase: the start-up, the steady frames or the whole run.
        phase = manifest.phase if metric == manifest.metric else None
        judgement = program_verdict.judge_program(
            metric_definition, thresholds, pairs, pilots, phase
        )
        paused = pair_launches(baseline.paused_launches, candidate.paused_launches)
        judgement = refine_with_paused_launches(
            judgement, metric_definition, thresholds, (pairs, pilots, paused), phase
        )
    else:
        judgement = judge_both_heap_states(
            judge_launches(metric_definition, thresholds, *sides),
            metric_definition,
            thresholds,
            sides,
        )
    if manifest.not_slower and metric == manifest.metric:
        judgement = replace(
            judgement,
            not_slower=not_slower_gate.is_slowdown_ruled_out(
                judgement, metric_definition, thresholds, sides
            ),
        )
    judgement = check_server_verdict(judgement, metric_definition, thresholds, sides[:2])
    return inconclusive_if_emulated(judgement, baseline.fingerprint, candidate.fingerprint)


def paired_launches(
    baseline: ResultSeries, candidate: ResultSeries
) -> tuple[list[RecordedLaunch], list[RecordedLaunch]]:
    """Returns the launches in which the two sides took turns, or all launches if they never did."""
    pairs = pair_launches(baseline.launches, candidate.launches)
    if not pairs:
        return baseline.launches, candidate.launches
    return [before for before, _ in pairs], [after for _, after in pairs]


def _compare_series_responses(baseline: ResultSeries, candidate: ResultSeries) -> Agreement:
    old, new = baseline.fingerprint, candidate.fingerprint
    if (old.inputs, old.hashes_of("inputs")) != (new.inputs, new.hashes_of("inputs")):
        return Agreement(outputs="unchecked", detail="the two sides got different requests")
    before, after = (
        AnsweringSide([*side.launches, *side.control_launches], side.run.response_body)
        for side in (baseline, candidate)
    )
    tolerance = baseline.run.manifest.output_tolerance or outputs.OUTPUT_TOLERANCE
    return compare_responses(before, after, old.inputs, tolerance)


def compare_series_outputs(baseline: ResultSeries, candidate: ResultSeries) -> Agreement:
    """Compares the stored outputs of two environments, or says why they cannot be compared."""
    old, new, manifest = baseline.fingerprint, candidate.fingerprint, baseline.run.manifest
    has_responses = any(launch.responses for launch in baseline.launches)
    if has_responses and manifest.compare_outputs is not False:
        return _compare_series_responses(baseline, candidate)
    if manifest.compare_outputs is False or not (old.outputs and new.outputs):
        return Agreement(outputs="unchecked")
    for kind in ("model", "inputs"):
        hashes = [old.hashes_of(kind), new.hashes_of(kind)]
        # `originals` are the hashes of the models before any `precision` conversion.
        if kind == "model" and old.originals and new.originals:
            hashes = [set(old.originals), set(new.originals)]
        if hashes[0] != hashes[1] and not (manifest.compare_outputs and kind == "model"):
            return Agreement(
                outputs="unchecked", detail=f"the two sides were not given the same {kind}"
            )
    # The error that is allowed because a side runs in a lower precision.
    loss = outputs.precision_tolerance(old, new)
    if old.outputs == new.outputs and not loss:
        return Agreement(outputs="match", max_error=0, cosine=1)
    if not old.repeatable:
        return Agreement(outputs="unchecked", detail="the baseline's own outputs vary between runs")
    expected, actual = baseline.run.outputs(old), candidate.run.outputs(new)
    if expected is None or actual is None:
        return Agreement(outputs="unchecked", detail="the outputs were not kept")
    tolerance = manifest.output_tolerance or outputs.OUTPUT_TOLERANCE
    agreement = outputs.compare_outputs(expected, actual, tolerance, loss)
    return agreement if loss else outputs.add_tf32_note(agreement, old, new)
