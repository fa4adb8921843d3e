"""Reads the benchmark_report.csv of OpenVINO's benchmark_app: a label and a value on each line."""

import re

from matrix.errors import MatrixError
from matrix.share.pasted.reader import AT_ONCE, BATCH, Figure, Paste, Pasted, at_once, timed_by
from matrix.share.pasted.units import NUMBER


def _row(label: str, value: str = NUMBER) -> re.Pattern[str]:
    return re.compile(rf'"?({label})"?[;,\t] ?"?({value})"?[;,\t]*', re.IGNORECASE)


_SECTION = re.compile(
    r'"?(Command line parameters|Configuration setup|Execution results)"?[;,\t]*', re.IGNORECASE
)
_ITERATIONS = _row("total number of iterations")
_GROUP = _row("group", ".*")
# The Python tool writes `avg latency` with no unit, from the same milliseconds as the median.
_FIGURES = {
    Figure.MEAN: _row(r"avg latency|Average latency \(ms\)"),
    Figure.MEDIAN: _row(r"(?:Median )?latency \(ms\)"),
}
_THROUGHPUT = _row("throughput")
_REQUESTS = _row("number of parallel infer requests")
_BATCH = _row("batch size")
_SETTING = _row(r"target device|API|precision|inference_only|number of \w+ streams", r"[\w.:]+")
_REST = _row(r"-[\w-]+|topology|[\w ]+ \(ms\)|(?:min|max) latency|number of iterations", ".*")


def read(paste: Paste, pasted: Pasted) -> bool:
    if not (paste.has(_SECTION) and paste.has(_ITERATIONS)):
        return False
    timed_by("benchmark_app", paste, pasted)
    # It is the last line, so that a number above it is not cut off.
    throughput = paste.taken_once(_THROUGHPUT)
    if not throughput or not float(throughput[2]):
        raise MatrixError(
            f"{paste.place}: benchmark_app's report does not end in its throughput. Use the whole "
            "file, from a run that finished."
        )
    # With -pcseq, the figures are given again for each shape.
    for start, _ in list(paste.matches(_GROUP))[:1]:
        paste.take(n for n, _ in paste.matches(_FIGURES[Figure.MEAN]) if n > start)
    for figure, row in _FIGURES.items():
        if (found := paste.taken_once(row)) and float(found[2]):
            pasted.figures[figure] = float(found[2])
    if re.search(r"\.\d\d", throughput[2]) or not paste.text.endswith(throughput[2]):
        pasted.figures[Figure.THROUGHPUT] = 1e3 / float(throughput[2])
    if not pasted.figures:
        raise MatrixError(f"{paste.place}: benchmark_app's report is cut off. Use the whole file.")
    if requests := paste.taken_once(_REQUESTS):
        pasted.conditions[AT_ONCE] = at_once(float(requests[2]))
    if batch := paste.taken_once(_BATCH):
        pasted.conditions[BATCH] = batch[2]
    settings = {f"benchmark_app.{found[1].lower()}": found[2] for found in paste.taken(_SETTING)}
    pasted.describe("benchmark_app report", settings)
    for rest in (_SECTION, _ITERATIONS, _GROUP, _REST):
        paste.taken(rest)
    return True
