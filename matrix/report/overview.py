"""Builds the overview tables, with each environment's figure and verdict against the baseline.

Pasted text is the output of another tool, such as a profiler, that the user gives to `matrix diff`.
"""

import math
from dataclasses import dataclass

from matrix.compare.summary import Comparison, Measurement, SampleComparison, Summary
from matrix.metrics import METRICS
from matrix.report import phases, server_load, words
from matrix.report.sections import ReportTable
from matrix.spec.launchers import launcher_title

# With more environments than this, the overview has a row for each value of each axis. An
# axis is a setting that the spec varies.
MAX_OVERVIEW_ROWS = 12
# For each metric, the field of a measurement that estimates the same quantity.
_FIELD_BY_METRIC = {
    "latency": "median_ms",
    "p99": "p99_ms",
    "jitter": "stdev_ms",
    "load": "load_ms",
}
_FIELD_BY_METRIC |= {"first": "first_ms", "memory": "peak_memory_mb"}
_SPREAD_FIELDS = ("stdev_ms", "p95_ms", "p99_ms", "max_ms")


@dataclass(frozen=True)
class OverviewRow:
    name: str
    figure: str
    verdict: str
    comparison: Comparison | None = None

    @property
    def outputs(self) -> str:
        return outputs_word([self.comparison] if self.comparison else [])


def outputs_word(compared: list[Comparison]) -> str:
    """Returns one word for the outputs of all the comparisons: the worst result."""
    results = {
        comparison.outputs
        for comparison in compared
        if not isinstance(comparison, SampleComparison)
    }
    return words.OUTPUTS_DIFFER if "differ" in results else max(results, default="")


def _as_shown(measurement: Measurement, metric: str, scale: float) -> Measurement:
    # A server's percentiles are in the headline, and every table shows them as they were measured.
    if measurement.server:
        return measurement
    update = {key: value * scale for key in _SPREAD_FIELDS if (value := getattr(measurement, key))}
    if (key := _FIELD_BY_METRIC.get(metric)) and measurement.value:
        update[key] = measurement.value
    # Streams overlap and a paced run waits, so their frame rate does not follow from the time.
    # `measurement.lanes` has the figures of each stream, if several streams run at once.
    if metric == "throughput" and measurement.value:
        update["fps"] = 1e3 / measurement.value
        update |= {} if measurement.lanes else {"median_ms": measurement.value}
    # Only a paced run, whose inputs arrive at a fixed frame rate, has `missed_frames`.
    elif not measurement.lanes and measurement.missed_frames is None:
        is_program = measurement.models is not None and metric != "latency"
        update["median_ms"] = update.get(
            "median_ms", measurement.mean_ms if is_program else measurement.median_ms
        )
        update["fps"] = 1e3 / (update["median_ms"] or math.inf)
    return measurement.model_copy(update=update)


def with_consistent_figures(summary: Summary) -> Summary:
    """Returns a summary in which the verdict's figure replaces other estimates of that quantity.

    All tables then agree with the verdict.
    """
    measured = {
        (measurement.workload, measurement.environment): measurement
        for measurement in summary.measurements
    }
    # The machine's speed drifts during a run. The candidate's time comes from a paired ratio, which
    # cancels the drift, so the candidate's percentiles are rescaled to match that time.
    scales = {}
    for comparison in summary.comparisons if summary.metric == "latency" else ():
        if comparison.paired and comparison.baseline_value and comparison.candidate_value:
            key = "mean_ms" if comparison.by_totals or comparison.phase else "median_ms"
            old, new = (
                getattr(measured[comparison.workload, name], key)
                for name in (comparison.baseline, comparison.candidate)
            )
            ratio = comparison.candidate_value / comparison.baseline_value
            scales[comparison.workload, comparison.candidate] = ratio * old / new if new else 1
    shown = [
        _as_shown(measurement, summary.metric, scales.get(key, 1))
        for key, measurement in measured.items()
    ]
    return summary.model_copy(update={"measurements": shown})


def baseline_and_candidate_figures(summary: Summary, comparison: Comparison) -> str:
    """Returns text such as `7.81 → 15.2 ms`, or an empty string if a figure is missing."""
    if figures := server_load.headline_figures(summary, comparison):
        return figures
    for gap in (phase for phase in comparison.phases if phase.phase == comparison.phase):
        return phases.figures(gap)
    old, new = comparison.baseline_value, comparison.candidate_value
    return words.format_change(old, new, METRICS[summary.metric].unit) if old and new else ""


def title(summary: Summary, name: str, measured: list[Measurement]) -> str:
    """Returns the title line: workload, runtimes, devices, launchers and number of launches."""
    if not measured or summary.is_pasted:
        return name
    names = {measurement.environment for measurement in measured}
    environments = [
        environment for environment in summary.environments if environment.name in names
    ]
    launches = max(measurement.launches for measurement in measured)
    lists = [
        [(measurement.runtime or "").partition(" ")[0] for measurement in measured],
        [
            environment.settings.get(
                "device",
                "" if environment.settings.keys() & {"program", "server.requests"} else "cpu",
            ).upper()
            for environment in environments
        ],
        [launcher_title(environment.launcher) for environment in environments],
    ]
    launch_count = words.counted(launches, "launch") + " each" * (len(measured) > 1)
    launch_count += f" in {summary.seconds:.0f} s" if summary.seconds else ""
    listed = (", ".join(dict.fromkeys(filter(None, values))) for values in lists)
    return " · ".join(filter(None, (name, *listed, launch_count)))


