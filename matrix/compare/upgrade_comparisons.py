"""Compares the two sides of an upgrade where the old side is not the run's baseline."""

from collections.abc import Iterable
from dataclasses import replace

from matrix.compare import gate
from matrix.compare.comparison import Series, agreement, judge_series
from matrix.compare.summary import Comparison
from matrix.compare.upgrades import Installed, find_upgrades
from matrix.compare.variation import variation
from matrix.compare.verdict import Judgement, Standard
from matrix.metrics import METRICS


def upgrade_pairs(everyone: Iterable[Series], baseline: str) -> list[tuple[Series, Series]]:
    """Returns the old and the new side of each upgrade that no baseline comparison covers."""
    series = {item.environment: item for item in everyone}
    installed = [
        Installed(name, item.settings, item.description.facts.get("runtime", ""))
        for name, item in series.items()
    ]
    return [
        (series[upgrade.reference], series[upgrade.candidate])
        for upgrade in find_upgrades(installed, baseline)
        if upgrade.reference and upgrade.reference != baseline
    ]


def judge_upgrade(old: Series, new: Series, standard: Standard) -> Judgement:
    """An upgrade only has to be no slower, which takes fewer launches to show than `same`."""
    metric = old.run.manifest.metric
    judged = judge_series(old, new, metric, standard)
    if judged.emulators or not judged.paired:
        return judged
    sides = old.launches, new.launches, old.twin
    return replace(judged, not_slower=gate.not_slower(judged, METRICS[metric], standard, sides))


def compare_upgrade(old: Series, new: Series, standard: Standard) -> Comparison:
    """Returns the verdict and the outputs, without layers or differences."""
    judged, agreed = judge_upgrade(old, new, standard), agreement(old, new)
    interval = judged.interval if judged.launches > 2 else None
    varied = variation((old.settings, new.settings), (old.description, new.description))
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
