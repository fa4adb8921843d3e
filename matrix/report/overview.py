"""Each environment's figure, and how it stands against the baseline."""

import math
from dataclasses import dataclass

from matrix.compare.summary import Comparison, Measurement, SampleComparison, Summary
from matrix.metrics import METRICS
from matrix.report import phases, words
from matrix.report.sections import ReportTable
from matrix.spec.launchers import launcher_title

# Environments beyond this many are summed up by axis.
MAX_OVERVIEW_ROWS = 12
# The figures that a metric, where it is the run's, already gives.
_OF_METRIC = {"latency": "median_ms", "p99": "p99_ms", "jitter": "stdev_ms", "load": "load_ms"}
_OF_METRIC |= {"first": "first_ms", "memory": "peak_memory_mb"}
_SPREAD = ("stdev_ms", "p95_ms", "p99_ms", "max_ms")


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
    found = {item.outputs for item in compared if not isinstance(item, SampleComparison)}
    return words.OUTPUTS_DIFFER if "differ" in found else max(found, default="")


def _as_shown(item: Measurement, metric: str, scale: float) -> Measurement:
    update = {key: value * scale for key in _SPREAD if (value := getattr(item, key))}
    if (key := _OF_METRIC.get(metric)) and item.value:
        update[key] = item.value
    # Lanes overlap and a paced run waits, so there the rate does not follow from the time.
    if metric == "throughput" and item.value:
        update["fps"] = 1e3 / item.value
        update |= {} if item.lanes else {"median_ms": item.value}
    elif not item.lanes and item.missed_frames is None:
        is_program = item.models is not None and metric != "latency"
        update["median_ms"] = update.get(
            "median_ms", item.mean_ms if is_program else item.median_ms
        )
        update["fps"] = 1e3 / (update["median_ms"] or math.inf)
    return item.model_copy(update=update)


def with_consistent_figures(summary: Summary) -> Summary:
    """The verdict's figure replaces any other estimate of the same thing, for every table."""
    measured = {(item.workload, item.environment): item for item in summary.measurements}
    # A candidate's percentiles get the correction for drift that its time has.
    scales = {}
    for found in summary.comparisons if summary.metric == "latency" else ():
        if found.paired and found.baseline_value and found.candidate_value:
            key = "mean_ms" if found.by_totals or found.phase else "median_ms"
            old, new = (
                getattr(measured[found.workload, name], key)
                for name in (found.baseline, found.candidate)
            )
            ratio = found.candidate_value / found.baseline_value
            scales[found.workload, found.candidate] = ratio * old / new if new else 1
    shown = [_as_shown(item, summary.metric, scales.get(key, 1)) for key, item in measured.items()]
    return summary.model_copy(update={"measurements": shown})


def baseline_and_candidate_figures(summary: Summary, found: Comparison) -> str:
    for gap in (own for own in found.phases if own.phase == found.phase):
        return phases.figures(gap)
    old, new = found.baseline_value, found.candidate_value
    return words.format_change(old, new, METRICS[summary.metric].unit) if old and new else ""


def title(summary: Summary, name: str, measured: list[Measurement]) -> str:
    if not measured or summary.is_pasted:
        return name
    names = {measurement.environment for measurement in measured}
    environments = [item for item in summary.environments if item.name in names]
    launches = max(measurement.launches for measurement in measured)
    lists = [
        [(measurement.runtime or "").partition(" ")[0] for measurement in measured],
        [
            item.settings.get("device", "" if "program" in item.settings else "cpu").upper()
            for item in environments
        ],
        [launcher_title(item.launcher) for item in environments],
    ]
    effort = words.counted(launches, "launch")
    effort += f" in {summary.seconds:.0f} s" if summary.seconds else ""
    listed = (", ".join(dict.fromkeys(filter(None, values))) for values in lists)
    return " · ".join(filter(None, (name, *listed, effort)))


