"""Reads the settings and the performance summary that TensorRT's trtexec prints."""

import re
import statistics

from matrix.errors import MatrixError
from matrix.share.pasted.reader import (
    AT_ONCE,
    BATCH,
    SHAPES,
    Figure,
    Paste,
    Pasted,
    at_once,
    timed_by,
)
from matrix.share.pasted.units import NUMBER, UNIT, in_ms

_TIME = rf"({NUMBER}) ({UNIT})"
_SPREAD = rf": min = [^,]+, max = [^,]+, mean = {_TIME}, median = {_TIME}(?:,.*)?"
_LATENCY = re.compile(rf"Latency{_SPREAD}")
_GPU = re.compile(rf"GPU Compute Time{_SPREAD}")
_UPLOAD = re.compile(rf"H2D Latency{_SPREAD}")
_THROUGHPUT = re.compile(rf"[Tt]hroughput: ({NUMBER}) qps")
# One comes for every few inferences, before the summary.
_AVERAGE = re.compile(rf"Average on \d+ runs - GPU latency: {_TIME}(?: .*)?")
_MARK = re.compile(r"&&&& \w+ TensorRT\.trtexec.*|=== Performance summary ===")
# TensorRT 7 has a heading, and a line under it for each statistic.
_HEADING = re.compile(r"Host [Ll]atency|Enqueue Time|GPU Compute")
_STATISTIC = re.compile(rf"(min|max|mean|median|percentile): {_TIME}(?: .*)?")
_UNDER_HEADING = {
    ("host latency", "mean"): Figure.MEAN,
    ("host latency", "median"): Figure.MEDIAN,
    ("gpu compute", "mean"): Figure.GPU,
}
_STREAMS = re.compile(r"(?:Inference )?Streams: (\d{1,9})")
_INPUT = re.compile(r"(?:Created i|I)nput binding for .* with dimensions (\w+).*")
_SETTING = re.compile(
    r"(TensorRT version|Selected Device|Compute Capability|SMs|Precision|CUDA Graph|Spin-wait"
    r"|TF32|Sparsity|(?:Application )?(?:Compute|Memory) Clock Rate): (.+)"
)
_BATCH = re.compile(r"Batch: (\d{1,9})")
_LOADED = re.compile(r"Load engine: \S.*|&&&& .* --loadEngine=.*")
# Older releases print these for an engine that they only load, whatever it was built with.
_OF_THE_BUILD = ("Precision", "TF32", "Sparsity")
_REST = re.compile(
    r"=== .* ===|Average on \d+ runs - .*|(Enqueue Time|D2H Latency|End-to-End Host Latency"
    r"|Total Host Walltime|Total GPU Compute Time|walltime|total compute time): .*"
)


def _under_headings(paste: Paste) -> dict[Figure, float]:
    figures = dict[Figure, float]()
    lines = dict(paste.matches(_HEADING)) | dict(paste.matches(_STATISTIC))
    heading, seen = "", set[str]()
    for number in sorted(lines):
        found = lines[number]
        if found.re is _HEADING:
            heading, seen = found[0].lower(), set()
            continue
        # A statistic comes again only if the next heading was lost.
        heading = "" if found[1] in seen else heading
        seen.add(found[1])
        if figure := _UNDER_HEADING.get((heading, found[1])):
            if figure in figures:
                raise paste.error(number, "this is a second result. Keep one in each file.")
            figures[figure] = in_ms(found[2], found[3])
    paste.take(lines)
    return figures


def read(paste: Paste, pasted: Pasted) -> bool:
    is_old = paste.has(_HEADING) and paste.has(_STATISTIC)
    if not (is_old or any(map(paste.has, (_MARK, _LATENCY, _GPU, _AVERAGE)))):
        return False
    timed_by("trtexec", paste, pasted)
    figures = _under_headings(paste) if is_old else {}
    if found := paste.taken_once(_LATENCY):
        figures[Figure.MEAN] = in_ms(found[1], found[2])
        figures[Figure.MEDIAN] = in_ms(found[3], found[4])
    if found := paste.taken_once(_GPU):
        figures[Figure.GPU] = in_ms(found[1], found[2])
    if (found := paste.taken_once(_THROUGHPUT)) and float(found[1]):
        figures[Figure.THROUGHPUT] = 1e3 / float(found[1])
    if not figures and (averages := paste.taken(_AVERAGE)):
        figures[Figure.GPU] = statistics.fmean(in_ms(found[1], found[2]) for found in averages)
        pasted.notes.append(
            f"{paste.place} is cut off before trtexec's summary, so its GPU time is the mean of "
            "its lines of averages."
        )
    pasted.figures |= {figure: ms for figure, ms in figures.items() if ms}
    if not (pasted.figures or pasted.ms):
        raise MatrixError(
            f"{paste.place}: trtexec's output has no performance summary or profile. Paste it to "
            "its end, from a run that passed."
        )
    # TensorRT 11 leaves the transfers out unless it is asked, and earlier releases did not.
    if found := paste.taken_once(_UPLOAD):
        pasted.conditions["data transfers"] = "included" if float(found[1]) else "left out"
    if found := paste.taken_once(_STREAMS):
        pasted.conditions[AT_ONCE] = at_once(int(found[1]))
    if inputs := paste.taken(_INPUT):
        pasted.conditions[SHAPES] = " ".join(sorted({found[1] for found in inputs}))
    if found := paste.taken_once(_BATCH):
        pasted.conditions[BATCH] = found[1]
    idle = _OF_THE_BUILD if paste.has(_LOADED) else ()
    settings = (line for line in paste.taken(_SETTING) if line[1] not in idle)
    pasted.mention({f"trtexec.{line[1]}": line[2] for line in settings})
    paste.taken(_MARK)
    paste.taken(_REST)
    return True
