"""Reads the summary that onnxruntime_perf_test prints."""

import re

from matrix.errors import MatrixError
from matrix.share.pasted.reader import (
    CONCURRENCY,
    LatencyStatistic,
    PastedResult,
    PastedText,
    concurrency_label,
    set_timing_tool,
)
from matrix.share.pasted.units import NUMBER, UNIT, to_ms

# Early releases write `P50 Latency is`, and have no `inference` in their labels.
_TIME = rf"(?::| is) *({NUMBER}) ?({UNIT})"
_IDENTIFYING_LINE = re.compile(r"(Total|Average) inference time cost.*|Total inference requests:.*")
# Later releases add `total` to the label, but the value is still the mean of one inference.
_MEAN = re.compile(rf"Average (?:inference )?time cost(?: total)?{_TIME}")
_MEDIAN = re.compile(rf"P50 Latency{_TIME}")
_BUSY = re.compile(rf"Total inference time cost{_TIME}")
_ELAPSED = re.compile(rf"Total inference run time{_TIME}")
_REQUESTS = re.compile(r"Total inference requests: *(\d{1,12})")
_THREADS = re.compile(r"Setting (int(?:ra|er)_op_num_threads) to (\d+)")
_PERCENTILE = re.compile(rf"(?:Min|Max|P9\d+) Latency{_TIME}")
_IGNORED_LINE = re.compile(
    r"(Session creation time cost|First inference time cost|Number of inferences per second"
    r"|Avg CPU usage|Peak working set size|Runs|Total (time cost|iterations|run time)):.*"
)


def _ms(paste: PastedText, pattern: re.Pattern[str]) -> float:
    match = paste.consume_single_match(pattern)
    return to_ms(match[1], match[2]) if match else 0


def read(paste: PastedText, pasted: PastedResult) -> bool:
    if not (
        paste.has_match(_IDENTIFYING_LINE)
        or (paste.has_match(_MEDIAN) and paste.has_match(_PERCENTILE))
    ):
        return False
    set_timing_tool("onnxruntime_perf_test", paste, pasted)
    mean, median, busy, elapsed = (
        _ms(paste, pattern) for pattern in (_MEAN, _MEDIAN, _BUSY, _ELAPSED)
    )
    if not (mean or median):
        raise MatrixError(
            f"{paste.place}: onnxruntime_perf_test's `Average inference time cost` and `P50 "
            "Latency` are both missing or damaged. Paste its whole output."
        )
    statistics = {LatencyStatistic.MEAN: mean, LatencyStatistic.MEDIAN: median}
    requests = paste.consume_single_match(_REQUESTS)
    if busy and elapsed:
        pasted.conditions[CONCURRENCY] = concurrency_label(busy / elapsed)
    if requests and int(requests[1]):
        statistics[LatencyStatistic.THROUGHPUT] = elapsed / int(requests[1])
    pasted.figures |= {statistic: ms for statistic, ms in statistics.items() if ms}
    threads = {f"onnxruntime.{match[1]}": match[2] for match in paste.consume_matches(_THREADS)}
    pasted.add_listing("onnxruntime_perf_test", threads)
    paste.consume_matches(_PERCENTILE)
    paste.consume_matches(_IGNORED_LINE)
    return True
