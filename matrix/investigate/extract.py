"""Implements `matrix extract`, which cuts out the smallest model that keeps a run's finding."""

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

_MIN_EXTRACTED_GAP_SHARE = 0.6
ExtractTarget = Literal["outputs", "speed"]


def _pair(spec: Spec, comparison: Comparison) -> EnvironmentPair:
    names = comparison.baseline, comparison.candidate
    old, new = (
        spec.environment_for_workload(spec.environment(name), comparison.workload) for name in names
    )
    return old, new


def _selected_comparisons(
    run: RunFolder, candidate: str | None, workload: str | None
) -> list[Comparison]:
    comparisons = summarize(run).comparisons
    for requested, key in ((candidate, "candidate"), (workload, "workload")):
        names = [getattr(comparison, key) for comparison in comparisons]
        if requested and requested not in names:
            raise MatrixError(
                f"{run.folder} has no {key} '{requested}'. "
                f"{suggest_or_list_choices(requested, names)}"
            )
        comparisons = [
            comparison
            for comparison in comparisons
            if requested in (None, getattr(comparison, key))
        ]
    return comparisons


def choose_comparison(
    run: RunFolder,
    spec: Spec,
    comparisons: list[Comparison],
    followed: ExtractTarget | None,
    earlier: InvestigationResult | None,
) -> tuple[Comparison, ExtractTarget]:
    """Chooses the comparison to extract from, and whether to follow its outputs or its speed.

    Changed outputs come before speed, as in the run's report, and the largest change comes first.
    Speed comes first if `earlier`, the investigation that made the run, followed speed.
    """
    changed = [comparison for comparison in comparisons if comparison.outputs == "differ"]
    changed.sort(
        key=lambda comparison: -((comparison.agreement and comparison.agreement.max_error) or 0)
    )
    gaps = [
        comparison
        for comparison in comparisons
        if comparison.layers and (comparison.layers[0].share or 0) > 0
    ]
    gaps.sort(key=lambda comparison: -max(comparison.ratio or 1, 1 / (comparison.ratio or 1)))
    kinds: dict[ExtractTarget, list[Comparison]] = {"outputs": changed, "speed": gaps}
    speed_first = bool(earlier and earlier.followed_speed)
    order = [followed] if followed else sorted(kinds, reverse=speed_first)
    choices = [(comparison, kind) for kind in order for comparison in kinds[kind]]
    if not choices:
        lacks = {"outputs": "no differing outputs", "speed": "no gap in a layer"}
        reason = ", and ".join(lacks[kind] for kind in sorted(order, reverse=True))
        raise MatrixError(f"{run.folder} has nothing to extract: {reason}.")
    return next(
        (choice for choice in choices if all(map(can_be_cut, _pair(spec, choice[0])))), choices[0]
    )


def _whole_model(run: RunFolder, spec: Spec, comparison: Comparison) -> StreamFiles:
    names = comparison.baseline, comparison.candidate
    pair = _pair(spec, comparison)
    if not all(map(can_be_cut, pair)):
        raise MatrixError(
            "extract needs a run of a model without `program`, `server`, `command`, `stages`, fp16 "
            "or int8."
        )
    stream = WorkFilesBuilder.files_for(spec).make(pair[0]).streams[0]
    if stream.model.format is not ONNX:
        raise MatrixError(f"extract cuts ONNX models, and {stream.model.files.path} is not one.")
    measured = {run.fingerprint(comparison.workload, name).hashes.get("model") for name in names}
    if len(measured) > 1:
        raise MatrixError(
            f"extract cuts one model for both sides, and {' and '.join(names)} ran different ones. "
            "The report's layer table shows where they differ."
        )
    if measured != {stream.model.files.content_hash}:
        raise MatrixError(f"{stream.model.files.path} has changed since this run. Run again.")
    return stream


def _nodes_with_gap(comparison: Comparison) -> set[str]:
    labels: set[str] = set()
    covered_share = 0.0
    total = sum(
        layer.share or 0
        for layer in comparison.layers
        if layer.nodes and layer.share and layer.share > 0
    )
    for layer in comparison.layers:
        if layer.nodes and covered_share < _MIN_EXTRACTED_GAP_SHARE * total:
            labels.update(layer.nodes)
            covered_share += layer.share or 0
    if not labels:
        raise MatrixError(
            "the gap is in layers that the runtime added, which match no node of the model."
        )
    return labels


def _growing_node_sets(source: SourceModel, labels: set[str]) -> Iterator[set[str]]:
    """Yields growing node sets, since a gap may depend on an earlier fusion or memory layout."""
    for _ in range(3):
        yield labels
        if labels == (labels := source.with_predecessors(labels)):
            return