def _noise(share: float) -> str:
    """Formats the noise. Noise of 100% or more is a factor, as no time can fall that far."""
    return f"±{share * 100:.1f}%" if share < 1 else f"up to {1 + share:.1f}×"


def rows(
    summary: Summary, measured: list[Measurement], compared: list[Comparison]
) -> list[OverviewRow]:
    by_candidate = {comparison.candidate: comparison for comparison in compared}
    baselines = {summary.baseline, *(comparison.baseline for comparison in compared)}
    noises = [comparison.noise for comparison in compared if comparison.noise is not None]
    baseline = "baseline" + (f" (noise {_noise(max(noises))})" if noises else "")
    # If a verdict is about the start-up or the whole run, the figure must say that it is per frame.
    by_phase = any(phases.deciding_phase(one) and len(one.phases) > 1 for one in compared)
    overview_rows = []
    for measurement in measured:
        comparison = by_candidate.get(measurement.environment)
        verdict = baseline if measurement.environment in baselines else "not compared"
        verdict = words.verdict_words(comparison) if comparison else verdict
        verdict += phases.phase_suffix(comparison) if comparison else ""
        unit = METRICS[summary.metric].unit if all(map(words.time_unit, compared)) else ""
        figure = words.quantity(measurement.value, unit) + (" per frame" if by_phase else "")
        overview_rows.append(OverviewRow(measurement.environment, figure, verdict, comparison))
    return overview_rows


def rows_without_result(summary: Summary, measured: list[Measurement]) -> list[OverviewRow]:
    names = {measurement.environment for measurement in measured}
    return [
        OverviewRow(environment.name, "-", environment.status)
        for environment in summary.environments
        if environment.name not in names and environment.status != "ok"
    ]


def table(summary: Summary, listed: list[OverviewRow], first: str = "environment") -> ReportTable:
    cells = [[row.name, row.figure, row.verdict, row.outputs] for row in listed]
    pasted = [
        comparison.measure or "total"
        for comparison in summary.comparisons
        if isinstance(comparison, SampleComparison)
    ]
    per = "request" if any(measurement.server for measurement in summary.measurements) else ""
    headers = [first, pasted[0] if pasted else METRICS[summary.metric].title_for(per)]
    headers += ["vs baseline", "outputs"]
    width = 4 if any(row.outputs for row in listed) else 3
    return ReportTable("", headers[:width], [row[:width] for row in cells])


def _largest_gap(compared: list[Comparison]) -> str:
    """Describes the largest slowdown, or else the largest speed-up."""
    gaps = [comparison for comparison in compared if words.has_gap(comparison)]
    if not gaps:
        return "-"
    largest = max(
        gaps,
        key=lambda comparison: (
            comparison.verdict == "slower",
            abs(math.log(comparison.ratio or 1)),
        ),
    )
    return f"{words.brief_verdict(largest)} on {largest.workload}"


def workload_summary_table(summary: Summary) -> ReportTable:
    """Returns a table that counts each candidate's verdicts over all workloads."""
    table_rows = []
    for name in dict.fromkeys(comparison.candidate for comparison in summary.comparisons):
        compared = sorted(
            (comparison for comparison in summary.comparisons if comparison.candidate == name),
            key=words.urgency_key,
        )
        tally = words.count_labels(map(words.verdict_label, compared))
        table_rows.append([name, tally, _largest_gap(compared), outputs_word(compared)])
    return ReportTable(
        "", ["environment", "over the workloads", "largest gap", "outputs"], table_rows
    )


def uncompared_table(summary: Summary) -> ReportTable:
    """Returns a table of each workload's figures, for a run that has no verdicts."""
    metric = METRICS[summary.metric]
    table_rows = [
        [
            measurement.workload,
            measurement.environment,
            words.quantity(measurement.value, metric.unit),
        ]
        for measurement in summary.measurements
    ]
    return ReportTable("", ["workload", "environment", metric.title], table_rows)


def statistics_table(measured: list[Measurement]) -> ReportTable:
    columns = {
        "time": "median_ms", "std dev": "stdev_ms", "p95": "p95_ms", "p99": "p99_ms",
        "max": "max_ms", "FPS": "fps", "load": "load_ms", "first run": "first_ms",
        "peak MiB": "peak_memory_mb",
    }  # fmt: skip
    if any(measurement.server for measurement in measured):
        renamed = {"time": "p50", "load": "start-up", "first run": "first request"}
        columns = {renamed.get(name, name): key for name, key in columns.items() if key != "fps"}
    filled = {
        header: key
        for header, key in columns.items()
        if any(getattr(measurement, key) is not None for measurement in measured)
    }
    table_rows = [
        [
            measurement.environment,
            *(words.number(getattr(measurement, key)) for key in filled.values()),
            str(measurement.spikes),
        ]
        for measurement in measured
    ]
    return ReportTable(
        "Figures", ["times in ms", *filled, "outliers"], table_rows, is_secondary=True
    )
