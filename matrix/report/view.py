"""What a report says, as plain text in tables. A rendering only lays it out and escapes it."""

import math
import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from matrix.compare.layers import by_operator
from matrix.compare.summary import Comparison, Measurement, SampleComparison, Summary
from matrix.investigate.findings import Explanation
from matrix.metrics import METRICS
from matrix.report import words
from matrix.report.extra_tables import extra_tables
from matrix.report.tables import Evidence, Table
from matrix.report.text import shortened
from matrix.report.words import number, percent, quantity
from matrix.spec.launchers import launcher_title


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    overview: Table
    figures: Table
    # Only those that this run has figures for: streams, stages, pace and so on.
    extras: list[Table]
    comparisons: list[Comparison]


@dataclass(frozen=True)
class Report:
    summary: Summary
    findings: list[str]
    workloads: list[Workload]
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    evidence: Evidence | None = None
    # Reasons to doubt the findings. They are shown beside them.
    warnings: list[str] = field(default_factory=list)

    @property
    def comparisons(self) -> list[Comparison]:
        """The one that most needs attention first."""
        return sorted(self.summary.comparisons, key=urgency)

    @property
    def tally(self) -> str:
        verdicts = Counter(map(words.standing, self.comparisons))
        parts = [f"{count} {verdict}" for verdict, count in verdicts.items()]
        differing = sum(comparison.outputs == "differ" for comparison in self.comparisons)
        parts += [f"outputs differ in {differing}"] if differing else []
        total = verdicts.total()
        return f"Of {total} comparisons: {', '.join(parts)}." if total > 1 else ""


def urgency(comparison: Comparison) -> tuple[int, float]:
    rank = {"slower": 0, "faster": 2, "inconclusive": 3}.get(comparison.verdict, 4)
    size = abs(math.log(comparison.ratio or 1)) if rank < 3 else 0
    return min(rank, 1) if comparison.outputs == "differ" else rank, -size


def _listed(values: Iterable[str | None]) -> str:
    return ", ".join(dict.fromkeys(filter(None, values)))


def _title(summary: Summary, workload: str, measured: list[Measurement]) -> str:
    names = {measurement.environment for measurement in measured}
    environments = [item for item in summary.environments if item.name in names]
    launches = max(measurement.launches for measurement in measured)
    parts = [
        workload,
        _listed((measurement.runtime or "").partition(" ")[0] for measurement in measured),
        _listed(
            item.settings.get("device", "" if "program" in item.settings else "cpu").upper()
            for item in environments
        ),
        _listed(launcher_title(item.launcher) for item in environments),
        words.counted(launches, "launch")
        + (f" in {summary.seconds:.0f} s" if summary.seconds else ""),
    ]
    return " · ".join(filter(None, parts))


def _overview(summary: Summary, measured: list[Measurement], compared: list[Comparison]) -> Table:
    metric = METRICS[summary.metric]
    by_candidate = {comparison.candidate: comparison for comparison in compared}
    noises = [comparison.noise for comparison in compared if comparison.noise is not None]
    rows = []
    for measurement in measured:
        standing = ["not compared", ""]
        if comparison := by_candidate.get(measurement.environment):
            standing = [words.verdict_words(comparison), comparison.outputs]
        elif measurement.environment in {summary.baseline, *(c.baseline for c in compared)}:
            noise = f" (noise ±{max(noises) * 100:.1f}%)" if noises else ""
            standing = [f"baseline{noise}", ""]
        rows.append([measurement.environment, quantity(measurement.value, metric.unit), *standing])
    return Table("", ["environment", metric.title, "vs baseline", "outputs"], rows)


def _figures(measured: list[Measurement]) -> Table:
    columns = {
        "median": "median_ms", "mean": "mean_ms", "dev": "stdev_ms", "p95": "p95_ms",
        "p99": "p99_ms", "max": "max_ms", "FPS": "fps", "load": "load_ms", "first": "first_ms",
        "peak MiB": "peak_memory_mb",
    }  # fmt: skip
    rows = [
        [
            item.environment,
            *(number(getattr(item, name)) for name in columns.values()),
            str(item.spikes),
        ]
        for item in measured
    ]
    return Table("Figures", ["times in ms", *columns, "spikes"], rows)


def _layer_ms(value: float | None) -> str:
    return "unknown" if value is None else number(value)


