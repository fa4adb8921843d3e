"""Builds the tables that only some runs have data for, such as precision, energy and GPU use."""

from dataclasses import replace

from matrix.compare.summary import Agreement, Comparison, Measurement, Placement, Summary
from matrix.report import words
from matrix.report.axis_effects import effect_table
from matrix.report.gap_breakdown import OUTSIDE_INFERENCE
from matrix.report.sections import ReportTable
from matrix.report.server_load import server_tables
from matrix.report.words import number, percent

_MAX_NODES, _MAX_FUSIONS, _MAX_COLUMNS = 4, 6, 8
# These settings tell a runtime how to rewrite the graph.
_REWRITE_SETTINGS = ("options.graph_optimization_level", "options.fusion", "options.optimization.")


def _predictions(agreement: Agreement) -> str:
    parts = []
    if agreement.boxes:
        parts.append(f"{agreement.matched_boxes} of {agreement.boxes} boxes")
    if agreement.top_1 is not None:
        parts.append(f"top-1 {percent(agreement.top_1)}, top-5 {percent(agreement.top_5)}")
    return "; ".join(parts) or "-"


def _precision_table(measured: list[Measurement], compared: list[Comparison]) -> ReportTable:
    """Returns a table of the speed, file size and error of each precision."""
    by_candidate = {comparison.candidate: comparison for comparison in compared}
    headers = [
        "environment",
        "precision",
        "speed",
        "file",
        "error",
        "allowed",
        "cosine",
        "predictions that match",
    ]
    rows = []
    for measurement in (
        measured
        if any(measurement.precision not in (None, "fp32") for measurement in measured)
        else []
    ):
        comparison = by_candidate.get(measurement.environment)
        agreement = (comparison and comparison.agreement) or Agreement(outputs="unchecked")
        rows.append(
            [
                *(measurement.environment, measurement.precision or "unchanged"),
                words.brief_verdict(comparison) if comparison else "baseline",
                words.file_size(measurement.model_bytes),
                *map(words.precise_percent, (agreement.error, agreement.allowed)),
                "-" if agreement.cosine is None else f"{agreement.cosine:.5f}",
                _predictions(agreement),
            ]
        )
    return _without_empty_columns(ReportTable("Precision", headers, rows))


def _energy_table(measured: list[Measurement]) -> ReportTable:
    rows = [
        [
            measurement.environment,
            *map(number, (energy.joules, energy.fps_per_watt, energy.watts, energy.idle_watts)),
            f"not measured: {energy.not_measured}"
            if energy.not_measured
            else ", ".join(energy.counters),
        ]
        for measurement in measured
        if (energy := measurement.energy)
    ]
    is_server = any(measurement.server for measurement in measured)
    units = (
        ("J per request", "requests per J") if is_server else ("J per inference", "FPS per watt")
    )
    headers = ["environment", *units, "watts", "idle watts", "counters"]
    return ReportTable("Energy", headers, rows)


def _gpu_table(measured: list[Measurement]) -> ReportTable:
    rows = [
        [
            measurement.environment,
            *map(number, (gpu.peak_memory_mb, gpu.clock_mhz, gpu.memory_clock_mhz)),
            "-"
            if gpu.throttled is None
            else ", ".join(f"{why} {percent(share)}" for why, share in gpu.throttled.items())
            or "no",
        ]
        for measurement in measured
        if (gpu := measurement.gpu)
    ]
    return ReportTable("GPU", ["under load", "GPU MiB", "MHz", "memory MHz", "throttled"], rows)


def _nodes(placement: Placement) -> str:
    named = ", ".join(placement.nodes[:_MAX_NODES]) + (
        ", ..." if len(placement.nodes) > _MAX_NODES else ""
    )
    return (
        f"{len(placement.nodes)} ({percent(placement.node_share)}): {named}"
        if placement.nodes
        else "-"
    )


def _provider_table(measured: list[Measurement]) -> ReportTable:
    rows = [
        [
            *(
                measurement.environment,
                placement.provider,
                str(placement.layers),
                percent(placement.share),
            ),
            _nodes(placement),
        ]
        for measurement in measured
        if measurement.operators
        and {placement.provider for placement in measurement.operators.placements} - {"CPU", ""}
        for placement in measurement.operators.placements
    ]
    return ReportTable(
        "Providers", ["environment", "ran on", "layers", "layer time", "nodes"], rows
    )


def _matched_layers_table(compared: list[Comparison]) -> ReportTable:
    rows = [
        [comparison.candidate, percent(comparison.lined_up_share)]
        for comparison in compared
        if comparison.lined_up_share is not None
        and any(difference.key == "engine" for difference in comparison.differences)
    ]
    headers = ["environment", "layer time matched to the baseline's"]
    return ReportTable("Layers matched between runtimes", headers, rows, is_secondary=True)


