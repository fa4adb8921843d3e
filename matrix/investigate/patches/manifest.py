"""Edits one container of a Kubernetes manifest."""

import re
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from matrix.investigate.patches.changes import CannotPatch, SetFlag, SetLimit
from matrix.investigate.patches.drafts import Drafts
from matrix.investigate.patches.editor import SettingsEditor
from matrix.investigate.patches.yaml_text import YamlPath, YamlText, children_of, text_of
from matrix.spec.deployments.base import Deployment
from matrix.spec.deployments.kubernetes.fields import ManifestField
from matrix.spec.deployments.kubernetes.quantities import read_quantity

_RESOURCES = {"cpus": "cpu", "memory": "memory"}
# A container is at most this deep, in a CronJob inside a List.
_MAX_DEPTH = 10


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

    def _amount(self, quantity: str) -> Fraction:
        return read_quantity(ManifestField(quantity, "the resource", str(self._text.draft.path)))

    def _containers(self, path: YamlPath) -> Iterator[YamlPath]:
        for key in children_of(self._text.node(path)) if len(path) < _MAX_DEPTH else ():
            if path[-1:] == ("containers",):
                yield (*path, key)
            elif isinstance(key, int) or key in (
                *("items", "spec", "template", "jobTemplate", "containers"),
            ):
                yield from self._containers((*path, key))

    def _entries(self, name: str) -> list[YamlPath]:
        """Returns the `env` entries for a variable, the one that takes effect first."""
        env = (*self._container, "env")
        paths = [(*env, index) for index in children_of(self._text.node(env))]
        return [path for path in paths if text_of(self._text.node((*path, "name"))) == name][::-1]

    def sets_variable(self, name: str) -> bool:
        return f"env.{name}" in self._deployment.flat_settings

    def set_variable(self, name: str, value: str) -> None:
        for entry in self._entries(name)[:1]:
            self._text.set((*entry, "value"), _escaped(value))
            self._text.remove((*entry, "valueFrom"))
            return
        env = (*self._container, "env")
        count = len(children_of(self._text.node(env)))
        self._text.set((*env, count), {"name": name, "value": _escaped(value)})

    def remove_variable(self, name: str) -> None:
        if not self._entries(name):
            raise CannotPatch(f"{name} comes from `envFrom`, which other containers may share.")
        for entry in self._entries(name):
            self._text.remove(entry)

    def set_flag(self, change: SetFlag) -> bool:
        lists = [(*self._container, key) for key in ("command", "args")]
        return self._text.set_flag(lists, replace(change, value=_escaped(change.value)))

    def set_limit(self, change: SetLimit) -> bool:
        if not (resource := _RESOURCES.get(change.setting)):
            return False
        limit, request = (
            (*self._container, "resources", kind, resource) for kind in ("limits", "requests")
        )
        if change.value is None:
            self._text.remove(limit)
            return True
        old, requested = (self._amount(text_of(self._text.node(path))) for path in (limit, request))
        new = self._deployment.written_value(change.setting, change.value) or change.value
        self._text.set(limit, new, may_be_number=True)
        # A request may not exceed its limit. A request that equals it keeps the pod's QoS class.
        if requested and (requested == old or requested > self._amount(new)):
            self._text.set(request, new, may_be_number=True)
        return True
