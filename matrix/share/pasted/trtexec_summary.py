"""Reads the settings and the performance summary that TensorRT's trtexec prints."""

import re
import statistics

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

_TIME = rf"({NUMBER}) ({UNIT})"
_STATISTICS_SUFFIX = rf": min = [^,]+, max = [^,]+, mean = {_TIME}, median = {_TIME}(?:,.*)?"
_LATENCY = re.compile(rf"Latency{_STATISTICS_SUFFIX}")
_GPU = re.compile(rf"GPU Compute Time{_STATISTICS_SUFFIX}")
_UPLOAD = re.compile(rf"H2D Latency{_STATISTICS_SUFFIX}")
_THROUGHPUT = re.compile(rf"[Tt]hroughput: ({NUMBER}) qps")
# trtexec prints this line every few inferences, before the summary.
_AVERAGE = re.compile(rf"Average on \d+ runs - GPU latency: {_TIME}(?: .*)?")
_IDENTIFYING_LINE = re.compile(r"&&&& \w+ TensorRT\.trtexec.*|=== Performance summary ===")
# TensorRT 7 has a heading, and a line under it for each statistic.
_HEADING = re.compile(r"Host [Ll]atency|Enqueue Time|GPU Compute")
_STATISTIC = re.compile(rf"(min|max|mean|median|percentile): {_TIME}(?: .*)?")
_UNDER_HEADING = {
    ("host latency", "mean"): LatencyStatistic.MEAN,
    ("host latency", "median"): LatencyStatistic.MEDIAN,
    ("gpu compute", "mean"): LatencyStatistic.GPU,
}
_STREAMS = re.compile(r"(?:Inference )?Streams: (\d{1,9})")
_INPUT = re.compile(r"(?:Created i|I)nput binding for .* with dimensions (\w+).*")
_SETTING = re.compile(
    r"(TensorRT version|Selected Device|Compute Capability|SMs|Precision|CUDA Graph|Spin-wait"
    r"|TF32|Sparsity|(?:Application )?(?:Compute|Memory) Clock Rate): (.+)"
)
_BATCH = re.compile(r"Batch: (\d{1,9})")
_LOADED = re.compile(r"Load engine: \S.*|&&&& .* --loadEngine=.*")
# Older releases print these build settings even for a loaded engine, which may have been built with
# other values.
_BUILD_SETTINGS = ("Precision", "TF32", "Sparsity")
_IGNORED_LINE = re.compile(
    r"=== .* ===|Average on \d+ runs - .*|(Enqueue Time|D2H Latency|End-to-End Host Latency"
    r"|Total Host Walltime|Total GPU Compute Time|walltime|total compute time): .*"
)


def _statistics_under_headings(paste: PastedText) -> dict[LatencyStatistic, float]:
    figures = dict[LatencyStatistic, float]()
    lines = dict(paste.matches(_HEADING)) | dict(paste.matches(_STATISTIC))
    heading, labels_under_heading = "", set[str]()
    for number in sorted(lines):
        match = lines[number]
        if match.re is _HEADING:
            heading, labels_under_heading = match[0].lower(), set()
            continue
        # A statistic repeats only if the next heading is missing.
        heading = "" if match[1] in labels_under_heading else heading
        labels_under_heading.add(match[1])
        if statistic := _UNDER_HEADING.get((heading, match[1])):
            if statistic in figures:
                raise paste.error(number, "this is a second result. Keep one result in each file.")
            figures[statistic] = to_ms(match[2], match[3])
    paste.consume_lines(lines)
    return figures


def read(paste: PastedText, pasted: PastedResult) -> bool:
    is_tensorrt_7 = paste.has_match(_HEADING) and paste.has_match(_STATISTIC)
    if not (
        is_tensorrt_7 or any(map(paste.has_match, (_IDENTIFYING_LINE, _LATENCY, _GPU, _AVERAGE)))
    ):
        return False
    set_timing_tool("trtexec", paste, pasted)
    figures = _statistics_under_headings(paste) if is_tensorrt_7 else {}
    if match := paste.consume_single_match(_LATENCY):
        figures[LatencyStatistic.MEAN] = to_ms(match[1], match[2])
        figures[LatencyStatistic.MEDIAN] = to_ms(match[3], match[4])
    if match := paste.consume_single_match(_GPU):
        figures[LatencyStatistic.GPU] = to_ms(match[1], match[2])
    if (match := paste.consume_single_match(_THROUGHPUT)) and float(match[1]):
        figures[LatencyStatistic.THROUGHPUT] = 1e3 / float(match[1])
    if not figures and (averages := paste.consume_matches(_AVERAGE)):
        figures[LatencyStatistic.GPU] = statistics.fmean(
            to_ms(match[1], match[2]) for match in averages
        )
        pasted.notes.append(
            f"{paste.place} is cut off before trtexec's summary, so the GPU time is the mean of "
            "the `Average on` lines."
        )
    pasted.figures |= {statistic: ms for statistic, ms in figures.items() if ms}
    if not (pasted.figures or pasted.ms):
        raise MatrixError(
            f"{paste.place}: trtexec's output has no performance summary or profile. Paste the "
            "whole output, from a run that passed."
        )
    # TensorRT 11 excludes data transfers by default, while earlier releases include them.
    if match := paste.consume_single_match(_UPLOAD):
        pasted.conditions["data transfers"] = "included" if float(match[1]) else "left out"
    if match := paste.consume_single_match(_STREAMS):
        pasted.conditions[CONCURRENCY] = concurrency_label(int(match[1]))
    if inputs := paste.consume_matches(_INPUT):
        pasted.conditions[SHAPES] = " ".join(sorted({match[1] for match in inputs}))
    if match := paste.consume_single_match(_BATCH):
        pasted.conditions[BATCH] = match[1]
    ignored_settings = _BUILD_SETTINGS if paste.has_match(_LOADED) else ()
    settings = (line for line in paste.consume_matches(_SETTING) if line[1] not in ignored_settings)
    pasted.add_optional_facts({f"trtexec.{line[1]}": line[2] for line in settings})
    paste.consume_matches(_IDENTIFYING_LINE)
    paste.consume_matches(_IGNORED_LINE)
    return True
