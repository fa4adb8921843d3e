"""One environment's results on a workload, and the verdict and output check for two of them."""

from dataclasses import dataclass, replace
from functools import cached_property

from matrix.compare import free_runs, gate, outputs
from matrix.compare.emulation import unless_emulated
from matrix.compare.frames import model_figures
from matrix.compare.heap import in_both_states
from matrix.compare.measurements import measurement
from matrix.compare.mechanisms.usage import counter_figures
from matrix.compare.rewrites import operators
from matrix.compare.sharpening import sharpened
from matrix.compare.summary import Agreement, Measurement
from matrix.compare.verdict import Judgement, Standard, judge, pairs_of
from matrix.metrics import METRICS
from matrix.results.manifest import Description
from matrix.results.run import Run
from matrix.results.samples import Launch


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


def standard_of(run: Run) -> Standard:
    return Standard(run.manifest.tolerance, run.manifest.comparisons)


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


def launches_together(baseline: Series, candidate: Series) -> tuple[list[Launch], list[Launch]]:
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
    return agreed if loss else outputs.with_tf32_named(agreed, old, new)
