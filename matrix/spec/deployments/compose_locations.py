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
ENV_FILE_ENTRY = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.\[\]-]+)[ \t]*"""
    r"""(?:[=:][ \t]*(?P<value>"(?:\\[\s\S]|[^"\\])*"|'(?:\\[\s\S]|[^'\\])*'|.*)|\r?$)""",
    re.MULTILINE,
)
_RAW_ENV_FILE_ENTRY = re.compile(r"^[ \t]*([^\s#=]+)(?:=.*|\r?$)", re.MULTILINE)
_RESETTING_TAGS = ("!reset", "!override")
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
        return {_text(element).partition("=")[0]: (element, element) for element in node.value}
    explicit: dict[str, Entry] = {}
    merged: dict[str, Entry] = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if _text(key) == "<<":
            for source in _items(value):
                merged = _entries(source) | merged
        else:
            explicit[_text(key)] = (key, value)
    return merged | explicit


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

    def location_of(self, node: yaml.Node) -> SourceLocation:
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
            base_file = _text(_child(extends, "file"))
            if "$" in base + base_file:
                yield None
            elif base_file:
                path = resolve_path(base_file, folder)
                yield from _layers(path, path.parent, base)
            elif base != name:
                yield from _layers(file, folder, base)
        if service.tag in _RESETTING_TAGS:
            return


def _mount_target(element: yaml.Node, key: str) -> str:
    if not isinstance(element, yaml.ScalarNode):
        return _text(_child(element, "target")).rstrip("/")
    parts = re.sub(r"\$\{[^}]*\}|^[A-Za-z]:(?=[/\\])", "$", _text(element)).split(":")
    return parts[1 if parts[1:] and key == "volumes" else 0].rstrip("/")


def _variables_in(path: Path, is_raw: bool) -> dict[str, list[SourceLocation]]:
    text = read_limited(path).decode("utf-8-sig", "replace")
    locations: dict[str, list[SourceLocation]] = {}
    line, position = 1, 0
    for entry in (_RAW_ENV_FILE_ENTRY if is_raw else ENV_FILE_ENTRY).finditer(text):
        line, position = line + text.count("\n", position, entry.start()), entry.start()
        locations.setdefault(entry[1], []).insert(0, SourceLocation(path, line))
    return locations


class _ServiceLocator:
    """Finds where the keys of one service are written, across all of its definitions.

    In every result, None means a source that cannot be read.
    """

    def __init__(self, files: Sequence[Path], name: str) -> None:
        folder = files[0].parent
        self._layers = [layer for file in files[::-1] for layer in _layers(file, folder, name)]
        self._env_files = list(self._read_env_files())

    def _definitions_of(self, *keys: str) -> Iterator[tuple[_ServiceDefinition, Entry] | None]:
        """Yields each definition of a key that is not reset, highest priority first."""
        for layer in self._layers:
            if layer is None:
                yield None
                return
            path = [_child(layer.service, *keys[:depth]) for depth in range(len(keys) + 1)]
            tags = {node.tag for node in path if node}
            if (entry := _entries(path[-2]).get(keys[-1])) and "!reset" not in tags:
                yield layer, entry
            if tags.intersection(_RESETTING_TAGS):
                return

    def _read_env_files(self) -> Iterator[dict[str, list[SourceLocation]] | None]:
        for definition in self._definitions_of("env_file"):
            if definition is None:
                yield None
                return
            layer, (_, value) = definition
            for element in reversed(_items(value)):
                name = _text(element) or _text(_child(element, "path"))
                path, is_raw = (
                    resolve_path(name, layer.folder),
                    _text(_child(element, "format")) == "raw",
                )
                try:
                    if "$" in name or path.exists():
                        yield None if "$" in name else _variables_in(path, is_raw)
                except (MatrixError, OSError):
                    yield None

    def _locate_key(self, *keys: str) -> list[SourceLocation | None]:
        return [
            definition and definition[0].location_of(definition[1][0])
            for definition in self._definitions_of(*keys)
        ]

    def _locate_items(
        self, key: str, is_match: Callable[[yaml.Node], bool]
    ) -> list[SourceLocation | None]:
        """Locates the matching items of a list.

        An item with a variable might match, and gives None.
        """
        locations: list[SourceLocation | None] = []
        for definition in self._definitions_of(key):
            items = _items(definition[1][1])[::-1] if definition else []
            matching = [
                definition[0].location_of(element)
                for element in items
                if definition and is_match(element)
            ]
            is_unsure = not definition or any(
                "$" in _mount_target(element, key) for element in items
            )
            locations += matching or ([None] if is_unsure else [])
        return locations

    def _locate_variable(self, name: str) -> list[SourceLocation | None]:
        locations = self._locate_key("environment", name)
        for variables in self._env_files:
            locations += [None] if variables is None else variables.get(name, [])
        return locations

    def locate(self, key: str, term: str) -> list[SourceLocation | None]:
        setting, _, entry = key.partition(".")
        if setting == "env":
            return self._locate_variable(entry)
        if setting == "server":
            return self._locate_key("command") or self._locate_key("entrypoint")
        if setting == "mounts":
            return self._locate_items(
                "volumes", lambda element: _mount_target(element, "volumes") == entry
            ) + self._locate_items(
                "tmpfs", lambda element: _mount_target(element, "tmpfs") == entry
            )
        if setting == "seccomp":
            return self._locate_items(term, lambda element: _text(element).startswith("seccomp"))
        if setting == "gpus" and term == VISIBLE_DEVICES:
            return self._locate_variable(term)
        if setting in ("gpus", "gpu_driver", "gpu_capabilities"):
            # These keys are in order of priority. `devices` may hold the CDI names of GPUs.
            requests = self._locate_key("gpus") + self._locate_key(*_RESERVED_DEVICES)
            return requests or self._locate_key("runtime" if term == "runtime" else "devices")
        if setting == "dockerfile" and entry:
            return self._locate_key(term, *entry.split(".", 1))
        return self._locate_key(*term.split("."), *filter(None, [entry]))


def add_source_locations(deployment: Deployment, files: Sequence[Path]) -> None:
    """Records in the deployment where each of its keys is written."""
    deployment.files = files
    service = _ServiceLocator(files, deployment.name)
    # For a server, the deployment's command becomes the setting `server`.
    for key in [*deployment.flat_settings, *(["server"] if deployment.command else [])]:
        locations = service.locate(key, deployment.original_key(key))
        # A source that cannot be read may override all later locations, so drop those.
        certain = locations[: locations.index(None)] if None in locations else locations
        deployment.locations[key] = list(dict.fromkeys(filter(None, certain)))
