"""Compares the two sides of an upgrade when the old side is not the run's baseline."""

from collections.abc import Iterable
from dataclasses import replace

from matrix.compare import not_slower_gate
from matrix.compare.series import ResultSeries, compare_series_outputs, judge_series
from matrix.compare.summary import Comparison
from matrix.compare.upgrades import InstalledVersions, find_upgrades
from matrix.compare.variation import check_variation
from matrix.compare.verdict import Judgement, Thresholds
from matrix.metrics import METRICS


def upgrade_pairs(
    all_series: Iterable[ResultSeries], baseline: str
) -> list[tuple[ResultSeries, ResultSeries]]:
    """Returns the old and the new side of each upgrade that no baseline comparison covers."""
    series = {results.environment: results for results in all_series}
    installed = [
        InstalledVersions(name, results.settings, results.fingerprint.facts.get("runtime", ""))
        for name, results in series.items()
    ]
    return [
        (series[upgrade.reference], series[upgrade.candidate])
        for upgrade in find_upgrades(installed, baseline)
        if upgrade.reference and upgrade.reference != baseline
    ]


def judge_upgrade(old: ResultSeries, new: ResultSeries, thresholds: Thresholds) -> Judgement:
    """Judges whether an upgrade is no slower, which takes fewer launches to show than `same`."""
    metric = old.run.manifest.metric
    judgement = judge_series(old, new, metric, thresholds)
    if judgement.emulators or not judgement.paired:
        return judgement
    sides = old.launches, new.launches, old.control_launches
    return replace(
        judgement,
        not_slower=not_slower_gate.is_slowdown_ruled_out(
            judgement, METRICS[metric], thresholds, sides
        ),
    )


def compare_upgrade(old: ResultSeries, new: ResultSeries, thresholds: Thresholds) -> Comparison:
    """Returns the verdict and the outputs, without layers or differences."""
    judgement, agreement = judge_upgrade(old, new, thresholds), compare_series_outputs(old, new)
    interval = judgement.interval if judgement.launches > 2 else None
    variation = check_variation((old.settings, new.settings), (old.fingerprint, new.fingerprint))
    return Comparison(
        workload=new.workload,
        baseline=old.environment,
        candidate=new.environment,
        metric=old.run.manifest.metric,
        verdict=judgement.verdict,
        ratio=interval.ratio if interval else None,
        low=interval.low if interval else None,
        high=interval.high if interval else None,
        paired=judgement.paired,
        launches=judgement.launches,
        not_slower=judgement.not_slower,
        outputs=agreement.outputs,
        agreement=agreement,
        nothing_varied=variation.nothing_varied,
    )
