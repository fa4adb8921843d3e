"""Compares two single samples: differences and shares, and never a verdict."""

import dataclasses
import re
import statistics

from matrix.compare.alignment import bare_name
from matrix.compare.comparison import Series
from matrix.compare.differences import differing_facts, facts_of
from matrix.compare.layers import by_operator, rank
from matrix.compare.summary import (
    DiffSummary,
    EnvironmentStatus,
    LayerGap,
    Measurement,
    SampleComparison,
)
from matrix.compare.verdict import proves_nothing
from matrix.errors import MatrixError
from matrix.share.pasted.reader import Pasted

Pair = tuple[Pasted, Pasted]


def as_sample(series: Series) -> Pasted:
    """Measured results, cut down so that they can stand beside pasted text."""
    profiles = [launch.profile for launch in series.launches if launch.profile]
    sample = Pasted(["measurement"], facts=facts_of(series.description), complete=True)
    for profile in profiles:
        for layer in profile.layers:
            name = re.sub(r"_token_\d+$", "", layer.name)
            ms = statistics.median(layer.ms or [0]) / len(profiles)
            sample.ms[name] = sample.ms.get(name, 0) + ms
            sample.operators[name] = layer.op
    walls = [ms for profile in profiles for ms in profile.wall_ms]
    sample.total_ms = statistics.median(walls) if walls else None
    return sample


def _with_bare_names(sample: Pasted) -> Pasted:
    ms: dict[str, float] = {}
    for name, time in sample.ms.items():
        ms[bare_name(name)] = ms.get(bare_name(name), 0) + time
    operators = {bare_name(name): op for name, op in sample.operators.items()}
    return dataclasses.replace(sample, ms=ms, operators=operators)


def _layers(old: Pasted, new: Pasted) -> list[LayerGap]:
    return [
        LayerGap(
            name=name,
            op=new.operators.get(name) or old.operators.get(name, ""),
            baseline_ms=old.ms.get(name, 0 if old.complete else None),
            candidate_ms=new.ms.get(name, 0 if new.complete else None),
        )
        for name in ({**old.ms, **new.ms} if old.ms and new.ms else ())
    ]


def _is_known(layer: LayerGap) -> bool:
    return layer.baseline_ms is not None and layer.candidate_ms is not None


def _shared_facts(pair: Pair) -> list[dict[str, str]]:
    """A package list says nothing about a build, so it differs from none."""
    families = set.intersection(*({key.split(".")[0] for key in side.facts} for side in pair))
    return [{k: v for k, v in side.facts.items() if k.split(".")[0] in families} for side in pair]


def _comparison(names: tuple[str, str], old: Pasted, new: Pasted, title: str) -> SampleComparison:
    layers = _layers(old, new)
    known = [layer for layer in layers if _is_known(layer)]
    totals = (old.total_ms, new.total_ms) if layers and old.total_ms and new.total_ms else None
    gap = totals[1] - totals[0] if totals else sum(layer.gap_ms for layer in known)
    unknown = [layer for layer in layers if not _is_known(layer)]
    unexplained = rank(known, gap)
    notes = []
    if unknown:
        notes.append(
            f"{len(unknown)} of the layers {'is' if len(unknown) == 1 else 'are'} in one list only."
            " The other list may be cut off, so the time there is unknown, not zero."
        )
    if layers and not totals:
        notes.append("A total is missing, so shares are of the change in the layers on both lists.")
    return SampleComparison(
        workload=title,
        baseline=names[0],
        candidate=names[1],
        metric="latency",
        ratio=totals[1] / totals[0] if totals else None,
        low=None,
        high=None,
        paired=False,
        outputs="unchecked",
        launches=1,
        baseline_ms=old.total_ms,
        candidate_ms=new.total_ms,
        layers=known + unknown,
        operators=by_operator(known),
        unexplained_share=unexplained,
        layer_notes=notes,
        differences=differing_facts(*_shared_facts((old, new))),
    )


def _measurement(title: str, name: str, ms: float) -> Measurement:
    required = [key for key, about in Measurement.model_fields.items() if about.is_required()]
    return Measurement.model_validate(
        dict.fromkeys(required)
        | dict.fromkeys(("mean_ms", "median_ms", "max_ms", "value"), ms)
        | {"workload": title, "environment": name, "launches": 1, "samples": 1}
        | {"spikes": 0, "fps": 1e3 / ms, "first_pass": []}
    )


def _warnings(old: Pasted, new: Pasted) -> list[str]:
    found = [
        proves_nothing({"One side": side.facts["emulator"]})
        for side in (old, new)
        if "emulator" in side.facts
    ]
    if (
        old.ms
        and new.ms
        and 2 * len(old.ms.keys() & new.ms.keys()) < min(map(len, (old.ms, new.ms)))
    ):
        found.append("Few layer names are in both, so the models or the runtimes may differ.")
    if any(new.calls.get(name, count) != count for name, count in old.calls.items()):
        found.append("The call counts differ, so the two traces do not cover the same work.")
    if bool(old.ms) != bool(new.ms) and "measurement" not in (*old.kinds, *new.kinds):
        found.append("Only one of the two has layer times, so none are compared.")
    return found


def compare_samples(names: tuple[str, str], pair: Pair) -> DiffSummary:
    old, new = map(_with_bare_names, pair)
    both_timed = old.ms and new.ms and bool(old.calls) == bool(new.calls)
    if not both_timed and (not all(_shared_facts(pair)) or (old.ms and new.ms)):
        held = [f"{name} ({', '.join(side.kinds)})" for name, side in zip(names, pair, strict=True)]
        raise MatrixError(f"{' and '.join(held)} have nothing to compare. Give two of one kind.")
    title = ", ".join(dict.fromkeys(k for side in pair for k in side.kinds if k != "measurement"))
    return DiffSummary(
        baseline=names[0],
        metric="latency",
        tolerance=0,
        seconds=0,
        interrupted=False,
        folder="",
        environments=[EnvironmentStatus(name=n, status="ok", launcher="unknown") for n in names],
        measurements=[
            _measurement(title, name, side.total_ms)
            for name, side in zip(names, pair, strict=True)
            if side.total_ms and both_timed
        ],
        comparisons=[_comparison(names, old, new, title)],
        notes=list(dict.fromkeys([*old.notes, *new.notes])),
        warnings=_warnings(old, new),
    )
