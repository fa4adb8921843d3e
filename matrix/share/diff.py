"""Implements `matrix diff`, which compares results from two sources by copying both into
one run.
"""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from matrix.compare.emulation import emulation_warnings_for
from matrix.compare.fallbacks import fallback_warnings_for
from matrix.compare.reconcile import reconcile_with_ratios
from matrix.compare.series import ResultSeries
from matrix.compare.summary import Comparison, DiffSummary, EnvironmentStatus
from matrix.compare.verdict import Thresholds
from matrix.errors import MatrixError
from matrix.results.run_folder import RunFolder
from matrix.share.comparability import different_hardware_warnings, different_work_warnings
from matrix.share.copy_results import copy_results
from matrix.share.diff_sides import DiffSide, open_sides, side_labels
from matrix.share.drift import busy_machine_warnings, discount_machine_drift
from matrix.share.pasted.reader import PastedResult
from matrix.share.recorded_outputs import recorded_agreements, restore_output_verdicts
from matrix.share.single_samples import compare_single_samples, series_as_single_sample
from matrix.spec.file_names import safe_file_name
from matrix.summarize.comparison import build_comparison

SeriesPair = tuple[ResultSeries, ResultSeries]
_PATH_SETTINGS = ("model", "inputs", "interpreter")


def _ambiguous_source_error(source: DiffSide, candidates: list[ResultSeries]) -> MatrixError:
    names = list(dict.fromkeys(series.environment for series in candidates))
    if len(names) > 1:
        return MatrixError(
            f"{source.path} has several environments. Name one, as in '{source.path}:{names[0]}'. "
            f"The environments are: {', '.join(names[:20])}."
        )
    workloads = ", ".join(series.workload for series in candidates)
    return MatrixError(f"{source.path} has several workloads. Choose with --workload: {workloads}.")


def _as_single_sample(source: DiffSide, workload: str | None) -> PastedResult:
    if isinstance(source.content, PastedResult):
        return source.content
    candidates = source.series(workload)
    if len(candidates) > 1:
        raise _ambiguous_source_error(source, candidates)
    return series_as_single_sample(candidates[0])


def _match_series(
    sources: tuple[DiffSide, DiffSide], sides: list[list[ResultSeries]]
) -> list[SeriesPair]:
    """Pairs the series of the two sides by workload and environment.

    If each side has only one environment, or only one workload, those names need not match.
    """
    matched_attributes = [
        attribute
        for attribute in ("workload", "environment")
        if any(len({getattr(series, attribute) for series in side}) > 1 for side in sides)
    ]
    pairs = [
        (old, new)
        for old in sides[0]
        for new in sides[1]
        if all(
            getattr(old, attribute) == getattr(new, attribute) for attribute in matched_attributes
        )
    ]
    if not pairs:
        raise _ambiguous_source_error(
            *max(
                zip(sources, sides, strict=True),
                key=lambda source_and_series: len(source_and_series[1]),
            )
        )
    for old, new in pairs:
        if old.launches[0].blocks == new.launches[0].blocks:
            raise MatrixError(
                f"{sources[0].path} and {sources[1].path} hold the same samples of "
                f"{old.environment}. Name two environments, as in RUN:NAME, or two results."
            )
    return pairs


def _copy_into_one_run(
    sources: tuple[DiffSide, DiffSide], pairs: list[SeriesPair], folder: Path
) -> list[SeriesPair]:
    first = pairs[0][0].run
    run = RunFolder(folder, first.manifest.model_copy(update={"environments": []}))
    run.save_manifest()
    is_same_source = sources[0].path == sources[1].path
    columns = []
    for side, label in enumerate(side_labels(*sources)):
        origin = pairs[0][side].run
        names = {}
        for pair in pairs:
            original_name = pair[side].environment
            name = original_name if is_same_source else label
            name += (
                f":{original_name}"
                if not is_same_source and len(origin.manifest.environments) > 1
                else ""
            )
            names[pair[side].workload, original_name] = (pair[0].workload, name)
            if all(record.name != name for record in run.manifest.environments):
                update = {"name": name, "folder": safe_file_name(name), "failures": {}}
                run.manifest.environments.append(
                    origin.environment(original_name).model_copy(update=update)
                )
        copy_results(origin, run, names)
        columns.append([ResultSeries(run, *key) for key in names.values()])
    return list(zip(*columns, strict=True))