def _noise(share: float) -> str:
    """No time falls by more than 100%."""
    return f"±{share * 100:.1f}%" if share < 1 else f"up to {1 + share:.1f}×"


def rows(
    summary: Summary, measured: list[Measurement], compared: list[Comparison]
) -> list[OverviewRow]:
    by_candidate = {item.candidate: item for item in compared}
    baselines = {summary.baseline, *(item.baseline for item in compared)}
    noises = [item.noise for item in compared if item.noise is not None]
    baseline = "baseline" + (f" (noise {_noise(max(noises))})" if noises else "")
    # A verdict on the start-up or the whole run would not match a bare time.
    by_phase = any(map(phases.deciding_phase, compared))
    found = []
    for item in measured:
        comparison = by_candidate.get(item.environment)
        verdict = baseline if item.environment in baselines else "not compared"
        verdict = words.verdict_words(comparison) if comparison else verdict
        verdict += phases.phase_suffix(comparison) if comparison else ""
        unit = METRICS[summary.metric].unit if all(map(words.time_unit, compared)) else ""
        figure = words.quantity(item.value, unit) + (" a frame" if by_phase else "")
        found.append(OverviewRow(item.environment, figure, verdict, comparison))
    return found


def rows_without_result(summary: Summary, measured: list[Measurement]) -> list[OverviewRow]:
    names = {item.environment for item in measured}
    return [
        OverviewRow(item.name, "-", item.status)
        for item in summary.environments
        if item.name not in names and item.status != "ok"
    ]


def table(summary: Summary, listed: list[OverviewRow], first: str = "environment") -> ReportTable:
    cells = [[row.name, row.figure, row.verdict, row.outputs] for row in listed]
    pasted = [i.measure or "total" for i in summary.comparisons if isinstance(i, SampleComparison)]
    headers = [first, pasted[0] if pasted else METRICS[summary.metric].title]
    headers += ["vs baseline", "outputs"]
    width = 4 if any(row.outputs for row in listed) else 3
    return ReportTable("", headers[:width], [row[:width] for row in cells])


def _furthest(compared: list[Comparison]) -> str:
    """The largest slowdown, or else the largest gain."""
    gaps = [item for item in compared if words.has_gap(item)]
    if not gaps:
        return "-"
    found = max(gaps, key=lambda i: (i.verdict == "slower", abs(math.log(i.ratio or 1))))
    return f"{words.brief_verdict(found)} on {found.workload}"


def workload_summary_table(summary: Summary) -> ReportTable:
    found = []
    for name in dict.fromkeys(item.candidate for item in summary.comparisons):
        own = sorted((i for i in summary.comparisons if i.candidate == name), key=words.urgency_key)
        tally = words.count_labels(map(words.verdict_label, own))
        found.append([name, tally, _furthest(own), outputs_word(own)])
    return ReportTable("", ["environment", "over the workloads", "furthest", "outputs"], found)


def uncompared_table(summary: Summary) -> ReportTable:
    """Each workload's figure, where there is no verdict to sum up."""
    metric = METRICS[summary.metric]
    found = [
        [item.workload, item.environment, words.quantity(item.value, metric.unit)]
        for item in summary.measurements
    ]
    return ReportTable("", ["workload", "environment", metric.title], found)


def statistics_table(measured: list[Measurement]) -> ReportTable:
    columns = {
        "time": "median_ms", "std dev": "stdev_ms", "p95": "p95_ms", "p99": "p99_ms",
        "max": "max_ms", "FPS": "fps", "load": "load_ms", "first run": "first_ms",
        "peak MiB": "peak_memory_mb",
    }  # fmt: skip
    known = {
        header: key
        for header, key in columns.items()
        if any(getattr(item, key) is not None for item in measured)
    }
    found = [
        [
            item.environment,
            *(words.number(getattr(item, key)) for key in known.values()),
            str(item.spikes),
        ]
        for item in measured
    ]
    return ReportTable("Figures", ["times in ms", *known, "outliers"], found, is_secondary=True)