def _operator_tables(measured: list[Measurement], compared: list[Comparison]) -> list[ReportTable]:
    """Returns tables of operator counts and fusions, if the model or a rewrite setting varies."""
    rewrites_differ = any(
        d.key.startswith(_REWRITE_SETTINGS)
        for comparison in compared
        for d in comparison.differences
    )
    model_differs = any(d.key == "model" for comparison in compared for d in comparison.differences)
    counted = {
        measurement.environment: measurement.operators
        for measurement in measured
        if measurement.operators
    }
    if not counted or not (rewrites_differ or model_differs):
        return []
    shown = dict(list(counted.items())[:_MAX_COLUMNS])
    models: dict[str, dict[str, int]] = {}
    for name, operators in shown.items():
        if operators.before not in models.values():
            models[f"in the model of {name}"] = operators.before
    headers = [*(models if len(models) > 1 else ["in the model"]), *shown]
    columns = [*models.values(), *(operators.after for operators in shown.values())]
    counts = [
        [operator, *(str(column.get(operator, "-")) for column in columns)]
        for operator in dict.fromkeys(operator for column in columns for operator in column)
        if len({column.get(operator) for column in columns}) > 1
    ]
    counts += [["total", *(str(sum(column.values())) for column in columns)]] if counts else []
    fusions = [
        [name, fusion.nodes, fusion.into, str(fusion.count)]
        for name, operators in shown.items()
        for fusion in operators.fusions[:_MAX_FUSIONS]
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


def _stream_table(measured: list[Measurement]) -> ReportTable:
    rows = [
        [
            measurement.environment,
            stream.model,
            number(stream.mean_ms),
            number(stream.alone_ms),
            number(stream.fps),
        ]
        for measurement in measured
        for stream in measurement.lanes or []
    ]
    return ReportTable(
        "Models running at the same time", ["environment", "model", "ms", "ms alone", "FPS"], rows
    )


def _stage_table(measured: list[Measurement]) -> ReportTable:
    names = ["preprocess", "inference", "postprocess"]
    rows = [
        [
            measurement.environment,
            *(number(measurement.stages_ms.get(name)) for name in names),
        ]
        for measurement in measured
        if measurement.stages_ms
    ]
    return ReportTable("Stages", ["mean ms", *names], rows)


def _frame_table(measured: list[Measurement]) -> ReportTable:
    rows = []
    for measurement in (measurement for measurement in measured if measurement.models):
        rows += [
            [measurement.environment, model.name, number(model.ms), f"{model.calls:.3g}"]
            for model in measurement.models or ()
        ]
        rows.append(
            [measurement.environment, OUTSIDE_INFERENCE, number(measurement.between_models_ms), "-"]
        )
    return ReportTable("Time per frame", ["environment", "part of a frame", "ms", "calls"], rows)


def _pace_table(measured: list[Measurement]) -> ReportTable:
    rows = [
        [
            measurement.environment,
            f"{measurement.missed_frames} of {measurement.samples + measurement.missed_frames}",
            percent(measurement.idle_cpu_cores),
            number(measurement.cpu_ms),
        ]
        for measurement in measured
        if measurement.missed_frames is not None
    ]
    return ReportTable(
        "Pace", ["environment", "missed frames", "CPU while idle", "CPU ms per frame"], rows
    )


def _first_pass_tables(measured: list[Measurement]) -> list[ReportTable]:
    """Returns two tables of first-pass times: by environment, and by input shape."""
    several = {
        measurement.environment: measurement.first_pass
        for measurement in measured
        if len(measurement.first_pass) > 1 and not measurement.server
    }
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
        ReportTable(
            "First pass", ["first pass", "inputs", "min ms", "max ms", "slowest input"], rows
        ),
        ReportTable(
            "First pass of each input", ["first pass ms", *several], shapes, is_secondary=True
        ),
    ]


def _throttling_table(measured: list[Measurement]) -> ReportTable:
    rows = [
        [measurement.environment, percent(measurement.throttled_share)]
        for measurement in measured
        if measurement.throttled_share
    ]
    return ReportTable("CPU quota", ["environment", "time throttled"], rows)


def _without_empty_columns(table: ReportTable) -> ReportTable:
    filled = [n for n in range(len(table.headers)) if any(row[n] != "-" for row in table.rows)]
    headers, *rows = ([row[n] for n in filled] for row in (table.headers, *table.rows))
    return replace(table, headers=headers, rows=rows)


def extra_tables(summary: Summary, workload: str) -> list[ReportTable]:
    """Returns the tables that have at least one row for this workload."""
    measured = [
        measurement for measurement in summary.measurements if measurement.workload == workload
    ]
    tables = [
        make(measured)
        for make in (_frame_table, _stream_table, _stage_table, _pace_table, _throttling_table)
    ]
    compared = [comparison for comparison in summary.comparisons if comparison.workload == workload]
    tables += [
        *server_tables(measured, compared),
        _precision_table(measured, compared),
        _energy_table(measured),
        _gpu_table(measured),
        _provider_table(measured),
        _matched_layers_table(compared),
        *_operator_tables(measured, compared),
        *_first_pass_tables(measured),
        effect_table(summary, workload),
    ]
    return [table for table in tables if table.rows]
