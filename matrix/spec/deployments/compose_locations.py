"""Finds the file and line of each setting of a Compose service.

Compose reports the values, but not where they are written.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from matrix.errors import MatrixError
from matrix.spec.container_settings import VISIBLE_DEVICES
from matrix.spec.deployments.base import Deployment, SourceLocation
from matrix.spec.document import read_limited
from matrix.spec.values import resolve_path

# A quoted value may span several lines, and those lines may look like variables.
_IN_AN_ENV_FILE = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.\[\]-]+)[ \t]*"""
    r"""(?:[=:][ \t]*(?P<value>"(?:\\[\s\S]|[^"\\])*"|'(?:\\[\s\S]|[^'\\])*'|.*)|\r?$)""",
    re.MULTILINE,
)
_IN_A_RAW_FILE = re.compile(r"^[ \t]*([^\s#=]+)(?:=.*|\r?$)", re.MULTILINE)
_DROPS_EARLIER = ("!reset", "!override")
_RESERVED_DEVICES = ("deploy", "resources", "reservations", "devices")
# The node where an entry starts, and the node of the entry's value.
Entry = tuple[yaml.Node, yaml.Node]


def _text(node: yaml.Node | None) -> str:
    return str(node.value) if isinstance(node, yaml.ScalarNode) else ""


def _items(node: yaml.Node) -> list[yaml.Node]:
    return list(node.value) if isinstance(node, yaml.SequenceNode) else [node]


def _entries(node: yaml.Node | None) -> dict[str, Entry]:
    """Returns the entries of a mapping, including merged keys, or of a list of NAME=VALUE."""
    if isinstance(node, yaml.SequenceNode):
        return {_text(item).partition("=")[0]: (item, item) for item in node.value}
    own: dict[str, Entry] = {}
    merged: dict[str, Entry] = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if _text(key) == "<<":
            for source in _items(value):
                merged = _entries(source) | merged
        else:
            own[_text(key)] = (key, value)
    return merged | own


def _child(node: yaml.Node | None, *keys: str) -> yaml.Node | None:
    for key in keys:
        entry = _entries(node).get(key)
        node = entry[1] if entry else None
    return node


@dataclass(frozen=True)
class _ServiceDefinition:
    """One definition of the service. Override files and `extends` add more definitions."""

    file: Path
    # The definition's relative paths start from this folder.
    folder: Path
    service: yaml.Node

    def place(self, node: yaml.Node) -> SourceLocation:
        return SourceLocation(self.file, node.start_mark.line + 1)


def _layers(file: Path, folder: Path, name: str) -> Iterator[_ServiceDefinition | None]:
    """Yields a service's definitions, highest priority first, and None for an unreadable one."""
    try:
        documents = list(yaml.compose_all(read_limited(file), Loader=yaml.SafeLoader))
    except (MatrixError, yaml.YAMLError):
        yield None
        return
    for document in reversed(documents):
        if not (service := _child(document, "services", name)):
            continue
        yield _ServiceDefinition(file, folder, service)
        if extends := _child(service, "extends"):
            base = _text(extends) or _text(_child(extends, "service"))
            other = _text(_child(extends, "file"))
            if "$" in base + other:
                yield None
            elif other:
                path = resolve_path(other, folder)
                yield from _layers(path, path.parent, base)
            elif base != name:
                yield from _layers(file, folder, base)
        if service.tag in _DROPS_EARLIER:
            return


def _mount_target(item: yaml.Node, key: str) -> str:
    if not isinstance(item, yaml.ScalarNode):
        return _text(_child(item, "target")).rstrip("/")
    parts = re.sub(r"\$\{[^}]*\}|^[A-Za-z]:(?=[/\\])", "$", _text(item)).split(":")
    return parts[1 if parts[1:] and key == "volumes" else 0].rstrip("/")


def _variables_in(path: Path, is_raw: bool) -> dict[str, list[SourceLocation]]:
    text = read_limited(path).decode("utf-8-sig", "replace")
    found: dict[str, list[SourceLocation]] = {}
    line, position = 1, 0
    for entry in (_IN_A_RAW_FILE if is_raw else _IN_AN_ENV_FILE).finditer(text):
        line, position = line + text.count("\n", position, entry.start()), entry.start()
        found.setdefault(entry[1], []).insert(0, SourceLocation(path, line))
    return found