def layer_table(comparison: Comparison, limit: int | None = None) -> Table:
    layers = comparison.layers[:limit]
    on_devices = {layer.candidate_provider for layer in comparison.layers}
    on_devices |= {layer.baseline_provider for layer in comparison.layers}
    columns = {
        "layer": [layer.name for layer in layers],
        "operator": [layer.op for layer in layers],
        "baseline ms": [_layer_ms(layer.baseline_ms) for layer in layers],
        "candidate ms": [_layer_ms(layer.candidate_ms) for layer in layers],
    }
    if any(layer.low_ms is not None for layer in layers):
        columns["change ms"] = [f"[{number(i.low_ms)}, {number(i.high_ms)}]" for i in layers]
    columns["share"] = [percent(layer.share) for layer in layers]
    if on_devices - {None, "CPU", "OpenVINO"} or len(on_devices - {None}) > 1:
        columns["ran on"] = [
            f"{layer.baseline_provider or '-'} → {layer.candidate_provider or '-'}"
            for layer in layers
        ]
    return Table("Layers", list(columns), list(map(list, zip(*columns.values(), strict=True))))


def operator_table(comparison: Comparison, limit: int | None = None) -> Table:
    """Empty where it would only repeat the layers."""
    operators = by_operator(comparison.layers)
    adds_up = any(item.op and item.layers > 1 for item in operators)
    rows = [
        [
            *(item.op or "-", str(item.layers), number(item.baseline_ms)),
            *(number(item.candidate_ms), percent(item.share)),
        ]
        for item in (operators[:limit] if adds_up else [])
    ]
    return Table("Operators", ["operator", "layers", "baseline ms", "candidate ms", "share"], rows)


def difference_table(comparison: Comparison, limit: int | None = None) -> Table:
    rows = [
        [difference.key, difference.baseline or "-", difference.candidate or "-"]
        for difference in comparison.differences[:limit]
    ]
    return Table("What differs", ["", comparison.baseline, comparison.candidate], rows)


def explain_command(pair: Comparison | Explanation, spec: str) -> str:
    return shlex.join(["matrix", "explain", spec, pair.baseline, pair.candidate])


def _workload(summary: Summary, name: str) -> Workload:
    measured = [item for item in summary.measurements if item.workload == name]
    compared = [item for item in summary.comparisons if item.workload == name]
    if any(isinstance(comparison, SampleComparison) for comparison in compared):
        totals = [[item.environment, quantity(item.mean_ms, "ms")] for item in measured]
        overview = Table("", ["source", "total"], totals)
        return Workload(name, name, overview, Table("Figures", [], []), [], compared)
    return Workload(
        name,
        _title(summary, name, measured),
        _overview(summary, measured, compared),
        _figures(measured),
        extra_tables(summary, name),
        compared,
    )


def _notes(summary: Summary) -> list[str]:
    notes = [f"{item.name}: {note}" for item in summary.environments for note in item.notes]
    shapes: dict[str, list[str]] = {}
    for item in summary.measurements:
        shapes.setdefault(item.workload, []).extend(first.inputs for first in item.first_pass)
    given = dict.fromkeys(item.settings.get("inputs") for item in summary.environments)
    origin = f", from {shortened(' or '.join(filter(None, given)), 80)}" if any(given) else "."
    inputs = [
        f"Inputs of {name}: {'; '.join(list(dict.fromkeys(seen))[:4])}{origin}"
        for name, seen in shapes.items()
        if seen
    ]
    return [*inputs, *summary.notes, *notes]


def build_report(summary: Summary, evidence: Evidence | None = None) -> Report:
    names = list(dict.fromkeys(item.workload for item in summary.measurements))
    names = names or list(dict.fromkeys(item.workload for item in summary.comparisons))
    findings = [
        words.finding(comparison, summary.tolerance, name_workload=len(names) > 1)
        for comparison in sorted(summary.comparisons, key=urgency)
    ]
    baseline = next(item for item in summary.environments if item.name == summary.baseline)
    if not findings:
        why = "the baseline did not run" if baseline.status != "ok" else "only one environment ran"
        findings = [f"Nothing was compared: {why}."]
    if summary.interrupted:
        findings.insert(
            0, "The run has not finished. What was measured is kept, and --resume goes on."
        )
    problems = [
        f"{item.name} {'failed' if item.status == 'failed' else 'was skipped'}: {item.error}"
        for item in summary.environments
        if item.status != "ok"
    ]
    workloads = [_workload(summary, name) for name in names]
    return Report(
        summary, findings, workloads, problems, _notes(summary), evidence, summary.warnings
    )
