"""Stores and restores the verdicts on outputs, for a bundle that leaves out the output tensors."""

from typing import Literal

from matrix.compare.series import ResultSeries, compare_series_outputs
from matrix.compare.summary import Agreement, Summary
from matrix.compare.upgrade_comparisons import upgrade_pairs
from matrix.machine.file_set import text_hash
from matrix.results.damage import OUTPUT_AGREEMENTS_FILE
from matrix.results.parsing import parse_versioned_json
from matrix.results.run_folder import RunFolder
from matrix.results.samples import StoredModel
from matrix.summarize.run_summary import measured_series, summarize


class OutputAgreements(StoredModel):
    """Whether the outputs of each compared pair of environments agreed."""

    format: Literal[1] = 1
    # Keyed by the hashes of the two outputs, which stay the same when environments are renamed.
    found: dict[str, Agreement] = {}


def _series_pair(
    run: RunFolder, workload: str, baseline: str, candidate: str
) -> tuple[ResultSeries, ResultSeries]:
    shard = run.environment(candidate).shard
    return ResultSeries(run, workload, baseline, shard), ResultSeries(run, workload, candidate)


def _outputs_name(series: ResultSeries) -> str | None:
    responses = [f"{r.status} {r.body}" for launch in series.launches for r in launch.responses]
    return text_hash(*responses)[:24] if responses else series.fingerprint.outputs


def _outputs_key(baseline: ResultSeries, candidate: ResultSeries) -> str:
    return f"{_outputs_name(baseline)} {_outputs_name(candidate)}"


def recorded_agreements(run: RunFolder) -> OutputAgreements:
    path = run.folder / OUTPUT_AGREEMENTS_FILE
    return (
        parse_versioned_json(OutputAgreements, path.read_bytes(), str(path))
        if path.is_file()
        else OutputAgreements()
    )


def agreements_with_baseline(run: RunFolder) -> OutputAgreements:
    """Compares the outputs of each pair that a report shows, and adds the stored verdicts."""
    agreements = recorded_agreements(run)
    for workload in run.manifest.workloads:
        series_by_name, baseline = measured_series(run, workload), run.manifest.baseline
        pairs = [
            _series_pair(run, workload, baseline, name)
            for name in series_by_name.keys() - {baseline}
        ]
        for pair in (*pairs, *upgrade_pairs(series_by_name.values(), baseline)):
            if (agreement := compare_series_outputs(*pair)).outputs != "unchecked":
                agreements.found[_outputs_key(*pair)] = agreement
    return agreements


def restore_output_verdicts(run: RunFolder, summary: Summary, agreements: OutputAgreements) -> None:
    """Fills in the stored verdict for each comparison whose outputs are unchecked."""
    for comparison in (*summary.comparisons, *summary.upgrade_comparisons):
        pair = _series_pair(run, comparison.workload, comparison.baseline, comparison.candidate)
        if comparison.outputs == "unchecked" and (
            agreement := agreements.found.get(_outputs_key(*pair))
        ):
            comparison.agreement, comparison.outputs = agreement, agreement.outputs


def summarize_stored(run: RunFolder, baseline: str | None = None) -> Summary:
    """Summarises a run, and uses the stored verdicts where the output tensors are missing."""
    summary = summarize(run, baseline)
    restore_output_verdicts(run, summary, recorded_agreements(run))
    return summary