def _keeps_change(experiment: ExperimentResult | None, name: str, change: str) -> bool:
    if not experiment or change == "outputs":
        return bool(experiment and experiment.outputs_differ(name))
    judgement = experiment.judgement(name)
    return bool(judgement and judgement.verdict == change)


def _cut_by_time(
    experimenter: Experimenter,
    pair: EnvironmentPair,
    stream: StreamFiles,
    comparison: Comparison,
    random_weights: bool,
    progress: Progress,
) -> tuple[Any, Tensors]:
    source = SourceModel(stream.model.files.path, unpack_first(stream.inputs.files.path))
    for labels in _growing_node_sets(source, _nodes_with_gap(comparison)):
        progress.note(f"Measuring {len(labels)} of {len(source.nodes)} nodes by themselves")
        cut = source.cut(labels, random_weights)
        experiment = experimenter.screen(list(with_submodel(pair, *cut)), 4)
        if _keeps_change(experiment, pair[1].name, comparison.verdict):
            break
    return cut


def _script(
    experiment: ExperimentResult,
    pair: EnvironmentPair,
    comparison: Comparison,
    cut: tuple[Any, Tensors],
    by_time: bool,
) -> str | None:
    model, feed = cut
    names = [output.name for output in model.graph.output]
    old, new = (experiment.series[side.name].fingerprint.facts for side in pair)
    tolerance = experiment.run.manifest.output_tolerance or OUTPUT_TOLERANCE
    indexes = largest_difference_indexes(*(experiment.outputs(side.name) for side in pair))
    check = None if by_time else ScriptOutputCheck(tolerance, indexes)
    return render_script(pair, comparison.differences, check, (old, new), feed, names)


def _extract(
    experimenter: Experimenter,
    pair: EnvironmentPair,
    stream: StreamFiles,
    comparison: Comparison,
    by_time: bool,
    random_weights: bool,
    progress: Progress,
) -> Extraction:
    first_node = None
    if by_time:
        cut = _cut_by_time(experimenter, pair, stream, comparison, random_weights, progress)
    else:
        experimenter.follow_outputs()
        if not (search := start_divergence_search(experimenter, pair, stream, progress)):
            raise EnvironmentFailure(
                "there is nothing to extract: the model failed or its outputs matched when it was "
                f"run again. Those runs are in {experimenter.folder / 'steps'}."
            )
        first_node, cut = search.first_node, search.smallest_model(random_weights)
    submodel_pair = with_submodel(pair, *cut, experimenter.folder)
    experiment = experimenter.measure_gap(*submodel_pair, only_outputs=not by_time)
    script = _script(experiment, pair, comparison, cut, by_time)
    change: Any = comparison.verdict if by_time else "outputs"
    sources = [
        source
        for inputs in pair[0].settings.inputs
        for source in (inputs.unnamed, *inputs.named.values())
    ]
    extraction = Extraction(
        **experimenter.common_fields(),
        model=str(experimenter.folder / MODEL_FILE),
        model_bytes=(experimenter.folder / MODEL_FILE).stat().st_size,
        inputs=str(experimenter.folder / INPUTS_FILE),
        script=str(experiment.run.write(SCRIPT_FILE, script)) if script else None,
        baseline=pair[0].name,
        candidate=pair[1].name,
        change=change,
        nodes=[node_label(node) for node in cut[0].graph.node],
        operators=[node.op_type for node in cut[0].graph.node],
        first_divergence=first_node,
        random_weights=random_weights,
        generated_inputs=not any(source.file for source in sources),
        gap=measured_ratio(experiment.judgement(pair[1].name)),
        gap_remains=_keeps_change(experiment, pair[1].name, change),
    )
    if script and extraction.gap_remains:
        progress.note("Running repro.py on both sides")
        extraction.script_check = check_script(
            experimenter, submodel_pair, extraction, experiment.run.manifest.tolerance
        )
    return extraction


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
    """Cuts the nodes that cause a run's finding out of the model, and measures them alone."""
    comparisons = _selected_comparisons(run, candidate, workload)
    spec = load_stored_spec(run).with_budget(None)
    comparison, followed = choose_comparison(run, spec, comparisons, followed, earlier)
    stream, pair = _whole_model(run, spec, comparison), _pair(spec, comparison)
    if followed == "outputs" and comparison.verdict in ("slower", "faster"):
        progress.note("Following the changed outputs. Add --speed to follow the gap in speed.")
    with Experimenter(spec, comparison.workload, "extract", out, progress, resume) as experimenter:
        by_time = followed == "speed"
        extraction = _extract(
            experimenter, pair, stream, comparison, by_time, random_weights, progress
        )
        return experimenter.store_result(extraction)
