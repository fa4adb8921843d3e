"""Describes how a server answered its load: latency, throughput, errors and costs."""

from collections.abc import Iterator

from matrix.compare.summary import Comparison, LoadFigures, Measurement, ServerFigures, Summary
from matrix.metrics import MIN_SAMPLES_FOR_P99
from matrix.report import gap_breakdown, words
from matrix.report.sections import ReportSection, ReportTable, optional_section
from matrix.report.words import format_change, number

_TOO_FEW = "too few"


def _sides(summary: Summary, comparison: Comparison) -> list[Measurement]:
    """Returns the baseline's and the candidate's measurement, or nothing if one is no server."""
    measured = {m.environment: m for m in summary.measurements if m.workload == comparison.workload}
    sides = [measured.get(name) for name in (comparison.baseline, comparison.candidate)]
    servers = [side for side in sides if side and side.server]
    return servers if len(servers) == 2 else []


def _servers(measured: list[Measurement]) -> list[ServerFigures]:
    return [measurement.server for measurement in measured if measurement.server]


def headline_figures(summary: Summary, comparison: Comparison) -> str:
    """Returns text such as `mean 84 → 244 ms, p50 81 → 236 ms, p99 110 → 402 ms`.

    The first pair of figures has the verdict's ratio. Other work than a server gives no text.
    """
    servers = _servers(_sides(summary, comparison))
    if not servers or comparison.metric not in ("latency", "throughput"):
        return ""
    is_latency = comparison.metric == "latency"
    old, new = (
        server.sustained if comparison.sustained and server.sustained else server
        for server in servers
    )
    before, after = (
        load.mean_ms if is_latency else 1e3 / load.requests_per_second for load in (old, new)
    )
    if comparison.ratio:
        before = before if comparison.sustained else comparison.baseline_value or before
        after = before * comparison.ratio
    if not is_latency:
        return format_change(1e3 / before, 1e3 / after, "requests a second")
    mean = format_change(before, after, "ms")
    typical = f"mean {mean}, p50 {format_change(old.median_ms, new.median_ms, 'ms')}"
    if old.p99_ms is None or new.p99_ms is None:
        return f"{typical}, too few requests for a p99"
    return f"{typical}, p99 {format_change(old.p99_ms, new.p99_ms, 'ms')}"


def _errors(figures: LoadFigures) -> str:
    """Returns the number of errors, with the statuses and failures that are no success."""
    failed = [name for name in figures.statuses if not name.startswith("2")]
    causes = f" ({words.abbreviated_list(failed)})" if failed else ""
    return f"{figures.errors:,} of {figures.requests:,}{causes}" if figures.errors else "none"


def _load_lines(sides: list[Measurement]) -> Iterator[str]:
    old, new = _servers(sides)
    rate = format_change(old.requests_per_second, new.requests_per_second, "requests a second")
    errors = f"errors: {_errors(old)} → {_errors(new)}" if old.errors or new.errors else "no errors"
    yield f"{rate}, {errors}"
    costs = {
        "CPU time": (old.cpu_ms, new.cpu_ms, "ms per request"),
        "peak memory": (sides[0].peak_memory_mb, sides[1].peak_memory_mb, "MiB"),
    }
    yield ", ".join(f"{name} {format_change(*cost)}" for name, cost in costs.items() if all(cost))
    for before, after in zip(old.by_request, new.by_request, strict=False):
        if before.first_byte_ms and after.first_byte_ms:
            change = format_change(before.first_byte_ms, after.first_byte_ms, "ms")
            yield f"time to first byte of {before.request}: p50 {change}"
    if old.sustained and new.sustained:
        before_load, after_load = old.sustained, new.sustained
        median = format_change(before_load.median_ms, after_load.median_ms, "ms")
        rate = format_change(before_load.requests_per_second, after_load.requests_per_second, "")
        yield f"sustained load: p50 {median}, {rate} requests a second"


def load_sections(summary: Summary, comparison: Comparison) -> list[ReportSection]:
    """Returns the section Load, or nothing if the work is no server."""
    sides = _sides(summary, comparison)
    return optional_section("Load", _load_lines(sides) if sides else [])


def _p99(value: float | None) -> str:
    return _TOO_FEW if value is None else number(value)


def _load_table(title: str, loads: dict[str, LoadFigures]) -> ReportTable:
    rows = [
        [
            *(name, f"{load.requests:,}", f"{load.errors:,}", number(load.requests_per_second)),
            *(number(load.median_ms), _p99(load.p99_ms)),
            *(number(load.cpu_ms), number(load.generator_cpu_ms)),
        ]
        for name, load in loads.items()
    ]
    headers = [title.lower(), "requests", "errors", "per second", "p50 ms", "p99 ms", "CPU ms"]
    return ReportTable(title, [*headers, "generator CPU ms"], rows, is_secondary=True)


def _request_table(servers: dict[str, ServerFigures]) -> ReportTable:
    listed = [(name, figures) for name in servers for figures in servers[name].by_request]
    is_streamed = any(figures.first_byte_ms for _, figures in listed)
    rows = [
        [
            *(name, figures.request, number(figures.median_ms), _p99(figures.p99_ms)),
            *[number(figures.first_byte_ms)] * is_streamed,
        ]
        for name, figures in listed
        if is_streamed or len(listed) > len(servers)
    ]
    headers = ["environment", "request", "p50 ms", "p99 ms", *["first byte ms"] * is_streamed]
    return ReportTable("Each request", headers, rows, is_secondary=True)


def _parts_table(compared: list[Comparison]) -> ReportTable:
    rows = [
        [
            *(comparison.candidate, gap_breakdown.label(part)),
            *(number(part.baseline_ms), number(part.candidate_ms)),
        ]
        for comparison in compared
        for part in comparison.parts
        if part.kind
    ]
    headers = ["candidate", "part of the latency", "baseline ms", "candidate ms"]
    return ReportTable("Parts of the latency", headers, rows, is_secondary=True)


def server_tables(measured: list[Measurement], compared: list[Comparison]) -> list[ReportTable]:
    """Returns the tables of the timed blocks, the sustained load, each request and each part."""
    servers = {m.environment: m.server for m in measured if m.server}
    sustained = {name: server.sustained for name, server in servers.items() if server.sustained}
    return [
        _load_table("Timed blocks", dict(servers)),
        _load_table("Sustained load", sustained),
        _request_table(servers),
        _parts_table(compared),
    ]


def method_sentences(summary: Summary) -> list[str]:
    """Returns the sentences that say what a server's figures mean."""
    if not _servers(summary.measurements):
        return []
    has_parts = any(part.kind for comparison in summary.comparisons for part in comparison.parts)
    split = (
        "The parts of the latency were timed in a separate launch, and are scaled to the timed "
        "latency. The time in a queue is the time outside the models under load, minus that time "
        "for a request alone."
    )
    return [
        "A latency is the time until the last byte of a successful response. An error has no "
        f"latency. A p99 needs {MIN_SAMPLES_FOR_P99} successful requests. The ratio compares "
        "mean latencies, so it can differ from the ratio of the medians (p50).",
        "CPU time is per request, and covers all the server's processes. The load generator's "
        "CPU time is measured separately. In a sustained load, the server is never paused.",
        *[split] * has_parts,
    ]
