"""Builds the summary of a run from its run folder."""

from collections.abc import Iterator

from matrix.compare.axis_effects import compute_axis_effects
from matrix.compare.emulation import run_emulation_warnings
from matrix.compare.fallbacks import run_fallback_warnings
from matrix.compare.reconcile import reconcile_with_ratios
from matrix.compare.series import ResultSeries, thresholds_for
from matrix.compare.summary import EnvironmentStatus, Summary
from matrix.compare.upgrade_comparisons import compare_upgrade, upgrade_pairs
from matrix.metrics import METRICS
from matrix.results.manifest import EnvironmentRecord
from matrix.results.run_folder import RunFolder
from matrix.summarize.comparison import build_comparison


def _notes(run: RunFolder, record: EnvironmentRecord) -> Iterator[str]:
    yield from record.notes
    for workload in run.manifest.workloads:
        for key, reason in run.fingerprint(workload, record.name).facts.items():
            if key.startswith("ignored_flags."):
                yield f"CMake ignored {key.partition('.')[2]}: {reason}."


def _status(run: RunFolder, record: EnvironmentRecord) -> EnvironmentStatus:
    workloads = run.manifest.workloads
    status = EnvironmentStatus(
        name=record.name,
        status="ok",
        launcher=record.launcher,
        settings=record.settings,
        notes=list(dict.fromkeys(_notes(run, record))),
    )
    if record.failures:
        workload, cause = next(iter(record.failures.items()))
        # Earlier releases stored this advice inside the cause, and not only in `can_resume`.
        cause = cause.replace(" Add --resume.", "")
        partly = len(record.failures) < len(workloads)
        status.status, status.error = "failed", f"on {workload}, {cause}" if partly else cause
        status.can_resume = record.can_resume
        logs = [run.environment_file_name(record.name, name) for name in ("run.log", "build.log")]
        status.log = next((log for log in logs if (run.folder / log).is_file()), None)
    elif record.skipped or not all(run.launches.completed(name, record.name) for name in workloads):
        status.status, status.can_resume = "skipped", not record.skipped
        status.error = record.skipped or "the run ended before this environment was measured."
    return status


def measured_series(run: RunFolder, workload: str) -> dict[str, ResultSeries]:
    """Returns the results of the environments that completed the workload, by name."""
    return {
        record.name: ResultSeries(run, workload, record.name)
        for record in run.manifest.environments
        if run.launches.completed(workload, record.name) and workload not in record.failures
    }


def _workload_notes(workload: str, all_series: dict[str, ResultSeries]) -> Iterator[str]:
    tested_shapes = {
        shapes for series in all_series.values() for shapes in series.fingerprint.inputs
    }
    for series in list(all_series.values())[:1]:
        if series.fingerprint.untested_dimensions and len(tested_shapes) == 1:
            dimensions = ", ".join(series.fingerprint.untested_dimensions)
            yield (
                f"{workload} has dynamic dimensions ({dimensions}) and was tested at one shape. "
                "List several under inputs: to test changing shapes."
            )


def summarize(run: RunFolder, baseline: str | None = None) -> Summary:
    """Returns all figures and comparisons of a run, against `baseline` or the run's baseline."""
    manifest = run.manifest
    summary = Summary(
        baseline=run.environment(baseline or manifest.baseline).name,
        metric=manifest.metric,
        tolerance=manifest.tolerance,
        seconds=manifest.seconds,
        interrupted=manifest.interrupted,
        folder=str(run.folder),
        environments=[_status(run, record) for record in manifest.shard_environments],
        measurements=[],
        comparisons=[],
        notes=([f"This is shard {manifest.shard} of {manifest.shards}."] if manifest.shard else [])
        + manifest.notes,
        warnings=[*run_emulation_warnings(run), *run_fallback_warnings(run)],
    )
    for workload in manifest.workloads:
        others = measured_series(run, workload)
        summary.measurements += [series.measurement for series in others.values()]
        summary.notes += _workload_notes(workload, others)
        if baseline_series := others.pop(summary.baseline, None):
            summary.comparisons += [
                build_comparison(baseline_series, series, manifest.metric, thresholds_for(run))
                for series in others.values()
            ]
            summary.upgrade_comparisons += [
                compare_upgrade(*pair, thresholds_for(run))
                for pair in upgrade_pairs([baseline_series, *others.values()], summary.baseline)
            ]
            main_effects, interactions = compute_axis_effects(
                [baseline_series, *others.values()], METRICS[manifest.metric], manifest.tolerance
            )
            summary.effects += main_effects
            summary.interactions += interactions
    reconcile_with_ratios(summary)
    return summary
