"""Reads the settings and the summary that OpenVINO's benchmark_app prints."""

import re

from matrix.errors import MatrixError
from matrix.share.pasted.reader import (
    BATCH,
    CONCURRENCY,
    SHAPES,
    LatencyStatistic,
    PastedResult,
    PastedText,
    concurrency_label,
    set_timing_tool,
)
from matrix.share.pasted.units import NUMBER, UNIT, to_ms

_TIME = rf":\s*({NUMBER}) ?({UNIT})"
_STEP = re.compile(r"\[Step \d+/11\] .*")
_COUNT = re.compile(r"Count:\s*(\d{1,12}) iterations")
_DURATION = re.compile(rf"Duration{_TIME}")
_THROUGHPUT = re.compile(rf"Throughput:\s*({NUMBER}) FPS")
_HEADING = re.compile(r"Latency:.*")
_GROUPS = re.compile(r"Latency for each data shape group:")
_STATISTIC_LINES = {
    LatencyStatistic.MEAN: re.compile(rf"(?:Average|AVG|Avg){_TIME}"),
    # Before 2022, only the median was printed, with the label `Latency`.
    LatencyStatistic.MEDIAN: re.compile(rf"(?:Median|Latency){_TIME}"),
}
_REQUESTS = re.compile(
    r"\[Step 10/11\] .*inference (?:synchronously|asynchronously, (\d{1,9}) inference requests).*"
)
_BATCH = re.compile(r"(?:Model|Network) batch size: (\d+)")
_SHAPE = re.compile(r"(\S+) \(node: .*\) : \w+ / \S+ / (\[.*\])")
_BUILD = re.compile(r"Build \.{3,} (\S+)")
_DEVICES = re.compile(r"Execution Devices: ?\[(.*)\]")
_PROPERTY = re.compile(r"([A-Z]+(?:_[A-Z]+)+|AFFINITY): (.+)")
_IGNORED_LINE = re.compile(rf"Latency:|(?:Min|MIN|Max|MAX|\(?\d+ percentile\)?){_TIME}")


def _is_benchmark_app_output(paste: PastedText) -> bool:
    """Recognises benchmark_app. A latency and a throughput alone could come from any program."""
    has_heading = paste.has_match(_HEADING) and all(map(paste.has_match, _STATISTIC_LINES.values()))
    beside_count = paste.has_match(_COUNT) and any(
        map(paste.has_match, (_DURATION, _HEADING, _THROUGHPUT))
    )
    return has_heading or beside_count or paste.has_match(_STEP)


def _discard_shape_groups(paste: PastedText) -> None:
    """Discards the statistics that -pcseq repeats for each shape."""
    for start, _ in paste.matches(_GROUPS):
        end = next((n for n, _ in paste.matches(_THROUGHPUT) if n > start), None)
        paste.consume_lines(n for n in paste.lines if start <= n and (end is None or n < end))


def _conditions(paste: PastedText, latency_ms: float) -> dict[str, str]:
    conditions = {}
    count, duration = paste.consume_single_match(_COUNT), paste.consume_single_match(_DURATION)
    if requests := paste.consume_single_match(_REQUESTS):
        conditions[CONCURRENCY] = concurrency_label(int(requests[1] or 1))
    elif count and duration and latency_ms and float(duration[1]):
        conditions[CONCURRENCY] = concurrency_label(
            int(count[1]) * latency_ms / to_ms(duration[1], duration[2])
        )
    for batch in paste.consume_matches(_BATCH):
        conditions[BATCH] = batch[1]
    # The ports are listed again after reshaping, and the last listing wins.
    if shapes := {port[1]: port[2] for port in paste.consume_matches(_SHAPE)}:
        conditions[SHAPES] = " ".join(sorted(shapes.values()))
    return conditions


def _normalise_setting(value: str) -> str:
    """Normalises a value: releases write `PerformanceMode.LATENCY` or `LATENCY`, `True` or
    `YES`.
    """
    value = re.sub(r"^[A-Z][A-Za-z]+\.(?=[A-Z])", "", value)
    return {"True": "YES", "False": "NO"}.get(value, value)


def _facts(paste: PastedText) -> dict[str, str]:
    facts = {
        f"benchmark_app.{line[1]}": _normalise_setting(line[2])
        for line in paste.consume_matches(_PROPERTY)
    }
    for build in paste.consume_matches(_BUILD)[:1]:
        facts["benchmark_app.OpenVINO"] = build[1]
    for devices in paste.consume_matches(_DEVICES):
        facts["benchmark_app.EXECUTION_DEVICES"] = devices[1].replace("'", "").strip()
    return facts


def read(paste: PastedText, pasted: PastedResult) -> bool:
    if not _is_benchmark_app_output(paste):
        return False
    set_timing_tool("benchmark_app", paste, pasted)
    _discard_shape_groups(paste)
    for statistic, pattern in _STATISTIC_LINES.items():
        if (match := paste.consume_single_match(pattern)) and float(match[1]):
            pasted.figures[statistic] = to_ms(match[1], match[2])
    pasted.conditions |= _conditions(paste, next(iter(pasted.figures.values()), 0))
    if (match := paste.consume_single_match(_THROUGHPUT)) and float(match[1]):
        pasted.figures[LatencyStatistic.THROUGHPUT] = 1e3 / float(match[1])
    if not (pasted.figures or pasted.ms):
        raise MatrixError(
            f"{paste.place}: benchmark_app's output has no latency or throughput. Paste the whole "
            "output, from a run that finished."
        )
    pasted.add_optional_facts(_facts(paste))
    paste.consume_matches(_STEP)
    paste.consume_matches(_IGNORED_LINE)
    return True
