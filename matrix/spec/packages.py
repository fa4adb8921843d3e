"""The `packages` setting: requirements, a requirements.txt or a conda environment.yml."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from matrix.errors import MatrixError
from matrix.requirements import ANY, CONDA, requirement
from matrix.spec.document import decoded, error_at, read_document, read_limited, text_at
from matrix.spec.values import locate

Found = Iterator[tuple[str, Any]]


def read_lines(path: Path) -> list[str]:
    return decoded(read_limited(path), path).splitlines()


def package_leaves(setting: str, key: str, value: Any, folder: Path) -> Found:
    if isinstance(value, dict):
        for name, wanted in value.items():
            if name.startswith(CONDA):
                yield f"{setting}.{name}", ANY if wanted == "" else wanted
                continue
            if isinstance(wanted, dict | list):
                raise error_at(name, f"{setting}.{name}: must be a version, such as 1.26.4.")
            parsed = _parse(name, requirement(name, wanted or ANY))
            if parsed.name != name.partition("[")[0]:
                raise error_at(name, f"{setting}.{name}: '{wanted}' is not a version such as 1.26.")
            yield f"{setting}.{canonicalize_name(parsed.name)}", _with_extras(name, parsed, wanted)
        return
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict):
            yield from package_leaves(setting, key, item, folder)
        elif not isinstance(item, str):
            raise error_at(key, f"{setting}: each entry must be a requirement or a file.")
        else:
            yield from _entry(setting, item, folder)


def _with_extras(name: str, parsed: Requirement, wanted: str | None) -> str | None:
    return str(parsed)[len(parsed.name) :] if wanted and "[" in name else wanted


def _entry(setting: str, item: str, folder: Path) -> Found:
    suffix = Path(item).suffix.lower()
    if suffix not in (".txt", ".in", ".yml", ".yaml"):
        yield _leaf(setting, item)
        return
    path = locate(item, folder)
    if not os.path.isfile(path):
        raise error_at(
            item,
            f"{setting}: {path} does not exist. Paths are relative to the spec; "
            f"a package of this name is {{{item}: latest}}.",
        )
    leaves: dict[str, Any] = {}
    found = _conda_file(path) if suffix.startswith(".y") else _requirements_file(path, set())
    for leaf, wanted in found:
        leaves[leaf] = _both(leaf, leaves[leaf], wanted) if leaf in leaves else wanted
    if not leaves:
        raise error_at(item, f"{setting}: {path} lists no package. Export it again, or remove it.")
    for leaf, wanted in leaves.items():
        yield leaf.replace("packages", setting, 1), wanted


def _both(leaf: str, first: Any, second: Any) -> Any:
    """What a file means by naming one thing twice: every line holds."""
    if isinstance(first, list):
        return first + second
    if first in (second, ANY) or second == ANY:
        return first if second == ANY else second
    ranges = [requirement("", wanted) for wanted in (first, second)]
    if CONDA in leaf or not all(re.fullmatch(r"[<>=!~][^;]+", part) for part in ranges):
        raise error_at(second, f"{leaf.rpartition('.')[2]} is listed twice. Keep one line.")
    return ",".join(ranges)


def _parse(where: str, text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        raise error_at(where, f"{text!r} is not a requirement such as numpy==1.26.4.") from error


def _leaf(setting: str, text: str) -> tuple[str, str]:
    parsed = _parse(text, text)
    if not parsed.url and text.lower().endswith(".whl"):
        raise error_at(text, f"{text} is a local wheel. Use onnxruntime.wheel or opencv.wheel.")
    if parsed.url and parsed.url.startswith("file:"):
        raise error_at(text, f"{parsed.name} is a local file. Give its version instead.")
    wanted = re.sub(r"^==(?=\d+\.\d+\.\d[\w.+]*$)", "", str(parsed)[len(parsed.name) :])
    place = getattr(text, "place", "")
    return f"{setting}.{canonicalize_name(parsed.name)}", text_at(wanted or ANY, place)


def _requirements_file(path: Path, seen: set[Path]) -> Found:
    if path.resolve() in seen:
        return
    seen.add(path.resolve())
    for number, line in enumerate(read_lines(path), start=1):
        line = re.sub(r"(^|\s)#.*|--hash[= ]\S+|\\\s*$", "", line).strip()
        if line:
            yield from _requirement_line(text_at(line, f"{path}:{number}"), path.parent, seen)


def _requirement_line(line: str, folder: Path, seen: set[Path]) -> Found:
    spaced = re.sub(r"^(-[a-z])", r"\1 ", line)
    option, value = [*re.split(r"[\s=]+", spaced, maxsplit=1), ""][:2]
    if option in ("-r", "--requirement"):
        if not os.path.isfile(path := locate(value, folder)):
            raise error_at(line, f"{path} does not exist. Paths are relative to this file.")
        yield from _requirements_file(path, seen)
    elif option in ("-i", "--index-url", "--extra-index-url"):
        yield "indexes", [value]
    elif line.startswith("-"):
        raise error_at(line, f"'{option}' is not supported. List the packages by name and version.")
    else:
        yield _leaf("packages", line)


def _lines(path: Path, key: str, value: Any) -> list[str]:
    lines = value if isinstance(value, list) else [value]
    if any(isinstance(line, dict | list) for line in lines):
        raise MatrixError(f"{path}: '{key}:' must be a list with one name on each line.")
    return [line for line in lines if line]


def _conda_file(path: Path) -> Found:
    document = read_document(path)
    if not isinstance(document, dict) or not isinstance(document.get("dependencies"), list):
        raise MatrixError(f"{path}: a conda environment needs a 'dependencies:' list.")
    yield "python.from", "conda-forge"
    named = _lines(path, "channels", document.get("channels"))
    if channels := [name for name in named if "defaults" not in name]:
        yield "channels", channels
    for item in document["dependencies"]:
        if isinstance(item, dict) and item.keys() == {"pip"}:
            for line in _lines(path, "pip", item["pip"]):
                yield from _requirement_line(line, path.parent, set())
        elif item:
            yield from _conda_package(path, item)


def _conda_package(path: Path, item: Any) -> Found:
    place = getattr(item, "place", str(path))
    found = re.fullmatch(r"(?:([\w/-]+)::)?(\w[\w.-]*)\s*([\d=<>!~*\[].*|)", str(item))
    if not found:
        raise MatrixError(f"{place}: {item!r} is not a conda package such as numpy=1.26.")
    channel, name, wanted = found[1], found[2].lower(), found[3]
    if channel and channel != "defaults":
        yield "channels", [channel]
    if name == "python" and (version := re.match(r"=*\s*(\d+\.\d+(\.\d+)?)", wanted)):
        yield "python", text_at(version[1], place)
    else:
        yield f"packages.{CONDA}{name}", text_at(wanted or ANY, place)
