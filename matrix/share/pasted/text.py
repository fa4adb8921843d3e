"""Recognises what people paste into tickets. One file may hold several kinds."""

import re
from pathlib import Path

from packaging.utils import canonicalize_name

from matrix import secrets
from matrix.errors import MatrixError
from matrix.results.build_information import parse_build_information
from matrix.share.pasted.layer_list import read_layer_list
from matrix.share.pasted.onnxruntime_profile import EVENT, read_profile
from matrix.share.pasted.opencv_trace import HEADER, read_trace_table
from matrix.share.pasted.reader import Pasted
from matrix.spec.document import decoded

MOST_BYTES = 2**28
MOST_LINES = 50_000
Lines = dict[int, str]
_PACKAGE = r"([A-Za-z\d][\w.-]{0,99})(?:\[[\w,-]*\])?"
_FROZEN = re.compile(rf"{_PACKAGE} ?(?:===? ?(\d[\w.+!*-]*)|(@ \S+))(?: *[;#\\].*| --hash.*)?")
_EDITABLE = re.compile(r"-e (\S+)#egg=([\w.-]+)\S*")
_LISTED = re.compile(rf"{_PACKAGE} +(\d[\w.+!-]*)(?: .*)?")
_LIST_HEADER = re.compile(r"Package +Version\b.*", re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_BUILD_START = "General configuration for OpenCV"
_BUILD_SECTIONS = re.compile(r" *(CPU/HW features|OpenCV modules|Other third-party libraries):")


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = b"" if path.stat().st_size > MOST_BYTES else file.read(MOST_BYTES + 1)
    if max(len(data), path.stat().st_size) > MOST_BYTES:
        raise MatrixError(f"{path} is larger than the limit of {MOST_BYTES // 2**20} MiB.")
    return decoded(data, path)


def _take_build_information(lines: Lines, pasted: Pasted) -> Lines:
    """Gives the lines that are left."""
    for number, line in lines.items():
        if "ORT Build Info" in line:
            pasted.facts |= parse_build_information(line[line.index("ORT Build Info") :].strip())
            pasted.kinds.append("build information")
            return {n: other for n, other in lines.items() if n != number}
    marks = [n for n, line in lines.items() if _BUILD_START in line or _BUILD_SECTIONS.match(line)]
    if not marks:
        return lines
    ends = [n for n, line in lines.items() if n > marks[-1] and re.fullmatch(r"\W*-{20,}\W*", line)]
    inside = range(marks[0], ends[0] if ends else max(lines) + 1)
    # Without print(), Python shows it on one line with its escapes.
    text = "\n".join(lines[n] for n in inside if n in lines).replace("\\n", "\n")
    # CMake prints the same summary behind its own prefix.
    pasted.facts |= parse_build_information(re.sub(r"(?m)^-- ", "", text))
    pasted.kinds.append("build information")
    if not ends and "-" * 20 not in text:
        pasted.notes.append("Build information is cut off, so what one side lacks may be there.")
    return {number: line for number, line in lines.items() if number not in inside}


def _take_packages(lines: Lines, place: str, pasted: Pasted) -> Lines:
    left, versions, in_table = {}, dict[str, str](), False
    for number, line in lines.items():
        line = line.strip()
        in_table = bool(_LIST_HEADER.fullmatch(line)) or (in_table and not line.startswith("```"))
        if found := _FROZEN.fullmatch(line) or (in_table and _LISTED.fullmatch(line)):
            name, version = found[1], found[found.lastindex or 2]
        elif found := _EDITABLE.fullmatch(line):
            name, version = found[2], f"@ {found[1]}"
        else:
            left[number] = line
            continue
        # conda's packages show only the folder that they were built in.
        version = "unknown (a local build)" if version.startswith("@ file:") else version
        if versions.setdefault(f"packages.{canonicalize_name(name)}", version) != version:
            raise MatrixError(f"{place}:{number}: {name} has two versions. Keep one list a file.")
    pasted.facts |= versions
    pasted.kinds += ["package list"] * bool(versions)
    return left


def parse_pasted(text: str, place: str) -> Pasted:
    pasted = Pasted()
    if EVENT.search(text):
        read_profile(text, place, pasted)
        return pasted
    every = _COLOUR.sub("", text).replace("\xa0", " ").splitlines()
    if len(every) > MOST_LINES:
        raise MatrixError(f"{place} has more than the limit of {MOST_LINES:,} lines. Trim it.")
    # A reply quotes each line.
    lines = {n: re.sub(r"^(> ?)+(?!>)", "", line) for n, line in enumerate(every, start=1)}
    lines = _take_packages(_take_build_information(lines, pasted), place, pasted)
    if any(map(HEADER.match, lines.values())):
        read_trace_table(lines, place, pasted)
    else:
        read_layer_list(lines, place, pasted)
    if not pasted.kinds:
        raise MatrixError(
            f"{place} {'is not' if text.strip() else 'is empty. It should be'} a run, a bundle, a "
            "capture, a list of layer times, an OpenCV trace table, an onnxruntime profile, build "
            "information or the output of pip freeze."
        )
    pasted.facts = secrets.redact_tree(pasted.facts)
    return pasted
