"""Describes the effect of each axis of a matrix. An axis is a setting that the run varies."""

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

_MAX_KEYS_LENGTH = 40
_MAX_LEVELS = 12

# The settings that vary together as one axis.
AxisKeys = tuple[str, ...]


def varied_axes(summary: Summary) -> list[MatrixAxis]:
    return find_axes([environment.settings for environment in summary.environments])


def level_names(axis: MatrixAxis) -> list[str]:
    """Returns a short name for each value of the axis, such as `threads=2`."""
    names = [",".join(f"{key}={value}" for key, value in level.items()) for level in axis.levels]
    return list(map(short_names(names, _MAX_KEYS_LENGTH).__getitem__, names))


def _effect_name(effect: Effect, axes: list[MatrixAxis]) -> str:
    named = [
        name
        for axis in axes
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
    """Returns the table of all effects and interactions for one workload."""
    axes = varied_axes(summary)
    rows = [
        [_effect_name(effect, axes) + suffix, _effect_words(effect, summary.metric)]
        for effects, suffix in (
            (summary.effects, ""),
            (summary.interactions, " (on top of their separate effects)"),
        )
        for effect in effects
        if effect.workload == workload
    ]
    return ReportTable(
        "Effect of each setting",
        ["setting (averaged over the other settings)", "effect"],
        rows,
        is_secondary=True,
    )


def _single_axis_effects(summary: Summary, workload: str, axes: list[MatrixAxis]) -> list[Effect]:
    """Returns the comparisons that differ on only one axis, as effects.

    They replace the averaged effects, which a matrix with missing combinations does not have.
    """
    positions = {
        environment.name: [axis.positions[number] for axis in axes]
        for number, environment in enumerate(summary.environments)
    }
    effects = []
    for comparison in summary.comparisons:
        if (
            comparison.workload == workload
            and comparison.ratio
            and comparison.low
            and comparison.high
            and not comparison.emulated
        ):
            steps = zip(
                axes, positions[comparison.baseline], positions[comparison.candidate], strict=True
            )
            moved = [axis.levels[new] for axis, old, new in steps if old != new]
            verdict = comparison.verdict if words.has_gap(comparison) else "inconclusive"
            figures = {"ratio": comparison.ratio, "low": comparison.low, "high": comparison.high}
            if len(moved) == 1:
                effects.append(
                    Effect(workload=workload, settings=moved[0], verdict=verdict, **figures)
                )
    return effects


def _largest_effects(
    summary: Summary, workload: str, axes: list[MatrixAxis]
) -> dict[AxisKeys, ReportLine | None]:
    """Returns a line for the largest effect of each axis, largest first.

    The value is None for an axis that has no clear effect.
    """
    effects = [effect for effect in summary.effects if effect.workload == workload]
    scope = "" if effects else " when changed alone"
    scope += (
        f" on {workload}" if len({effect.workload for effect in summary.comparisons}) > 1 else ""
    )
    effects = effects or _single_axis_effects(summary, workload, axes)
    ranked = sorted(
        effects, key=lambda effect: (effect.verdict == "inconclusive", -abs(math.log(effect.ratio)))
    )
    lines: dict[AxisKeys, ReportLine | None] = dict.fromkeys(
        tuple(effect.settings) for effect in ranked
    )
    for keys in lines:
        largest = next(effect for effect in ranked if tuple(effect.settings) == keys)
        if largest.verdict == "inconclusive":
            continue
        same_direction = [
            effect
            for effect in effects
            if (tuple(effect.settings), effect.verdict) == (keys, largest.verdict)
        ]
        # If several releases have a similar effect, the first release introduced the effect.
        first = next(
            effect for effect in same_direction if words.intervals_overlap(effect, largest)
        )
        others = words.abbreviated_list(
            _effect_name(effect, axes).rpartition("=")[2]
            for effect in same_direction
            if effect is not first
        )
        also = (
            f"; also {words.direction(summary.metric, first.verdict)}: {others}" if others else ""
        )
        size = _effect_words(first, summary.metric)
        lines[keys] = ReportLine(_effect_name(first, axes), (size + scope + also,))
    return lines


def axis_sections(summary: Summary, workload: str) -> list[ReportSection]:
    """Returns a section with a line for each axis.

    The line gives the effect on `workload`, or else on the first workload that shows an effect.
    """
    axes = varied_axes(summary)
    if len(axes) < 2:
        return []
    largest: dict[AxisKeys, ReportLine | None] = {}
    for name in dict.fromkeys(
        [
            workload,
            *(comparison.workload for comparison in words.most_urgent_first(summary.comparisons)),
        ]
    ):
        for keys, line in _largest_effects(summary, name, axes).items():
            largest[keys] = largest.get(keys) or line
    lines = list(filter(None, largest.values()))
    lines += [
        ReportLine(
            f"{_effect_name(effect, axes)}: {_effect_words(effect, summary.metric)} on top of "
            "their separate effects"
        )
        for effect in summary.interactions
        if effect.workload == workload
    ]
    without_effect = [
        shorten_middle(", ".join(k), _MAX_KEYS_LENGTH) for k, line in largest.items() if not line
    ]
    lines += [ReportLine(f"No clear effect: {', '.join(without_effect)}")] if without_effect else []
    return optional_section(SectionLabel.AXIS, lines)


def _ratio_range(compared: list[Comparison], metric: str) -> str:
    ratios = sorted(comparison.ratio for comparison in compared if comparison.ratio)
    ends = dict.fromkeys(
        words.format_gap_size(ratio, metric) for ratio in (*ratios[:1], *ratios[-1:])
    )
    return " to ".join(ends) or "-"


def summary_by_axis(summary: Summary) -> ReportTable:
    """Returns a table with a row for each value of each axis.

    If there are many values, adjacent values with the same verdicts share a row.
    """
    compared: dict[str, list[Comparison]] = {
        environment.name: [] for environment in summary.environments
    }
    for comparison in summary.comparisons:
        compared[comparison.candidate].append(comparison)

    def results_of(axis: MatrixAxis, levels: list[int]) -> tuple[list[str], list[Comparison]]:
        placed = zip(summary.environments, axis.positions, strict=True)
        environments = [environment for environment, position in placed if position in levels]
        results = [
            comparison for environment in environments for comparison in compared[environment.name]
        ]
        labels = list(map(words.verdict_label, sorted(results, key=words.urgency_key)))
        labels += [words.OUTPUTS_DIFFER for comparison in results if comparison.outputs == "differ"]
        labels += [environment.status for environment in environments if environment.status != "ok"]
        return labels + [
            "baseline" for environment in environments if environment.name == summary.baseline
        ], results

    rows = []
    axes = varied_axes(summary)
    is_long = sum(len(axis.levels) for axis in axes) > _MAX_LEVELS
    for axis in axes:
        names = level_names(axis)
        kinds = [{*results_of(axis, [n])[0]} if is_long else {str(n)} for n in range(len(names))]
        for _, group in itertools.groupby(range(len(names)), kinds.__getitem__):
            levels = list(group)
            name = names[levels[0]]
            name += f" to {names[levels[-1]].rpartition('=')[2]}" if len(levels) > 1 else ""
            labels, results = results_of(axis, levels)
            rows.append([name, _ratio_range(results, summary.metric), words.count_labels(labels)])
    return ReportTable("By setting", ["environments with", "vs baseline", "results"], rows)
