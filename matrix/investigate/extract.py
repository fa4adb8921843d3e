"""`matrix extract`: the smallest model that keeps a run's gap."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matrix.compare.summarize import summarize
from matrix.compare.summary import Comparison
from matrix.engines.onnx_format import ONNX
from matrix.errors import MatrixError, nearest
from matrix.investigate.divergence import Pair, can_be_cut, first_divergence, running
from matrix.investigate.experimenter import Experimenter, Trial
from matrix.investigate.findings import INPUTS, MODEL, SCRIPT, Extraction, measured
from matrix.investigate.script import render_script
from matrix.investigate.subgraph import WholeModel, label
from matrix.progress import Progress
from matrix.results.begin import stored_spec
from matrix.results.run import Run
from matrix.spec.load import Spec
from matrix.workload.tensor_file import unpack_first
from matrix.workload.work import WorkMaker

_CARRIED_SHARE = 0.6


def _choose_comparison(
    run: Run, candidate: str | None, workload: str | None, outputs: bool
) -> Comparison:
    """The largest gap, unless the user names one."""
    found = summarize(run).comparisons
    for wanted, key in ((candidate, "candidate"), (workload, "workload")):
        names = [getattr(comparison, key) for comparison in found]
        if wanted and wanted not in names:
            raise MatrixError(f"{run.folder} has no {key} '{wanted}'. {nearest(wanted, names)}")
        found = [comparison for comparison in found if wanted in (None, getattr(comparison, key))]
    in_layers = [c for c in found if not outputs and c.layers and (c.layers[0].share or 0) > 0]
    if in_layers:
        return max(in_layers, key=lambda c: max(c.ratio or 1, 1 / (c.ratio or 1)))
    for comparison in found:
        if comparison.outputs == "differ":
            return comparison
    raise MatrixError(
        f"{run.folder} has nothing to extract: no gap in a layer, and no differing outputs."
    )


def _whole_model(run: Run, spec: Spec, comparison: Comparison) -> tuple[WholeModel, Pair]:
    names = comparison.baseline, comparison.candidate
    old, new = (spec.working_on(spec.environment(name), comparison.workload) for name in names)
    if not all(map(can_be_cut, (old, new))):
        raise MatrixError(
            "extract needs a run of a model without `program`, `command`, `stages`, fp16 or int8."
        )
    lane = WorkMaker.of(spec).make(old).lanes[0]
    if lane.model.format is not ONNX:
        raise MatrixError(f"extract cuts ONNX models, and {lane.model.files.path} is not one.")
    measured = {run.description(comparison.workload, name).hashes.get("model") for name in names}
    if len(measured) > 1:
        raise MatrixError(
            f"extract cuts one model for both sides, and {' and '.join(names)} ran different ones. "
            "The report's layer table shows where they differ."
        )
    if measured != {lane.model.files.content_hash}:
        raise MatrixError(f"{lane.model.files.path} has changed since this run. Run again.")
    return WholeModel(lane.model.files.path, unpack_first(lane.inputs.files.path)), (old, new)


def _carriers(comparison: Comparison) -> set[str]:
    labels: set[str] = set()
    carried = 0.0
    total = sum(
        layer.share or 0
        for layer in comparison.layers
        if layer.nodes and layer.share and layer.share > 0
    )
    for layer in comparison.layers:
        if layer.nodes and carried < _CARRIED_SHARE * total:
            labels.update(layer.nodes)
            carried += layer.share or 0
    if not labels:
        raise MatrixError("the gap is in layers that the runtime added, which no node stands for.")
    return labels


def _growing(source: WholeModel, labels: set[str]) -> Iterator[set[str]]:
    """A gap may need what comes before it: a fusion, or a memory layout."""
    for _ in range(3):
        yield labels
        if labels == (labels := source.with_sources(labels)):
            return


def _keeps(trial: Trial | None, name: str, change: str) -> bool:
    if not trial or change == "outputs":
        return bool(trial and trial.outputs_differ(name))
    judgement = trial.judgement(name)
    return bool(judgement and judgement.verdict == change)


def _extract(
    experimenter: Experimenter,
    source: WholeModel,
    pair: Pair,
    comparison: Comparison,
    outputs: bool,
    random_weights: bool,
    progress: Progress,
) -> Extraction:
    by_time = not outputs and bool(comparison.layers and comparison.layers[0].share)
    change: Any = comparison.verdict if by_time else "outputs"
    first = None if by_time else first_divergence(experimenter, source, pair, progress)
    for labels in _growing(source, {first} if first else _carriers(comparison)):
        progress.note(f"Measuring {len(labels)} of {len(source.nodes)} nodes by themselves")
        model, feed = source.cut(labels, random_weights)
        if _keeps(
            experimenter.screen(list(running(pair, model, feed)), 4 if by_time else 1),
            pair[1].name,
            change,
        ):
            break
    trial = experimenter.establish(*running(pair, model, feed, experimenter.folder))
    old, new = (trial.run.description(comparison.workload, side.name).facts for side in pair)
    script = render_script(pair, comparison.differences, not by_time, (old, new), feed)
    sources = [s for own in pair[0].settings.inputs for s in (own.whole, *own.named.values())]
    return Extraction(
        **experimenter.heading(),
        model=str(experimenter.folder / MODEL),
        inputs=str(experimenter.folder / INPUTS),
        script=str(trial.run.write(SCRIPT, script)) if script else None,
        baseline=pair[0].name,
        candidate=pair[1].name,
        change=change,
        nodes=[label(node) for node in model.graph.node],
        operators=[node.op_type for node in model.graph.node],
        first_divergence=first,
        random_weights=random_weights,
        generated_inputs=not any(source.file for source in sources),
        gap=measured(trial.judgement(pair[1].name)),
        gap_remains=_keeps(trial, pair[1].name, change),
    )


def extract_run(
    folder: Path,
    candidate: str | None,
    workload: str | None,
    outputs: bool,
    random_weights: bool,
    out: Path | None,
    progress: Progress,
    resume: bool = False,
) -> Extraction:
    """Cuts the nodes that carry a run's gap out of its model, and measures them alone."""
    run = Run.open(folder)
    comparison = _choose_comparison(run, candidate, workload, outputs)
    spec = stored_spec(run).with_budget(None)
    source, pair = _whole_model(run, spec, comparison)
    with Experimenter(spec, comparison.workload, "extract", out, progress, resume) as experimenter:
        found = _extract(experimenter, source, pair, comparison, outputs, random_weights, progress)
        return experimenter.keep(found)
