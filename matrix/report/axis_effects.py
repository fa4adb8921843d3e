"""Which axis of a matrix makes the difference."""

import itertools
import math

from matrix.compare.axes import MatrixAxis, find_axes
from matrix.compare.summary import Comparison, Effect, Summary
from matrix.report import words
from matrix.report.fit import shorten_middle
from matrix.report.sections import (
    ReportLine,
    ReportSection,
    ReportTable,
    SectionLabel,
    optional_section,
)
from matrix.report.short_names import short_names

_LONGEST_KEYS = 40
_MOST_LEVELS = 12

# The settings that vary together as one axis.
AxisKeys = tuple[str, ...]


def varied_axes(summary: Summary) -> list[MatrixAxis]:
    return find_axes([item.settings for item in summary.environments])


def level_names(axis: MatrixAxis) -> list[str]:
    names = [",".join(f"{key}={value}" for key, value in level.items()) for level in axis.levels]
    return list(map(short_names(names, _LONGEST_KEYS).__getitem__, names))


def _name(effect: Effect, varied: list[MatrixAxis]) -> str:
    named = [
        name
        for axis in varied
        for level, name in zip(axis.levels, level_names(axis), strict=True)
        if level.items() <= effect.settings.items()
    ]
    return " with ".join(named or [f"{key}={value}" for key, value in effect.settings.items()])


def _effect_words(effect: Effect, metric: str) -> str:
    interval = effect.ratio, effect.low, effect.high
    if effect.verdict == "inconclusive":
        return f"no clear effect, {words.format_ratio(*interval)}"
    return words.format_directed_ratio(*interval, effect.verdict, metric)


def effect_table(summary: Summary, workload: str) -> ReportTable:
    varied = varied_axes(summary)
    rows = [
        [_name(effect, varied) + suffix, _effect_words(effect, summary.metric)]
        for effects, suffix in (
            (summary.effects, ""),
            (summary.interactions, ", beyond each alone"),
        )
        for effect in effects
        if effect.workload == workload
    ]
    return ReportTable("Axes", ["over all other axes", "effect"], rows, is_secondary=True)


def _alone(summary: Summary, workload: str, varied: list[MatrixAxis]) -> list[Effect]:
    """A matrix with holes has no effects. Those that differ on one axis alone stand in."""
    places = {
        item.name: [axis.positions[number] for axis in varied]
        for number, item in enumerate(summary.environments)
    }
    found = []
    for item in summary.comparisons:
        if (
            item.workload == workload
            and item.ratio
            and item.low
            and item.high
            and not item.emulated
        ):
            steps = zip(varied, places[item.baseline], places[item.candidate], strict=True)
            moved = [axis.levels[new] for axis, old, new in steps if old != new]
            verdict = item.verdict if words.has_gap(item) else "inconclusive"
            figures = {"ratio": item.ratio, "low": item.low, "high": item.high}
            if len(moved) == 1:
                found.append(
                    Effect(workload=workload, settings=moved[0], verdict=verdict, **figures)
                )
    return found


def _largest(
    summary: Summary, workload: str, varied: list[MatrixAxis]
) -> dict[AxisKeys, ReportLine | None]:
    """For each axis its largest effect, the largest first. None where it has no clear one."""
    effects = [item for item in summary.effects if item.workload == workload]
    scope = "" if effects else " by itself"
    scope += f" on {workload}" if len({item.workload for item in summary.comparisons}) > 1 else ""
    effects = effects or _alone(summary, workload, varied)
    ranked = sorted(effects, key=lambda i: (i.verdict == "inconclusive", -abs(math.log(i.ratio))))
    lines: dict[AxisKeys, ReportLine | None] = dict.fromkeys(
        tuple(item.settings) for item in ranked
    )
    for keys in lines:
        largest = next(item for item in ranked if tuple(item.settings) == keys)
        if largest.verdict == "inconclusive":
            continue
        alike = [i for i in effects if (tuple(i.settings), i.verdict) == (keys, largest.verdict)]
        # Of several releases that cannot be told apart, the first is the one that did it.
        first = next(item for item in alike if words.intervals_overlap(item, largest))
        others = words.abbreviated_list(
            _name(i, varied).rpartition("=")[2] for i in alike if i is not first
        )
        also = f"; {words.direction(summary.metric, first.verdict)} too: {others}" if others else ""
        size = _effect_words(first, summary.metric)
        lines[keys] = ReportLine(_name(first, varied), (size + scope + also,))
    return lines


def axis_sections(summary: Summary, workload: str) -> list[ReportSection]:
    """A line for each axis: its effect on this workload, or else on the first that shows one."""
    varied = varied_axes(summary)
    if len(varied) < 2:
        return []
    largest: dict[AxisKeys, ReportLine | None] = {}
    for name in dict.fromkeys(
        [workload, *(i.workload for i in words.most_urgent_first(summary.comparisons))]
    ):
        for keys, line in _largest(summary, name, varied).items():
            largest[keys] = largest.get(keys) or line
    lines = list(filter(None, largest.values()))
    lines += [
        ReportLine(
            f"{_name(item, varied)}: {_effect_words(item, summary.metric)}, beyond each alone"
        )
        for item in summary.interactions
        if item.workload == workload
    ]
    idle = [shorten_middle(", ".join(k), _LONGEST_KEYS) for k, line in largest.items() if not line]
    lines += [ReportLine(f"No clear effect: {', '.join(idle)}")] if idle else []
    return optional_section(SectionLabel.AXIS, lines)


def _reach(compared: list[Comparison], metric: str) -> str:
    ratios = sorted(item.ratio for item in compared if item.ratio)
    ends = dict.fromkeys(
        words.format_gap_size(ratio, metric) for ratio in (*ratios[:1], *ratios[-1:])
    )
    return " to ".join(ends) or "-"


def summary_by_axis(summary: Summary) -> ReportTable:
    """A row for each value of each axis. On a long axis, neighbours that fare alike share one."""
    compared: dict[str, list[Comparison]] = {item.name: [] for item in summary.environments}
    for item in summary.comparisons:
        compared[item.candidate].append(item)

    def standings(axis: MatrixAxis, levels: list[int]) -> tuple[list[str], list[Comparison]]:
        placed = zip(summary.environments, axis.positions, strict=True)
        members = [item for item, position in placed if position in levels]
        results = [own for item in members for own in compared[item.name]]
        said = list(map(words.verdict_label, sorted(results, key=words.urgency_key)))
        said += [words.OUTPUTS_DIFFER for own in results if own.outputs == "differ"]
        said += [item.status for item in members if item.status != "ok"]
        return said + ["baseline" for item in members if item.name == summary.baseline], results

    rows = []
    varied = varied_axes(summary)
    is_long = sum(len(axis.levels) for axis in varied) > _MOST_LEVELS
    for axis in varied:
        names = level_names(axis)
        kinds = [{*standings(axis, [n])[0]} if is_long else {str(n)} for n in range(len(names))]
        for _, group in itertools.groupby(range(len(names)), kinds.__getitem__):
            levels = list(group)
            name = names[levels[0]]
            name += f" to {names[levels[-1]].rpartition('=')[2]}" if len(levels) > 1 else ""
            said, results = standings(axis, levels)
            rows.append([name, _reach(results, summary.metric), words.count_labels(said)])
    return ReportTable("By axis", ["those with", "vs baseline", "results"], rows)
