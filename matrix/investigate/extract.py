"""`matrix extract`: the smallest model that keeps a run's gap, or its changed outputs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from matrix.compare.outputs import OUTPUT_TOLERANCE
from matrix.compare.summary import Comparison
from matrix.engines.onnx_format import ONNX
from matrix.errors import EnvironmentFailure, MatrixError, suggest_or_list_choices
from matrix.investigate.divergence import start_divergence_search
from matrix.investigate.experimenter import Experimenter, ExperimentResult
from matrix.investigate.findings.base import InvestigationResult, measured_ratio
from matrix.investigate.findings.extraction import INPUTS_FILE, MODEL_FILE, SCRIPT_FILE, Extraction
from matrix.investigate.repro_check import check_script
from matrix.investigate.repro_script import (
    ScriptOutputCheck,
    largest_difference_indexes,
    render_script,
)
from matrix.investigate.subgraph import SourceModel, Tensors, node_label
from matrix.investigate.submodel_runs import EnvironmentPair, can_be_cut, with_submodel
from matrix.progress import Progress
from matrix.results.run_folder import RunFolder
from matrix.results.run_setup import load_stored_spec
from matrix.spec.load import Spec
from matrix.summarize.run_summary import summarize
from matrix.workload.tensor_file import unpack_first
from matrix.workload.work_files import StreamFiles, WorkFilesBuilder

_CARRIED_SHARE = 0.6
ExtractTarget = Literal["outputs", "speed"]


def _pair(spec: Spec, comparison: Comparison) -> EnvironmentPair:
    names = comparison.baseline, comparison.candidate
    old, new = (
        spec.environment_for_workload(spec.environment(name), comparison.workload) for name in names
    )
    return old, new


def _named(run: RunFolder, candidate: str | None, workload: str | None) -> list[Comparison]:
    found = summarize(run).comparisons
    for wanted, key in ((candidate, "candidate"), (workload, "workload")):
        names = [getattr(comparison, key) for comparison in found]
        if wanted and wanted not in names:
            raise MatrixError(
                f"{run.folder} has no {key} '{wanted}'. {suggest_or_list_choices(wanted, names)}"
            )
        found = [comparison for comparison in found if wanted in (None, getattr(comparison, key))]
    return found


def choose_comparison(
    run: RunFolder,
    spec: Spec,
    found: list[Comparison],
    followed: ExtractTarget | None,
    earlier: InvestigationResult | None,
) -> tuple[Comparison, ExtractTarget]:
    """Changed outputs come before speed, as in the run's report. Of each, the largest.

    Speed comes first if `earlier`, the investigation that made the run, followed speed.
    """
    changed = [item for item in found if item.outputs == "differ"]
    changed.sort(key=lambda item: -((item.agreement and item.agreement.max_error) or 0))
    gaps = [item for item in found if item.layers and (item.layers[0].share or 0) > 0]
    gaps.sort(key=lambda item: -max(item.ratio or 1, 1 / (item.ratio or 1)))
    kinds: dict[ExtractTarget, list[Comparison]] = {"outputs": changed, "speed": gaps}
    speed_first = bool(earlier and earlier.followed_speed)
    order = [followed] if followed else sorted(kinds, reverse=speed_first)
    choices = [(item, kind) for kind in order for item in kinds[kind]]
    if not choices:
        lacks = {"outputs": "no differing outputs", "speed": "no gap in a layer"}
        reason = ", and ".join(lacks[kind] for kind in sorted(order, reverse=True))
        raise MatrixError(f"{run.folder} has nothing to extract: {reason}.")
    return next((own for own in choices if all(map(can_be_cut, _pair(spec, own[0])))), choices[0])


def _whole_model(run: RunFolder, spec: Spec, comparison: Comparison) -> StreamFiles:
    names = comparison.baseline, comparison.candidate
    pair = _pair(spec, comparison)
    if not all(map(can_be_cut, pair)):
        raise MatrixError(
            "extract needs a run of a model without `program`, `command`, `stages`, fp16 or int8."
        )
    lane = WorkFilesBuilder.files_for(spec).make(pair[0]).streams[0]
    if lane.model.format is not ONNX:
        raise MatrixError(f"extract cuts ONNX models, and {lane.model.files.path} is not one.")
    measured = {run.fingerprint(comparison.workload, name).hashes.get("model") for name in names}
    if len(measured) > 1:
        raise MatrixError(
            f"extract cuts one model for both sides, and {' and '.join(names)} ran different ones. "
            "The report's layer table shows where they differ."
        )
    if measured != {lane.model.files.content_hash}:
        raise MatrixError(f"{lane.model.files.path} has changed since this run. Run again.")
    return lane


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


def _growing(source: SourceModel, labels: set[str]) -> Iterator[set[str]]:
    """A gap may need what comes before it: a fusion, or a memory layout."""
    for _ in range(3):
        yield labels
        if labels == (labels := source.with_predecessors(labels)):
            return


def _keeps(trial: ExperimentResult | None, name: str, change: str) -> bool:
    if not trial or change == "outputs":
        return bool(trial and trial.outputs_differ(name))
    judgement = trial.judgement(name)
    return bool(judgement and judgement.verdict == change)


def _cut_by_time(
    experimenter: Experimenter,
    pair: EnvironmentPair,
    lane: StreamFiles,
    comparison: Comparison,
    random_weights: bool,
    progress: Progress,
) -> tuple[Any, Tensors]:
    source = SourceModel(lane.model.files.path, unpack_first(lane.inputs.files.path))
    for labels in _growing(source, _carriers(comparison)):
        progress.note(f"Measuring {len(labels)} of {len(source.nodes)} nodes by themselves")
        cut = source.cut(labels, random_weights)
        trial = experimenter.screen(list(with_submodel(pair, *cut)), 4)
        if _keeps(trial, pair[1].name, comparison.verdict):
            break
    return cut


def _script(
    trial: ExperimentResult,
    pair: EnvironmentPair,
    comparison: Comparison,
    cut: tuple[Any, Tensors],
    by_time: bool,
) -> str | None:
    model, feed = cut
    names = [output.name for output in model.graph.output]
    old, new = (trial.series[side.name].fingerprint.facts for side in pair)
    tolerance = trial.run.manifest.output_tolerance or OUTPUT_TOLERANCE
    places = largest_difference_indexes(*(trial.outputs(side.name) for side in pair))
    check = None if by_time else ScriptOutputCheck(tolerance, places)
    return render_script(pair, comparison.differences, check, (old, new), feed, names)


def _extract(
    experimenter: Experimenter,
    pair: EnvironmentPair,
    lane: StreamFiles,
    comparison: Comparison,
    by_time: bool,
    random_weights: bool,
    progress: Progress,
) -> Extraction:
    first = None
    if by_time:
        cut = _cut_by_time(experimenter, pair, lane, comparison, random_weights, progress)
    else:
        experimenter.follow_outputs()
        if not (search := start_divergence_search(experimenter, pair, lane, progress)):
            raise EnvironmentFailure(
                "there is nothing to extract: the model failed or its outputs matched when it was "
                f"run again. Those runs are in {experimenter.folder / 'steps'}."
            )
        first, cut = search.first_node, search.smallest_model(random_weights)
    small = with_submodel(pair, *cut, experimenter.folder)
    trial = experimenter.measure_gap(*small, only_outputs=not by_time)
    script = _script(trial, pair, comparison, cut, by_time)
    change: Any = comparison.verdict if by_time else "outputs"
    sources = [s for own in pair[0].settings.inputs for s in (own.whole, *own.named.values())]
    found = Extraction(
        **experimenter.common_fields(),
        model=str(experimenter.folder / MODEL_FILE),
        model_bytes=(experimenter.folder / MODEL_FILE).stat().st_size,
        inputs=str(experimenter.folder / INPUTS_FILE),
        script=str(trial.run.write(SCRIPT_FILE, script)) if script else None,
        baseline=pair[0].name,
        candidate=pair[1].name,
        change=change,
        nodes=[node_label(node) for node in cut[0].graph.node],
        operators=[node.op_type for node in cut[0].graph.node],
        first_divergence=first,
        random_weights=random_weights,
        generated_inputs=not any(source.file for source in sources),
        gap=measured_ratio(trial.judgement(pair[1].name)),
        gap_remains=_keeps(trial, pair[1].name, change),
    )
    if script and found.gap_remains:
        progress.note("Running repro.py on both sides")
        found.script_check = check_script(experimenter, small, found, trial.run.manifest.tolerance)
    return found


def extract_run(
    run: RunFolder,
    earlier: InvestigationResult | None,
    candidate: str | None,
    workload: str | None,
    followed: ExtractTarget | None,
    random_weights: bool,
    out: Path | None,
    progress: Progress,
    resume: bool = False,
) -> Extraction:
    """Cuts the nodes that carry a run's finding out of its model, and measures them alone."""
    comparisons = _named(run, candidate, workload)
    spec = load_stored_spec(run).with_budget(None)
    comparison, followed = choose_comparison(run, spec, comparisons, followed, earlier)
    lane, pair = _whole_model(run, spec, comparison), _pair(spec, comparison)
    if followed == "outputs" and comparison.verdict in ("slower", "faster"):
        progress.note("Following the changed outputs. Add --speed to follow the gap in speed.")
    with Experimenter(spec, comparison.workload, "extract", out, progress, resume) as experimenter:
        by_time = followed == "speed"
        found = _extract(experimenter, pair, lane, comparison, by_time, random_weights, progress)
        return experimenter.store_result(found)
