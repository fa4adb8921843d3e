"""Reads benchmark_report.csv from OpenVINO's benchmark_app, which has a label and a value
per line.
"""

import re

from matrix.errors import MatrixError
from matrix.share.pasted.reader import (
    BATCH,
    CONCURRENCY,
    LatencyStatistic,
    PastedResult,
    PastedText,
    concurrency_label,
    set_timing_tool,
)
from matrix.share.pasted.units import NUMBER


def _row_pattern(label: str, value: str = NUMBER) -> re.Pattern[str]:
    return re.compile(rf'"?({label})"?[;,\t] ?"?({value})"?[;,\t]*', re.IGNORECASE)


_SECTION = re.compile(
    r'"?(Command line parameters|Configuration setup|Execution results)"?[;,\t]*', re.IGNORECASE
)
_ITERATIONS = _row_pattern("total number of iterations")
_GROUP = _row_pattern("group", ".*")
# The Python tool writes `avg latency` without a unit. The value is in milliseconds, like the
# median.
_STATISTIC_ROWS = {
    LatencyStatistic.MEAN: _row_pattern(r"avg latency|Average latency \(ms\)"),
    LatencyStatistic.MEDIAN: _row_pattern(r"(?:Median )?latency \(ms\)"),
}
_THROUGHPUT = _row_pattern("throughput")
_REQUESTS = _row_pattern("number of parallel infer requests")
_BATCH = _row_pattern("batch size")
_SETTING = _row_pattern(
    r"target device|API|precision|inference_only|number of \w+ streams", r"[\w.:]+"
)
_IGNORED_LINE = _row_pattern(
    r"-[\w-]+|topology|[\w ]+ \(ms\)|(?:min|max) latency|number of iterations", ".*"
)


def read(paste: PastedText, pasted: PastedResult) -> bool:
    if not (paste.has_match(_SECTION) and paste.has_match(_ITERATIONS)):
        return False
    set_timing_tool("benchmark_app", paste, pasted)
    # Throughput is the last line, so its presence shows that no earlier number is truncated.
    throughput = paste.consume_single_match(_THROUGHPUT)
    if not throughput or not float(throughput[2]):
        raise MatrixError(
            f"{paste.place}: benchmark_app's report does not end in its throughput. Use the whole "
            "file, from a run that finished."
        )
    # With -pcseq, the statistics are repeated for each shape.
    for start, _ in list(paste.matches(_GROUP))[:1]:
        paste.consume_lines(
            n for n, _ in paste.matches(_STATISTIC_ROWS[LatencyStatistic.MEAN]) if n > start
        )
    for statistic, row in _STATISTIC_ROWS.items():
        if (match := paste.consume_single_match(row)) and float(match[2]):
            pasted.figures[statistic] = float(match[2])
    if re.search(r"\.\d\d", throughput[2]) or not paste.text.endswith(throughput[2]):
        pasted.figures[LatencyStatistic.THROUGHPUT] = 1e3 / float(throughput[2])
    if not pasted.figures:
        raise MatrixError(f"{paste.place}: benchmark_app's report is cut off. Use the whole file.")
    if requests := paste.consume_single_match(_REQUESTS):
        pasted.conditions[CONCURRENCY] = concurrency_label(float(requests[2]))
    if batch := paste.consume_single_match(_BATCH):
        pasted.conditions[BATCH] = batch[2]
    settings = {
        f"benchmark_app.{match[1].lower()}": match[2] for match in paste.consume_matches(_SETTING)
    }
    pasted.add_listing("benchmark_app report", settings)
    for pattern in (_SECTION, _ITERATIONS, _GROUP, _IGNORED_LINE):
        paste.consume_matches(pattern)
    return True
