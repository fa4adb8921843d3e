"""Reads the build information of OpenCV or onnxruntime."""

import re

from matrix.results.build_information import parse_build_information
from matrix.share.pasted.reader import Paste, Pasted

_BUILD_START = "General configuration for OpenCV"
_BUILD_SECTIONS = re.compile(r" *(CPU/HW features|OpenCV modules|Other third-party libraries):")


def read(paste: Paste, pasted: Pasted) -> bool:
    lines = paste.lines
    for number, line in lines.items():
        if "ORT Build Info" in line:
            pasted.facts |= parse_build_information(line[line.index("ORT Build Info") :].strip())
            paste.take([number])
            return True
    marks = [n for n, line in lines.items() if _BUILD_START in line or _BUILD_SECTIONS.match(line)]
    if not marks:
        return False
    ends = [n for n, line in lines.items() if n > marks[-1] and re.fullmatch(r"\W*-{20,}\W*", line)]
    inside = range(marks[0], ends[0] if ends else max(lines) + 1)
    # Without print(), Python shows it on one line with its escapes.
    text = "\n".join(lines[n] for n in inside if n in lines).replace("\\n", "\n")
    # CMake prints the same summary behind its own prefix.
    pasted.facts |= parse_build_information(re.sub(r"(?m)^-- ", "", text))
    if not ends and "-" * 20 not in text:
        pasted.notes.append("Build information is cut off, so what one side lacks may be there.")
    paste.take(inside)
    return True
