"""Reads the build information of OpenCV or onnxruntime."""

import re

from matrix.results.build_information import parse_build_information
from matrix.share.pasted.reader import PastedResult, PastedText

_ONNXRUNTIME = "ORT Build Info"
_BUILD_START = "General configuration for OpenCV"
_BUILD_SECTIONS = re.compile(r" *(CPU/HW features|OpenCV modules|Other third-party libraries):")
_END = re.compile(r"\s*-{20,}['\"\s]*")


def add_build_facts(text: str, pasted: PastedResult) -> bool:
    """Adds the facts in a runtime's build information, and returns whether there were any.

    Each runtime gets a separate listing, because the two runtimes have no facts in common.
    """
    if facts := parse_build_information(text):
        runtime = "onnxruntime" if text.startswith(_ONNXRUNTIME) else "OpenCV"
        pasted.add_listing(f"{runtime}'s build", facts)
    return bool(facts)


def _read_onnxruntime(paste: PastedText, pasted: PastedResult) -> bool:
    for number, line in paste.lines.items():
        text = line[line.find(_ONNXRUNTIME) :].strip("'\" ")
        if _ONNXRUNTIME in line and add_build_facts(text, pasted):
            paste.consume_lines([number])
            return True
    return False


def _read_opencv(paste: PastedText, pasted: PastedResult) -> bool:
    # CMake prints the same summary with `-- ` before each line.
    lines = {number: re.sub(r"^--( |$)", "", line) for number, line in paste.lines.items()}
    heading_lines = [
        n for n, line in lines.items() if _BUILD_START in line or _BUILD_SECTIONS.match(line)
    ]
    if not heading_lines:
        return False
    for second in [number for number in heading_lines if _BUILD_START in lines[number]][1:]:
        raise paste.error(second, "this is a second build. Keep one build in each file.")
    end_lines = [n for n, line in lines.items() if n > heading_lines[-1] and _END.fullmatch(line)]
    is_indented = any(n > heading_lines[0] and line.startswith(" ") for n, line in lines.items())
    unindented_lines = [
        n for n, line in lines.items() if n > heading_lines[-1] and is_indented and line[:1].strip()
    ]
    line_range = range(heading_lines[0], min(end_lines or unindented_lines or [max(lines) + 1]))
    # Without print(), Python shows the text on one line, with escaped newlines.
    text = "\n".join(lines[n] for n in line_range if n in lines).replace("\\n", "\n")
    if not add_build_facts(text, pasted):
        return False
    if not end_lines and "-" * 20 not in text:
        pasted.notes.append(
            "Build information is cut off, so a missing entry may be in the part that was cut."
        )
    paste.consume_lines(line_range)
    return True


def read(paste: PastedText, pasted: PastedResult) -> bool:
    return any([_read_onnxruntime(paste, pasted), _read_opencv(paste, pasted)])
