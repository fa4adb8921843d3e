"""Implements `matrix diff`, which compares results from two sources by copying both into one run."""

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
_PATHS = ("model", "inputs", "interpreter")


def _must_choose(source: DiffSide, found: list[ResultSeries]) -> MatrixError:
    names = list(dict.fromkeys(series.environment for series in found))
    if len(names) > 1:
        return MatrixError(
            f"{source.path} has several environments. Name one, as in '{source.path}:{names[0]}'. "
            f"The environments are: {', '.join(names[:20])}."
        )
    workloads = ", ".join(series.workload for series in found)
    return MatrixError(f"{source.path} has several workloads. Choose with --workload: {workloads}.")


def _sample(source: DiffSide, workload: str | None) -> PastedResult:
    if isinstance(source.content, PastedResult):
        return source.content
    found = source.series(workload)
    if len(found) > 1:
        raise _must_choose(source, found)
    return series_as_single_sample(found[0])


def _pairs(sources: tuple[DiffSide, DiffSide], sides: list[list[ResultSeries]]) -> list[SeriesPair]:
    """Pairs the series of the two sides by workload and environment.

    If each side has only one environment, or only one workload, those names need not match.
    """
    by_name = [
        part
        for part in ("workload", "environment")
        if any(len({getattr(series, part) for series in side}) > 1 for side in sides)
    ]
    pairs = [
        (old, new)
        for old in sides[0]
        for new in sides[1]
        if all(getattr(old, part) == getattr(new, part) for part in by_name)
    ]
    if not pairs:
        raise _must_choose(*max(zip(sources, sides, strict=True), key=lambda item: len(item[1])))
    for old, new in pairs:
        if old.launches[0].blocks == new.launches[0].blocks:
            raise MatrixError(
                f"{sources[0].path} and {sources[1].path} hold the same samples of "
                f"{old.environment}. Name two environments, as in RUN:NAME, or two results."
            )
    return pairs


def _gathered(
    sources: tuple[DiffSide, DiffSide], pairs: list[SeriesPair], folder: Path
) -> list[SeriesPair]:
    first = pairs[0][0].run
    run = RunFolder(folder, first.manifest.model_copy(update={"environments": []}))
    run.save_manifest()
    within_one = sources[0].path == sources[1].path
    columns = []
    for side, label in enumerate(side_labels(*sources)):
        origin = pairs[0][side].run
        names = {}
        for pair in pairs:
            own = pair[side].environment
            name = own if within_one else label
            name += f":{own}" if not within_one and len(origin.manifest.environments) > 1 else ""
            names[pair[side].workload, own] = (pair[0].workload, name)
            if all(record.name != name for record in run.manifest.environments):
                update = {"name": name, "folder": safe_file_name(name), "failures": {}}
                run.manifest.environments.append(origin.environment(own).model_copy(update=update))
        copy_results(origin, run, names)
        columns.append([ResultSeries(run, *key) for key in names.values()])
    return list(zip(*columns, strict=True))


def _compared(old: ResultSeries, new: ResultSeries, standard: Thresholds) -> Comparison:
    found = build_comparison(old, new, old.run.manifest.metric, standard)
    # A capture stores the hashes of its files but not their paths.
    found.differences = [
        item
        for item in found.differences
        if item.key not in _PATHS or None not in (item.baseline, item.candidate)
    ]
    return discount_machine_drift(found, old.measurement, new.measurement)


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
    """Returns the comparison, and the combined run in `folder`, or None if a side is pasted text."""
    if any(isinstance(source.content, PastedResult) for source in sources):
        old, new = (_sample(source, workload) for source in sources)
        return compare_single_samples(side_labels(*sources), (old, new)), None
    sides = [source.series(workload) for source in sources]
    found = _pairs(sources, sides)
    pairs = _gathered(sources, found, folder)
    run = pairs[0][0].run
    manifest = run.manifest
    manifest.metric = metric or manifest.metric
    # Keep the run's own correction for multiple comparisons, which its stopping rule used.
    standard = Thresholds(tolerance or manifest.tolerance, max(len(pairs), manifest.comparisons))
    paired = [series for pair in found for series in pair]
    alone = [s for side in sides for s in side if s not in paired]
    comparisons = [_compared(*pair, standard) for pair in pairs]
    warnings = [_warnings(item, *pair) for item, pair in zip(comparisons, pairs, strict=True)]
    summary = DiffSummary(
        baseline=pairs[0][0].environment,
        metric=manifest.metric,
        tolerance=standard.tolerance,
        seconds=0,
        interrupted=False,
        folder="",
        environments=[
            EnvironmentStatus(status="ok", **r.model_dump(include={"name", "launcher", "settings"}))
            for r in manifest.environments
        ],
        measurements=[series.measurement for pair in pairs for series in pair],
        comparisons=comparisons,
        notes=[f"{s.environment} on {s.workload} has results on one side only." for s in alone],
        warnings=list(dict.fromkeys(text for texts in warnings for text in texts)),
    )
    reconcile_with_ratios(summary)
    for series in found[0]:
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
