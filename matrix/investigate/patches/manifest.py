"""Edits one container of a Kubernetes manifest."""

import re
from collections.abc import Iterator
from dataclasses import replace

from matrix.investigate.patches.changes import CannotPatch, SetFlag
from matrix.investigate.patches.drafts import Drafts
from matrix.investigate.patches.editor import SettingsEditor
from matrix.investigate.patches.yaml_text import YamlPath, YamlText, children_of, text_of
from matrix.spec.deployments.base import Deployment

# A container is at most this deep, in a CronJob inside a List.
_MAX_DEPTH = 10
_KEYS_ABOVE_A_CONTAINER = ("items", "spec", "template", "jobTemplate", "containers")


def _escaped(value: str) -> str:
    # Kubernetes reads $(NAME) as a reference, and $$ as one dollar sign.
    return re.sub(r"\$(?=[($])", "$$", value)


class ManifestEditor(SettingsEditor):
    def __init__(self, drafts: Drafts, deployment: Deployment) -> None:
        self._deployment = deployment
        place = deployment.location
        if not (place and place.file):
            raise CannotPatch(f"the container's place in {deployment.title} is not known.")
        self._text = YamlText(drafts[place.file])
        at_line = [path for path in self._containers(()) if place.line in self._lines_of(path)]
        named = [p for p in at_line if text_of(self._text.node((*p, "name"))) == deployment.name]
        if len(named or at_line) != 1:
            raise CannotPatch(f"the container's place in {deployment.title} is not known.")
        self._container = (named or at_line)[0]

    def _lines_of(self, container: YamlPath) -> range:
        """Returns the lines on which a container's keys begin."""
        node = self._text.node(container)
        lines = [child.start_mark.line + 1 for child in children_of(node).values()]
        return range(min(node.start_mark.line + 1, *lines), max(lines) + 1) if node else range(0)

    def _containers(self, path: YamlPath) -> Iterator[YamlPath]:
        for key in children_of(self._text.node(path)) if len(path) < _MAX_DEPTH else ():
            if path[-1:] == ("containers",):
                yield (*path, key)
            elif isinstance(key, int) or key in _KEYS_ABOVE_A_CONTAINER:
                yield from self._containers((*path, key))

    def _entries(self, name: str) -> list[YamlPath]:
        """Returns the `env` entries for a variable, the one that takes effect first."""
        env = (*self._container, "env")
        paths = [(*env, index) for index in children_of(self._text.node(env))]
        return [path for path in paths if text_of(self._text.node((*path, "name"))) == name][::-1]

    def sets_variable(self, name: str) -> bool:
        return f"env.{name}" in self._deployment.flat_settings

    def set_variable(self, name: str, value: str) -> None:
        env, entries = (*self._container, "env"), self._entries(name)
        if not entries:
            count = len(children_of(self._text.node(env)))
            self._text.set((*env, count), {"name": name, "value": _escaped(value)})
        elif self._text.node((*entries[0], "valueFrom")):
            self._text.replace_entry((*entries[0], "valueFrom"), "value", _escaped(value))
        else:
            self._text.set((*entries[0], "value"), _escaped(value))

    def set_flag(self, change: SetFlag) -> bool:
        lists = [(*self._container, key) for key in ("command", "args")]
        return self._text.set_flag(lists, replace(change, value=_escaped(change.value)))
