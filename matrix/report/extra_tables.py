"""Tables that only some runs have figures for."""

from matrix.compare.summary import Agreement, Comparison, Effect, Measurement, Placement, Summary
from matrix.report import words
from matrix.report.tables import Table
from matrix.report.words import number, percent

_NAMED_NODES, _FUSIONS_EACH, _MOST_COLUMNS = 4, 6, 8
# Across these, a runtime rewrites the graph in another way on purpose.
_REWRITES = ("options.graph_optimization_level", "options.fusion", "options.optimization.")


def _predictions(agreed: Agreement) -> str:
    parts = []
    if agreed.boxes:
        parts.append(f"{agreed.matched_boxes} of {agreed.boxes} boxes")
    if agreed.top_1 is not None:
        parts.append(f"top-1 {percent(agreed.top_1)}, top-5 {percent(agreed.top_5)}")
    return "; ".join(parts) or "-"


def _precision_table(measured: list[Measurement], compared: list[Comparison]) -> Table:
    by_candidate = {comparison.candidate: comparison for comparison in compared}
    rows = []
    for item in measured if any(item.precision not in (None, "fp32") for item in measured) else []:
        row = [item.environment, item.precision or "as given", number(item.mean_ms)]
        row.append(number(item.model_bytes and item.model_bytes / 1e6))
        found = by_candidate.get(item.environment)
        if agreed := found and found.agreement:
            assert found
            row += [
                words.verdict_words(found).partition(" [")[0],
                "-" if agreed.max_error is None else f"{agreed.max_error:.3g}",
                "-" if agreed.cosine is None else f"{agreed.cosine:.5f}",
                _predictions(agreed),
            ]
        rows.append(row + [""] * (8 - len(row)))
    headers = ["environment", "precision", "ms", "file MB", "vs baseline", "largest error"]
    return Table("Precision", [*headers, "cosine", "agree on"], rows)


def _energy_table(measured: list[Measurement]) -> Table:
    rows = [
        [
            item.environment,
            *map(number, (used.joules, used.fps_per_watt, used.watts, used.idle_watts)),
            f"not measured: {used.not_measured}" if used.not_measured else ", ".join(used.counters),
        ]
        for item in measured
        if (used := item.energy)
    ]
    headers = ["environment", "J an inference", "FPS per watt", "watts", "idle watts", "counters"]
    return Table("Energy", headers, rows)


def _gpu_table(measured: list[Measurement]) -> Table:
    rows = [
        [
            item.environment,
            *map(number, (gpu.peak_memory_mb, gpu.clock_mhz, gpu.memory_clock_mhz)),
            "-"
            if gpu.throttled is None
            else ", ".join(f"{why} {percent(share)}" for why, share in gpu.throttled.items())
            or "no",
        ]
        for item in measured
        if (gpu := item.gpu)
    ]
    return Table("GPU", ["under load", "GPU MiB", "MHz", "memory MHz", "throttled"], rows)


def _nodes(place: Placement) -> str:
    named = ", ".join(place.nodes[:_NAMED_NODES]) + (
        ", ..." if len(place.nodes) > _NAMED_NODES else ""
    )
    return f"{len(place.nodes)} ({percent(place.node_share)}): {named}" if place.nodes else "-"


def _provider_table(measured: list[Measurement]) -> Table:
    rows = [
        [
            *(item.environment, place.provider, str(place.layers), percent(place.share)),
            _nodes(place),
        ]
        for item in measured
        if item.operators and {place.provider for place in item.operators.placements} != {"CPU"}
        for place in item.operators.placements
    ]
    return Table("Providers", ["environment", "ran on", "layers", "layer time", "nodes"], rows)


def _lined_up_table(compared: list[Comparison]) -> Table:
    rows = [
        [comparison.candidate, percent(comparison.lined_up_share)]
        for comparison in compared
        if comparison.lined_up_share is not None
        and any(difference.key == "engine" for difference in comparison.differences)
    ]
    return Table("Lined up", ["environment", "layer time matched to the baseline's"], rows)


def _operator_tables(measured: list[Measurement], compared: list[Comparison]) -> list[Table]:
    """Where a runtime ran other operators than it did in the baseline, or was told to."""
    runtimes = {item.environment: (item.runtime or "").partition(" ")[0] for item in measured}
    asked = any(d.key.startswith(_REWRITES) for item in compared for d in item.differences)
    changed = any(
        item.operator_changes and runtimes[item.baseline] == runtimes[item.candidate]
        for item in compared
    )
    counted = {item.environment: item.operators for item in measured if item.operators}
    if not counted or not (asked or changed):
        return []
    shown = dict(list(counted.items())[:_MOST_COLUMNS])
    models: dict[str, dict[str, int]] = {}
    for name, found in shown.items():
        if found.before not in models.values():
            models[f"in the model of {name}"] = found.before
    headers = [*(models if len(models) > 1 else ["in the model"]), *shown]
    columns = [*models.values(), *(found.after for found in shown.values())]
    counts = [
        [operator, *(str(column.get(operator, "-")) for column in columns)]
        for operator in dict.fromkeys(operator for column in columns for operator in column)
        if len({column.get(operator) for column in columns}) > 1
    ]
    counts.append(["all", *(str(sum(column.values())) for column in columns)])
    fusions = [
        [name, fusion.nodes, fusion.into, str(fusion.count)]
        for name, found in shown.items()
        for fusion in found.fusions[:_FUSIONS_EACH]
    ]
    return [
        Table("Operators", ["operator", *headers], counts),
        Table("Fused or removed", ["environment", "fused or removed", "ran as", "times"], fusions),
    ]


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


def _frames(measured: list[Measurement]) -> Table:
    rows = []
    for item in (item for item in measured if item.models):
        rows += [
            [item.environment, own.name, number(own.ms), f"{own.calls:.3g}"]
            for own in item.models or ()
        ]
        rows.append([item.environment, "between models", number(item.between_models_ms), "-"])
    return Table("A frame", ["environment", "part of a frame", "ms", "calls"], rows)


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
    tables = [
        make(measured) for make in (_frames, _lanes, _stages, _pace, _first_passes, _throttling)
    ]
    compared = [item for item in summary.comparisons if item.workload == workload]
    tables += [
        _precision_table(measured, compared),
        _energy_table(measured),
        _gpu_table(measured),
        _provider_table(measured),
        _lined_up_table(compared),
        *_operator_tables(measured, compared),
    ]
    return [table for table in (*tables, _effects(summary, workload)) if table.rows]
