"""Reads the summary that onnxruntime_perf_test prints."""

import re

from matrix.errors import MatrixError
from matrix.share.pasted.reader import AT_ONCE, Figure, Paste, Pasted, at_once, timed_by
from matrix.share.pasted.units import NUMBER, UNIT, in_ms

# Early releases write `P50 Latency is`, and have no `inference` in their labels.
_TIME = rf"(?::| is) *({NUMBER}) ?({UNIT})"
_MARK = re.compile(r"(Total|Average) inference time cost.*|Total inference requests:.*")
# Later releases add `total` to the label, though it is still the mean of one inference.
_MEAN = re.compile(rf"Average (?:inference )?time cost(?: total)?{_TIME}")
_MEDIAN = re.compile(rf"P50 Latency{_TIME}")
_BUSY = re.compile(rf"Total inference time cost{_TIME}")
_ELAPSED = re.compile(rf"Total inference run time{_TIME}")
_REQUESTS = re.compile(r"Total inference requests: *(\d{1,12})")
_THREADS = re.compile(r"Setting (int(?:ra|er)_op_num_threads) to (\d+)")
_PERCENTILE = re.compile(rf"(?:Min|Max|P9\d+) Latency{_TIME}")
_REST = re.compile(
    r"(Session creation time cost|First inference time cost|Number of inferences per second"
    r"|Avg CPU usage|Peak working set size|Runs|Total (time cost|iterations|run time)):.*"
)


def _ms(paste: Paste, line: re.Pattern[str]) -> float:
    found = paste.taken_once(line)
    return in_ms(found[1], found[2]) if found else 0


def read(paste: Paste, pasted: Pasted) -> bool:
    if not (paste.has(_MARK) or (paste.has(_MEDIAN) and paste.has(_PERCENTILE))):
        return False
    timed_by("onnxruntime_perf_test", paste, pasted)
    mean, median, busy, elapsed = (_ms(paste, line) for line in (_MEAN, _MEDIAN, _BUSY, _ELAPSED))
    if not (mean or median):
        raise MatrixError(
            f"{paste.place}: onnxruntime_perf_test's `Average inference time cost` and `P50 "
            "Latency` are both missing or damaged. Paste its whole output."
        )
    figures = {Figure.MEAN: mean, Figure.MEDIAN: median}
    requests = paste.taken_once(_REQUESTS)
    if busy and elapsed:
        pasted.conditions[AT_ONCE] = at_once(busy / elapsed)
    if requests and int(requests[1]):
        figures[Figure.THROUGHPUT] = elapsed / int(requests[1])
    pasted.figures |= {figure: ms for figure, ms in figures.items() if ms}
    threads = {f"onnxruntime.{found[1]}": found[2] for found in paste.taken(_THREADS)}
    pasted.describe("onnxruntime_perf_test", threads)
    paste.taken(_PERCENTILE)
    paste.taken(_REST)
    return True