def _compare_pair(old: ResultSeries, new: ResultSeries, thresholds: Thresholds) -> Comparison:
    comparison = build_comparison(old, new, old.run.manifest.metric, thresholds)
    # A capture stores the hashes of its files but not their paths.
    comparison.differences = [
        difference
        for difference in comparison.differences
        if difference.key not in _PATH_SETTINGS
        or None not in (difference.baseline, difference.candidate)
    ]
    return discount_machine_drift(comparison, old.measurement, new.measurement)


def _warnings(comparison: Comparison, old: ResultSeries, new: ResultSeries) -> list[str]:
    return [
        *emulation_warnings_for([old.fingerprint, new.fingerprint]),
        *fallback_warnings_for((side.fingerprint, side.launches) for side in (old, new)),
        *different_work_warnings(old.fingerprint, new.fingerprint),
        *different_hardware_warnings(old.fingerprint.facts, new.fingerprint.facts),
        *busy_machine_warnings(comparison, old.measurement, new.measurement),
    ]


def diff_results(
    sources: tuple[DiffSide, DiffSide],
    folder: Path,
    workload: str | None = None,
    metric: str | None = None,
    tolerance: float | None = None,
) -> tuple[DiffSummary, RunFolder | None]:
    """Returns the comparison, and the combined run in `folder`, or None if a side is pasted
    text.
    """
    if any(isinstance(source.content, PastedResult) for source in sources):
        old, new = (_as_single_sample(source, workload) for source in sources)
        return compare_single_samples(side_labels(*sources), (old, new)), None
    sides = [source.series(workload) for source in sources]
    source_pairs = _match_series(sources, sides)
    pairs = _copy_into_one_run(sources, source_pairs, folder)
    run = pairs[0][0].run
    manifest = run.manifest
    manifest.metric = metric or manifest.metric
    # Keep the run's own correction for multiple comparisons, which its stopping rule used.
    thresholds = Thresholds(tolerance or manifest.tolerance, max(len(pairs), manifest.comparisons))
    paired = [series for pair in source_pairs for series in pair]
    unpaired = [s for side in sides for s in side if s not in paired]
    comparisons = [_compare_pair(*pair, thresholds) for pair in pairs]
    warnings = [
        _warnings(comparison, *pair) for comparison, pair in zip(comparisons, pairs, strict=True)
    ]
    summary = DiffSummary(
        baseline=pairs[0][0].environment,
        metric=manifest.metric,
        tolerance=thresholds.tolerance,
        seconds=0,
        interrupted=False,
        folder="",
        environments=[
            EnvironmentStatus(
                status="ok", **record.model_dump(include={"name", "launcher", "settings"})
            )
            for record in manifest.environments
        ],
        measurements=[series.measurement for pair in pairs for series in pair],
        comparisons=comparisons,
        notes=[f"{s.environment} on {s.workload} has results on one side only." for s in unpaired],
        warnings=list(dict.fromkeys(text for texts in warnings for text in texts)),
    )
    reconcile_with_ratios(summary)
    for series in source_pairs[0]:
        restore_output_verdicts(run, summary, recorded_agreements(series.run))
    return summary, run


@contextlib.contextmanager
def open_and_diff(
    first: str, second: str, workload: str | None, metric: str | None, tolerance: float | None
) -> Iterator[tuple[DiffSummary, RunFolder | None]]:
    """Opens and compares the two arguments of `matrix diff`. The run is deleted on exit."""
    with tempfile.TemporaryDirectory() as scratch:
        sides = open_sides(first, second, Path(scratch))
        yield diff_results(sides, Path(scratch, "both"), workload, metric, tolerance)
