"""Tables that only some runs have figures for."""

from dataclasses import replace

from matrix.compare.summary import Agreement, Comparison, Measurement, Placement, Summary
from matrix.report import words
from matrix.report.axis_effects import effect_table
from matrix.report.gap_breakdown import OUTSIDE_INFERENCE
from matrix.report.sections import ReportTable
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


def _precision_table(measured: list[Measurement], compared: list[Comparison]) -> ReportTable:
    """What each precision gains and what it costs."""
    by_candidate = {comparison.candidate: comparison for comparison in compared}
    headers = [
        "environment",
        "precision",
        "speed",
        "file",
        "error",
        "allowed",
        "cosine",
        "agree on",
    ]
    rows = []
    for item in measured if any(item.precision not in (None, "fp32") for item in measured) else []:
        comparison = by_candidate.get(item.environment)
        agreed = (comparison and comparison.agreement) or Agreement(outputs="unchecked")
        rows.append(
            [
                *(item.environment, item.precision or "as given"),
                words.brief_verdict(comparison) if comparison else "baseline",
                words.file_size(item.model_bytes),
                *map(words.precise_percent, (agreed.error, agreed.allowed)),
                "-" if agreed.cosine is None else f"{agreed.cosine:.5f}",
                _predictions(agreed),
            ]
        )
    return _without_empty_columns(ReportTable("Precision", headers, rows))


def _energy_table(measured: list[Measurement]) -> ReportTable:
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
    return ReportTable("Energy", headers, rows)


def _gpu_table(measured: list[Measurement]) -> ReportTable:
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
    return ReportTable("GPU", ["under load", "GPU MiB", "MHz", "memory MHz", "throttled"], rows)


def _nodes(place: Placement) -> str:
    named = ", ".join(place.nodes[:_NAMED_NODES]) + (
        ", ..." if len(place.nodes) > _NAMED_NODES else ""
    )
    return f"{len(place.nodes)} ({percent(place.node_share)}): {named}" if place.nodes else "-"


def _provider_table(measured: list[Measurement]) -> ReportTable:
    rows = [
        [
            *(item.environment, place.provider, str(place.layers), percent(place.share)),
            _nodes(place),
        ]
        for item in measured
        if item.operators and {place.provider for place in item.operators.placements} - {"CPU", ""}
        for place in item.operators.placements
    ]
    return ReportTable(
        "Providers", ["environment", "ran on", "layers", "layer time", "nodes"], rows
    )


def _lined_up_table(compared: list[Comparison]) -> ReportTable:
    rows = [
        [comparison.candidate, percent(comparison.lined_up_share)]
        for comparison in compared
        if comparison.lined_up_share is not None
        and any(difference.key == "engine" for difference in comparison.differences)
    ]
    headers = ["environment", "layer time matched to the baseline's"]
    return ReportTable("Layers matched between runtimes", headers, rows, is_secondary=True)


def _operator_tables(measured: list[Measurement], compared: list[Comparison]) -> list[ReportTable]:
    """Only where the graph is what varies: the model, or how the runtime is told to rewrite it."""
    asked = any(d.key.startswith(_REWRITES) for item in compared for d in item.differences)
    changed = any(d.key == "model" for item in compared for d in item.differences)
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
    counts += [["total", *(str(sum(column.values())) for column in columns)]] if counts else []
    fusions = [
        [name, fusion.nodes, fusion.into, str(fusion.count)]
        for name, found in shown.items()
        for fusion in found.fusions[:_FUSIONS_EACH]
    ]
    return [
        ReportTable("Operators", ["operator", *headers], counts),
        ReportTable(
            "Fused or removed",
            ["environment", "fused or removed", "ran as", "times"],
            fusions,
            is_secondary=True,
        ),
    ]


def _lanes(measured: list[Measurement]) -> ReportTable:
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
    return ReportTable("At the same time", ["environment", "model", "ms", "ms alone", "FPS"], rows)


def _stages(measured: list[Measurement]) -> ReportTable:
    names = ["preprocess", "inference", "postprocess"]
    rows = [
        [
            item.environment,
            *(number(item.stages_ms.get(name)) for name in names),
        ]
        for item in measured
        if item.stages_ms
    ]
    return ReportTable("Stages", ["mean ms", *names], rows)


def _frames(measured: list[Measurement]) -> ReportTable:
    rows = []
    for item in (item for item in measured if item.models):
        rows += [
            [item.environment, own.name, number(own.ms), f"{own.calls:.3g}"]
            for own in item.models or ()
        ]
        rows.append([item.environment, OUTSIDE_INFERENCE, number(item.between_models_ms), "-"])
    return ReportTable("A frame", ["environment", "part of a frame", "ms", "calls"], rows)


def _pace(measured: list[Measurement]) -> ReportTable:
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
    return ReportTable(
        "Pace", ["environment", "missed frames", "CPU while idle", "CPU ms a frame"], rows
    )


def _first_passes(measured: list[Measurement]) -> list[ReportTable]:
    """A row for each environment, whatever the number of shapes, and then one for each shape."""
    several = {item.environment: item.first_pass for item in measured if len(item.first_pass) > 1}
    rows = []
    for name, passes in several.items():
        ranked = sorted(passes, key=lambda first: first.ms)
        least, most = number(ranked[0].ms), number(ranked[-1].ms)
        rows.append([name, str(len(ranked)), least, most, ranked[-1].inputs])
    each: dict[tuple[int, str], dict[str, float]] = {}
    for name, passes in several.items():
        for position, first in enumerate(passes):
            each.setdefault((position, first.inputs), {})[name] = first.ms
    shapes = [[key[1], *(number(ms.get(name)) for name in several)] for key, ms in each.items()]
    return [
        ReportTable("First pass", ["first pass", "inputs", "least ms", "most ms", "most on"], rows),
        ReportTable(
            "First pass of each input", ["first pass ms", *several], shapes, is_secondary=True
        ),
    ]


def _throttling(measured: list[Measurement]) -> ReportTable:
    rows = [[i.environment, percent(i.throttled_share)] for i in measured if i.throttled_share]
    return ReportTable("CPU quota", ["environment", "time throttled"], rows)


def _without_empty_columns(table: ReportTable) -> ReportTable:
    kept = [n for n in range(len(table.headers)) if any(row[n] != "-" for row in table.rows)]
    headers, *rows = ([row[n] for n in kept] for row in (table.headers, *table.rows))
    return replace(table, headers=headers, rows=rows)


def extra_tables(summary: Summary, workload: str) -> list[ReportTable]:
    measured = [item for item in summary.measurements if item.workload == workload]
    tables = [make(measured) for make in (_frames, _lanes, _stages, _pace, _throttling)]
    compared = [item for item in summary.comparisons if item.workload == workload]
    tables += [
        _precision_table(measured, compared),
        _energy_table(measured),
        _gpu_table(measured),
        _provider_table(measured),
        _lined_up_table(compared),
        *_operator_tables(measured, compared),
        *_first_passes(measured),
        effect_table(summary, workload),
    ]
    return [table for table in tables if table.rows]
