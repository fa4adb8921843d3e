"""The outputs verdict of a run whose output tensors were left behind."""

from typing import Literal

from matrix.compare.comparison import Series, agreement
from matrix.compare.summary import Agreement, Summary
from matrix.compare.upgrade_comparisons import upgrade_pairs
from matrix.results.damage import AGREEMENTS
from matrix.results.parsing import parse_versioned
from matrix.results.run import Run
from matrix.results.samples import Record
from matrix.summarize.run_summary import measured, summarize


class Agreements(Record):
    format: Literal[1] = 1
    # By the hashes of the two outputs, which no renaming changes.
    found: dict[str, Agreement] = {}


def _pair(run: Run, workload: str, baseline: str, candidate: str) -> tuple[Series, Series]:
    shard = run.environment(candidate).shard
    return Series(run, workload, baseline, shard), Series(run, workload, candidate)


def _key(baseline: Series, candidate: Series) -> str:
    return f"{baseline.description.outputs} {candidate.description.outputs}"


def recorded_agreements(run: Run) -> Agreements:
    path = run.folder / AGREEMENTS
    return (
        parse_versioned(Agreements, path.read_bytes(), str(path))
        if path.is_file()
        else Agreements()
    )


def agreements_with_baseline(run: Run) -> Agreements:
    agreements = recorded_agreements(run)
    for workload in run.manifest.workloads:
        everyone, baseline = measured(run, workload), run.manifest.baseline
        pairs = [_pair(run, workload, baseline, name) for name in everyone.keys() - {baseline}]
        for pair in (*pairs, *upgrade_pairs(everyone.values(), baseline)):
            if (agreed := agreement(*pair)).outputs != "unchecked":
                agreements.found[_key(*pair)] = agreed
    return agreements


def restore_outputs(run: Run, summary: Summary, agreements: Agreements) -> None:
    for item in (*summary.comparisons, *summary.upgrade_comparisons):
        pair = _pair(run, item.workload, item.baseline, item.candidate)
        if item.outputs == "unchecked" and (agreed := agreements.found.get(_key(*pair))):
            item.agreement, item.outputs = agreed, agreed.outputs


def summarize_stored(run: Run, baseline: str | None = None) -> Summary:
    summary = summarize(run, baseline)
    restore_outputs(run, summary, recorded_agreements(run))
    return summary