class _Service:
    """Finds where the keys of one service are written, across all of its definitions.

    In every result, None means a source that cannot be read.
    """

    def __init__(self, files: Sequence[Path], name: str) -> None:
        folder = files[0].parent
        self._layers = [layer for file in files[::-1] for layer in _layers(file, folder, name)]
        self._env_files = list(self._read_env_files())

    def _written(self, *keys: str) -> Iterator[tuple[_ServiceDefinition, Entry] | None]:
        """Yields each definition of a key that is not reset, highest priority first."""
        for layer in self._layers:
            if layer is None:
                yield None
                return
            path = [_child(layer.service, *keys[:n]) for n in range(len(keys) + 1)]
            tags = {node.tag for node in path if node}
            if (entry := _entries(path[-2]).get(keys[-1])) and "!reset" not in tags:
                yield layer, entry
            if tags.intersection(_DROPS_EARLIER):
                return

    def _read_env_files(self) -> Iterator[dict[str, list[SourceLocation]] | None]:
        for written in self._written("env_file"):
            if written is None:
                yield None
                return
            layer, (_, value) = written
            for item in reversed(_items(value)):
                name = _text(item) or _text(_child(item, "path"))
                path, is_raw = (
                    resolve_path(name, layer.folder),
                    _text(_child(item, "format")) == "raw",
                )
                try:
                    if "$" in name or path.exists():
                        yield None if "$" in name else _variables_in(path, is_raw)
                except (MatrixError, OSError):
                    yield None

    def _at(self, *keys: str) -> list[SourceLocation | None]:
        return [own and own[0].place(own[1][0]) for own in self._written(*keys)]

    def _among(self, key: str, fits: Callable[[yaml.Node], bool]) -> list[SourceLocation | None]:
        """Locates the matching items of a list.

        An item with a variable might match, and gives None.
        """
        found: list[SourceLocation | None] = []
        for written in self._written(key):
            items = _items(written[1][1])[::-1] if written else []
            own = [written[0].place(item) for item in items if written and fits(item)]
            is_unsure = not written or any("$" in _mount_target(item, key) for item in items)
            found += own or ([None] if is_unsure else [])
        return found

    def _variable(self, name: str) -> list[SourceLocation | None]:
        found = self._at("environment", name)
        for variables in self._env_files:
            found += [None] if variables is None else variables.get(name, [])
        return found

    def places(self, leaf: str, term: str) -> list[SourceLocation | None]:
        setting, _, entry = leaf.partition(".")
        if setting == "env":
            return self._variable(entry)
        if setting == "mounts":
            return self._among(
                "volumes", lambda item: _mount_target(item, "volumes") == entry
            ) + self._among("tmpfs", lambda item: _mount_target(item, "tmpfs") == entry)
        if setting == "seccomp":
            return self._among(term, lambda item: _text(item).startswith("seccomp"))
        if setting == "gpus" and term == VISIBLE_DEVICES:
            return self._variable(term)
        if setting in ("gpus", "gpu_driver", "gpu_capabilities"):
            # These keys are in order of priority. `devices` may hold the CDI names of GPUs.
            requests = self._at("gpus") + self._at(*_RESERVED_DEVICES)
            return requests or self._at("runtime" if term == "runtime" else "devices")
        if setting == "dockerfile" and entry:
            return self._at(term, *entry.split(".", 1))
        return self._at(*term.split("."), *filter(None, [entry]))


def add_source_locations(found: Deployment, files: Sequence[Path]) -> None:
    """Records in the deployment where each of its keys is written."""
    service = _Service(files, found.name)
    for leaf in found.leaves:
        places = service.places(leaf, found.original_key(leaf))
        # A source that cannot be read may override all later locations, so drop those.
        known = places[: places.index(None)] if None in places else places
        found.places[leaf] = list(dict.fromkeys(filter(None, known)))
