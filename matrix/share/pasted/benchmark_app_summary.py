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
_FIGURES = {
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
_REST = re.compile(rf"Latency:|(?:Min|MIN|Max|MAX|\(?\d+ percentile\)?){_TIME}")


def _is_there(paste: PastedText) -> bool:
    """Recognises benchmark_app. A latency and a throughput alone could come from any program."""
    has_heading = paste.has_match(_HEADING) and all(map(paste.has_match, _FIGURES.values()))
    beside_count = paste.has_match(_COUNT) and any(
        map(paste.has_match, (_DURATION, _HEADING, _THROUGHPUT))
    )
    return has_heading or beside_count or paste.has_match(_STEP)


def _without_groups(paste: PastedText) -> None:
    """Discards the statistics that -pcseq repeats for each shape."""
    for start, _ in paste.matches(_GROUPS):
        end = next((n for n, _ in paste.matches(_THROUGHPUT) if n > start), None)
        paste.consume_lines(n for n in paste.lines if start <= n and (end is None or n < end))


def _conditions(paste: PastedText, latency_ms: float) -> dict[str, str]:
    found = {}
    count, duration = paste.consume_single_match(_COUNT), paste.consume_single_match(_DURATION)
    if requests := paste.consume_single_match(_REQUESTS):
        found[CONCURRENCY] = concurrency_label(int(requests[1] or 1))
    elif count and duration and latency_ms and float(duration[1]):
        found[CONCURRENCY] = concurrency_label(
            int(count[1]) * latency_ms / to_ms(duration[1], duration[2])
        )
    for batch in paste.consume_matches(_BATCH):
        found[BATCH] = batch[1]
    # The ports are listed again after reshaping, and the last listing wins.
    if shapes := {port[1]: port[2] for port in paste.consume_matches(_SHAPE)}:
        found[SHAPES] = " ".join(sorted(shapes.values()))
    return found


def _setting(value: str) -> str:
    """Normalises a value: releases write `PerformanceMode.LATENCY` or `LATENCY`, `True` or `YES`."""
    value = re.sub(r"^[A-Z][A-Za-z]+\.(?=[A-Z])", "", value)
    return {"True": "YES", "False": "NO"}.get(value, value)


def _facts(paste: PastedText) -> dict[str, str]:
    facts = {
        f"benchmark_app.{line[1]}": _setting(line[2]) for line in paste.consume_matches(_PROPERTY)
    }
    for build in paste.consume_matches(_BUILD)[:1]:
        facts["benchmark_app.OpenVINO"] = build[1]
    for devices in paste.consume_matches(_DEVICES):
        facts["benchmark_app.EXECUTION_DEVICES"] = devices[1].replace("'", "").strip()
    return facts


def read(paste: PastedText, pasted: PastedResult) -> bool:
    if not _is_there(paste):
        return False
    set_timing_tool("benchmark_app", paste, pasted)
    _without_groups(paste)
    for figure, line in _FIGURES.items():
        if (found := paste.consume_single_match(line)) and float(found[1]):
            pasted.figures[figure] = to_ms(found[1], found[2])
    pasted.conditions |= _conditions(paste, next(iter(pasted.figures.values()), 0))
    if (found := paste.consume_single_match(_THROUGHPUT)) and float(found[1]):
        pasted.figures[LatencyStatistic.THROUGHPUT] = 1e3 / float(found[1])
    if not (pasted.figures or pasted.ms):
        raise MatrixError(
            f"{paste.place}: benchmark_app's output has no latency or throughput. Paste the whole "
            "output, from a run that finished."
        )
    pasted.add_optional_facts(_facts(paste))
    paste.consume_matches(_STEP)
    paste.consume_matches(_REST)
    return True
