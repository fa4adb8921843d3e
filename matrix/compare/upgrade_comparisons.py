"""Compares the two sides of an upgrade where the old side is not the run's baseline."""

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
    everyone: Iterable[ResultSeries], baseline: str
) -> list[tuple[ResultSeries, ResultSeries]]:
    """Returns the old and the new side of each upgrade that no baseline comparison covers."""
    series = {item.environment: item for item in everyone}
    installed = [
        InstalledVersions(name, item.settings, item.fingerprint.facts.get("runtime", ""))
        for name, item in series.items()
    ]
    return [
        (series[upgrade.reference], series[upgrade.candidate])
        for upgrade in find_upgrades(installed, baseline)
        if upgrade.reference and upgrade.reference != baseline
    ]


def judge_upgrade(old: ResultSeries, new: ResultSeries, standard: Thresholds) -> Judgement:
    """An upgrade only has to be no slower, which takes fewer launches to show than `same`."""
    metric = old.run.manifest.metric
    judged = judge_series(old, new, metric, standard)
    if judged.emulators or not judged.paired:
        return judged
    sides = old.launches, new.launches, old.control_launches
    return replace(
        judged,
        not_slower=not_slower_gate.is_slowdown_ruled_out(judged, METRICS[metric], standard, sides),
    )


def compare_upgrade(old: ResultSeries, new: ResultSeries, standard: Thresholds) -> Comparison:
    """Returns the verdict and the outputs, without layers or differences."""
    judged, agreed = judge_upgrade(old, new, standard), compare_series_outputs(old, new)
    interval = judged.interval if judged.launches > 2 else None
    varied = check_variation((old.settings, new.settings), (old.fingerprint, new.fingerprint))
    return Comparison(
        workload=new.workload,
        baseline=old.environment,
        candidate=new.environment,
        metric=old.run.manifest.metric,
        verdict=judged.verdict,
        ratio=interval.ratio if interval else None,
        low=interval.low if interval else None,
        high=interval.high if interval else None,
        paired=judged.paired,
        launches=judged.launches,
        not_slower=judged.not_slower,
        outputs=agreed.outputs,
        agreement=agreed,
        nothing_varied=varied.nothing_varied,
    )
