"""Edits one container of a Kubernetes manifest."""

import re
from collections.abc import Iterator
from dataclasses import replace

from matrix.investigate.patches.changes import CannotPatch, SetFlag, SetLimit
from matrix.investigate.patches.drafts import Drafts
from matrix.investigate.patches.editor import SettingsEditor
from matrix.investigate.patches.yaml_text import YamlPath, YamlText, children_of, text_of
from matrix.spec.deployments.base import Deployment

_RESOURCES = {"cpus": "cpu", "memory": "memory"}
_UNITS = {"m": 1e-3, "": 1.0} | {
    unit: float(base**power)
    for power, letter in enumerate("KMGT", start=1)
    for unit, base in ((letter.replace("K", "k"), 1000), (f"{letter}i", 1024))
}
# A container is at most this deep, in a CronJob inside a List.
_MAX_DEPTH = 10


def _escaped(value: str) -> str:
    # Kubernetes reads $(NAME) as a reference, and $$ as one dollar sign.
    return re.sub(r"\$(?=[($])", "$$", value)


def _amount(quantity: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)([a-zA-Z]*)", quantity)
    return float(match[1]) * _UNITS.get(match[2], 0) if match else 0


def _quantity(change: SetLimit) -> str:
    """Returns a limit in Kubernetes' units, in which `512m` of memory would be half a byte."""
    value = change.value or ""
    size = re.fullmatch(r"(?i)([\d.]+)(?:([kmgt])i?)?b?", value)
    if change.setting != "memory" or not size:
        return value
    return size[1] + (f"{size[2].upper()}i" if size[2] else "")


class ManifestEditor(SettingsEditor):
    def __init__(self, drafts: Drafts, deployment: Deployment) -> None:
        self._deployment = deployment
        image = next(iter(deployment.locations.get("image", ())), None)
        if not (image and image.file):
            raise CannotPatch(f"the container's place in {deployment.title} is not known.")
        self._text = YamlText(drafts[image.file])
        at_line = [
            path
            for path in self._containers(())
            if (node := self._text.node((*path, "image")))
            and image.line in (node.start_mark.line, node.start_mark.line + 1)
        ]
        named = [p for p in at_line if text_of(self._text.node((*p, "name"))) == deployment.name]
        if len(named or at_line) != 1:
            raise CannotPatch(f"the container's place in {deployment.title} is not known.")
        self._container = (named or at_line)[0]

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
        old, requested = (_amount(text_of(self._text.node(path))) for path in (limit, request))
        new = _quantity(change)
        self._text.set(limit, new, may_be_number=True)
        # A request may not exceed its limit. A request that equals it keeps the pod's QoS class.
        if requested and (requested == old or requested > _amount(new)):
            self._text.set(request, new, may_be_number=True)
        return True
