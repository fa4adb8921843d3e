"""Tables that only some runs have figures for."""

from matrix.compare.summary import Effect, Measurement, Summary
from matrix.report import runtime_tables, words
from matrix.report.tables import Table
from matrix.report.words import number, percent


def _lanes(measured: list[Measurement]) -> Table:
    rows = [
        [
            item.environment,
            lane.model,
            number(lane.mean_ms),
            number(lane.alone_ms),
            number(lane.fps),
        ]
        for item in measured
        for lane in item.lanes or []
    ]
    return Table("At the same time", ["environment", "model", "ms", "ms alone", "FPS"], rows)


def _stages(measured: list[Measurement]) -> Table:
    names = ["preprocess", "inference", "postprocess"]
    rows = [
        [
            item.environment,
            *(number(item.stages_ms.get(name)) for name in names),
            number(item.mean_ms),
        ]
        for item in measured
        if item.stages_ms
    ]
    return Table("Stages", ["times in ms", *names, "whole"], rows)


def _pace(measured: list[Measurement]) -> Table:
    rows = [
        [
            item.environment,
            f"{item.missed_frames} of {item.samples + item.missed_frames}",
            percent(item.idle_cpu_cores),
            number(item.cpu_ms),
        ]
        for item in measured
        if item.missed_frames is not None
    ]
    return Table("Pace", ["environment", "missed frames", "CPU while idle", "CPU ms a frame"], rows)


def _first_passes(measured: list[Measurement]) -> Table:
    rows = [
        [item.environment, first.inputs, number(first.ms)]
        for item in measured
        for first in item.first_pass
        if len(item.first_pass) > 1
    ]
    return Table("First pass", ["environment", "inputs", "first pass ms"], rows)


def _throttling(measured: list[Measurement]) -> Table:
    rows = [[i.environment, percent(i.throttled_share)] for i in measured if i.throttled_share]
    return Table("CPU quota", ["environment", "time throttled"], rows)


def _effect_words(effect: Effect, metric: str) -> str:
    interval = effect.ratio, effect.low, effect.high
    if effect.verdict == "inconclusive":
        return f"no clear effect, {words.span(*interval)}"
    return words.directed_span(*interval, effect.verdict, metric)


def _effects(summary: Summary, workload: str) -> Table:
    rows = [
        [
            " with ".join(f"{key}={value}" for key, value in effect.settings.items()) + suffix,
            _effect_words(effect, summary.metric),
        ]
        for effects, suffix in (
            (summary.effects, ""),
            (summary.interactions, ", beyond each alone"),
        )
        for effect in effects
        if effect.workload == workload
    ]
    return Table("Axes", ["over all other axes", "effect"], rows)


def extra_tables(summary: Summary, workload: str) -> list[Table]:
    measured = [item for item in summary.measurements if item.workload == workload]
    tables = [make(measured) for make in (_lanes, _stages, _pace, _first_passes, _throttling)]
    compared = [item for item in summary.comparisons if item.workload == workload]
    tables += [
        runtime_tables.precision_table(measured, compared),
        runtime_tables.energy_table(measured),
        runtime_tables.gpu_table(measured),
        runtime_tables.provider_table(measured),
        runtime_tables.lined_up_table(compared),
        *runtime_tables.operator_tables(measured, compared),
    ]
    return [table for table in (*tables, _effects(summary, workload)) if table.rows]
