"""Parses the build information that OpenCV and onnxruntime print."""

import re

# These entries differ between any two builds and say nothing about speed.
_INCIDENTAL = re.compile(
    r"Timestamp|Location|Install to|install path|Interpreter|Libraries|numpy|CMake|ccache"
    r"|Link libraries|at|prefix|Include path|Python \(for build\)|Disabled.*|Unavailable"
)
# The order of these lists varies between releases. Compiler flags are not here, as their order
# matters.
_UNORDERED = re.compile(
    r"Baseline|Dispatched code generation|requested|required|disabled|To be built|Applications"
    r"|(Extra|3rdparty) dependencies|NVIDIA (GPU arch|PTX archs)|Metadata Support"
)
_COUNT = re.compile(r" \(\d+ files?\)")


def _normalize_value(name: str, value: str) -> str:
    # A `+` begins the list of CPU features that a dispatched feature implies.
    if _UNORDERED.fullmatch(name) or value.startswith("+ "):
        return " ".join(sorted(value.split()))
    if name == "NVIDIA CUDA" and (match := re.fullmatch(r"(.*, )([A-Z\d_ ]+)\)", value)):
        return f"{match[1]}{' '.join(sorted(match[2].split()))})"
    return " ".join(value.split())


def _parse_opencv(text: str) -> dict[str, str]:
    facts: dict[str, str] = {}
    parents: list[tuple[int, str]] = []
    for line in text.splitlines():
        if version := re.search(r"General configuration for OpenCV (\S+)", line):
            facts["build.version"] = version[1]
        match = re.fullmatch(r"(\s*)([^:=\s][^:=]*):(?:\s+(.*))?", line.rstrip())
        if not match:
            continue
        depth, name, value = len(match[1]), _COUNT.sub("", match[2]).strip(), match[3]
        parents = [*(parent for parent in parents if parent[0] < depth), (depth, name)]
        if value and not _INCIDENTAL.fullmatch(name):
            facts["build." + ".".join(name for _, name in parents[-2:])] = _normalize_value(
                name, value
            )
    return facts


def parse_build_information(text: str) -> dict[str, str]:
    """Returns the entries as fingerprint facts, whose keys begin with `build.`."""
    if text.startswith("ORT Build Info"):
        # Entries are separated by a comma and a space. A compiler flag may contain a bare comma.
        parts = re.findall(r"([^,:=]+)[:=]((?:[^,]|,(?=\S))*)", text.partition(":")[2])
        return {f"build.{name.strip()}": " ".join(value.split()) for name, value in parts}
    return _parse_opencv(text)
