"""Recognises the tool output that people paste into bug reports. One file may hold several
kinds.
"""

import re
from pathlib import Path

from matrix.errors import MatrixError
from matrix.share.pasted import (
    benchmark_app_counters,
    benchmark_app_report,
    benchmark_app_summary,
    build_information,
    collect_env,
    conda_list,
    docker_info,
    layer_list,
    layer_table,
    lscpu,
    nvidia_smi,
    onnxruntime_perf_test,
    onnxruntime_profile,
    opencv_trace,
    package_json,
    pip_list,
    torch_profiler,
    trtexec_json,
    trtexec_profile,
    trtexec_summary,
)
from matrix.share.pasted.reader import PastedResult, PastedText, PasteReader
from matrix.spec.document import decode_text
from matrix.spec.flat_settings import redact_tree

MAX_BYTES = 2**28
_MAX_LISTED_RANGES = 8
# The readers are tried in this order: JSON first, then from the most to the least distinctive
# format.
READERS: dict[str, PasteReader] = {
    "onnxruntime profile": onnxruntime_profile.read,
    "trtexec JSON": trtexec_json.read,
    "package JSON": package_json.read,
    "trtexec profile": trtexec_profile.read,
    "trtexec summary": trtexec_summary.read,
    "onnxruntime_perf_test": onnxruntime_perf_test.read,
    "benchmark_app counters": benchmark_app_counters.read,
    "benchmark_app report": benchmark_app_report.read,
    "benchmark_app summary": benchmark_app_summary.read,
    "PyTorch profiler": torch_profiler.read,
    "trace table": opencv_trace.read,
    "build information": build_information.read,
    "nvidia-smi": nvidia_smi.read,
    "collect_env": collect_env.read,
    "lscpu": lscpu.read,
    "docker info": docker_info.read,
    "conda export": conda_list.read_export,
    "conda list": conda_list.read_list,
    "package list": pip_list.read,
    "layer table": layer_table.read,
    "layer list": layer_list.read,
}
# Patterns that identify a tool in an excerpt that no reader accepted.
_TOOL_SIGNATURES = {
    "trtexec": r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[[IWEV]\] ",
    "benchmark_app": r"\[ INFO \] +(Median|Average|Throughput):|Command line parameters",
    "onnxruntime_perf_test": r"(Session creation|First inference) time cost|P9\d+ Latency",
    "the PyTorch profiler": r"aten::\w+ +[\d.]+%|Self CPU time total",
}


def read_pasted_file(path: Path) -> str:
    with path.open("rb") as file:
        data = b"" if path.stat().st_size > MAX_BYTES else file.read(MAX_BYTES + 1)
    if max(len(data), path.stat().st_size) > MAX_BYTES:
        raise MatrixError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    return decode_text(data, path)


def _unused_lines_note(paste: PastedText) -> list[str]:
    """Returns a note with the numbers of the lines that no reader recognised.

    The note never quotes those lines, because they may contain anything, even a password.
    """
    numbers = [number for number, line in paste.lines.items() if re.search(r"[^\W_]", line)]
    runs: list[list[int]] = []
    for number in numbers:
        if not runs or runs[-1][-1] != number - 1:
            runs.append([])
        runs[-1].append(number)
    ranges = [
        f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:_MAX_LISTED_RANGES]
    ]
    more = sum(map(len, runs[_MAX_LISTED_RANGES:]))
    ranges_text = ", ".join(ranges) + (f" and {more:,} more" if more else "")
    phrase = f"lines {ranges_text} were" if numbers[1:] else f"line {ranges_text} was"
    return [f"{paste.place}: {phrase} not used."] if numbers else []


def _reject_excerpt(text: str, place: str) -> None:
    for tool, signature in _TOOL_SIGNATURES.items():
        if re.search(signature, text):
            raise MatrixError(
                f"{place} seems to be a part of {tool}'s output, cut off before its results or "
                "below their heading. Paste the whole output."
            )


def parse_pasted(text: str, place: str) -> PastedResult:
    """Returns what the readers find in the text, and raises MatrixError if they find nothing.

    `place` is the file name that errors and notes use.
    """
    paste, pasted = PastedText(text, place), PastedResult(place=place)
    for kind, read in READERS.items():
        if read(paste, pasted):
            pasted.kinds.append(kind)
    if not pasted.kinds:
        _reject_excerpt(text, place)
        raise MatrixError(
            f"{place} {'is not' if text.strip() else 'is empty. It should be'} a run, a bundle, a "
            f"capture or text of a known kind: {', '.join(READERS)}. A list of your own needs a "
            "unit, as in `conv1: 1.5 ms`, or a header such as `layer,time_ms`."
        )
    pasted.notes += _unused_lines_note(paste)
    pasted.facts = redact_tree(pasted.facts)
    return pasted
