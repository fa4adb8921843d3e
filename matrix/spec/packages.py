"""The `packages` setting: requirements, a requirements.txt or a conda environment.yml."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from matrix.errors import MatrixError
from matrix.spec.document import error_at, read_document, read_limited, text_at
from matrix.spec.values import locate

CONDA = "conda:"
ANY = "*"
MAX_INCLUDES = 5
Found = Iterator[tuple[str, Any]]


def requirement(name: str, wanted: str) -> str:
    """The installer's form of a leaf: `numpy` and `1.26.4` give `numpy==1.26.4`."""
    if wanted in (ANY, "latest"):
        return name
    if not wanted[:1].isdigit():
        return name + wanted
    # `4.6.0` must find the wheel 4.6.0.66, and `1.26` the newest 1.26.x.
    is_prefix = re.fullmatch(r"\d+(\.\d+){0,2}", wanted)
    return f"{name}=={wanted}{'.*' if is_prefix else ''}"


def read_lines(path: Path) -> list[str]:
    try:
        return read_limited(path).decode("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise MatrixError(
            f"{path}: not UTF-8 text (PowerShell's > writes UTF-16). Save it as UTF-8."
        ) from error


def package_leaves(setting: str, key: str, value: Any, folder: Path) -> Found:
    if isinstance(value, dict):
        for name, wanted in value.items():
            if name.startswith(CONDA):
                yield f"{setting}.{name}", wanted
                continue
            if isinstance(wanted, dict | list):
                raise error_at(name, f"{setting}.{name}: must be a version, such as 1.26.4.")
            parsed = _parse(name, requirement(name, wanted or ANY))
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
    if not path.is_file():
        raise error_at(item, f"{setting}: {path} does not exist. Paths are relative to the spec.")
    found = list(_conda_file(path) if suffix.startswith(".y") else _requirements_file(path, 0))
    indexes = [url for leaf, url in found if leaf == "indexes"]
    for leaf, wanted in found:
        if leaf != "indexes":
            yield leaf.replace("packages", setting, 1), wanted
    if indexes:
        yield "indexes", indexes


def _parse(where: str, text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        raise error_at(where, f"{text!r} is not a requirement such as numpy==1.26.4.") from error


def _leaf(setting: str, text: str) -> tuple[str, str]:
    parsed = _parse(text, text)
    if parsed.url and parsed.url.startswith("file:"):
        raise error_at(text, f"{parsed.name} is a local file. Give its version instead.")
    wanted = re.sub(r"^==(?=\d+\.\d+\.\d[\w.+]*$)", "", str(parsed)[len(parsed.name) :])
    return f"{setting}.{canonicalize_name(parsed.name)}", wanted or ANY


def _requirements_file(path: Path, depth: int) -> Found:
    if depth > MAX_INCLUDES:
        raise MatrixError(f"{path}: -r is nested past the limit of {MAX_INCLUDES}. Is it a loop?")
    for number, line in enumerate(read_lines(path), start=1):
        line = re.sub(r"(^|\s)#.*|--hash[= ]\S+|\\\s*$", "", line).strip()
        if line:
            yield from _requirement_line(text_at(line, f"{path}:{number}"), path.parent, depth)


def _requirement_line(line: str, folder: Path, depth: int) -> Found:
    option, value = [*re.split(r"[\s=]+", line, maxsplit=1), ""][:2]
    if option in ("-r", "--requirement"):
        yield from _requirements_file(locate(value, folder), depth + 1)
    elif option in ("-i", "--index-url", "--extra-index-url"):
        yield "indexes", value
    elif line.startswith("-"):
        raise error_at(line, f"'{option}' is not supported. List the packages by name and version.")
    else:
        yield _leaf("packages", line)


def _conda_file(path: Path) -> Found:
    document = read_document(path)
    if not isinstance(document, dict) or not isinstance(document.get("dependencies"), list):
        raise MatrixError(f"{path}: a conda environment needs a 'dependencies:' list.")
    yield "python.from", "conda-forge"
    channels = [name for name in document.get("channels") or [] if "defaults" not in str(name)]
    if channels:
        yield "channels", channels
    for item in document["dependencies"]:
        if isinstance(item, dict):
            for line in item.get("pip") or []:
                yield from _requirement_line(line, path.parent, 0)
            continue
        found = re.fullmatch(r"(?:[\w-]+::)?([\w.-]+)\s*(.*)", str(item))
        if not found or not isinstance(item, str):
            raise MatrixError(f"{path}: {item!r} is not a conda package such as numpy=1.26.")
        name, wanted = found[1].lower(), found[2]
        if name == "python" and (version := re.match(r"==?(\d+\.\d+(\.\d+)?)", wanted)):
            yield "python", text_at(version[1], getattr(item, "place", ""))
        else:
            yield f"packages.{CONDA}{name}", wanted or ANY
