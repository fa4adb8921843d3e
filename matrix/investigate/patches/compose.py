"""Edits one service of a Compose project, in the file whose value takes effect."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import yaml

from matrix.investigate.patches.changes import CannotPatch, SetFlag
from matrix.investigate.patches.command_words import with_flag
from matrix.investigate.patches.drafts import Drafts
from matrix.investigate.patches.editor import SettingsEditor
from matrix.investigate.patches.yaml_text import YamlPath, YamlText, children_of, text_of
from matrix.spec.deployments.base import Deployment


def _escaped(value: str) -> str:
    return value.replace("$", "$$")


class ComposeEditor(SettingsEditor):
    def __init__(self, drafts: Drafts, deployment: Deployment) -> None:
        self._drafts, self._deployment = drafts, deployment
        # The service's definitions, the one with the highest priority first.
        self._definitions: list[tuple[YamlText, YamlPath]] = [
            (text, (document, "services", deployment.name))
            for text in (YamlText(drafts[file]) for file in deployment.files)
            for document in children_of(text.node(()))
            if text.node((document, "services", deployment.name))
        ]
        self._definitions.reverse()
        if not self._definitions:
            raise CannotPatch(
                f"the service {deployment.name} is not written in {deployment.title} itself. "
                "Name the file that defines the service."
            )

    def _places(self, *keys: str) -> list[tuple[YamlText, YamlPath]]:
        places = [(text, (*service, *keys)) for text, service in self._definitions]
        return [(text, path) for text, path in places if text.node(path)]

    def _new_place(self, *keys: str) -> tuple[YamlText, YamlPath]:
        text, service = self._definitions[-1]
        return next(iter(self._places(*keys)), (text, (*service, *keys)))

    def _variable_places(self, name: str) -> list[tuple[YamlText, YamlPath]]:
        return [
            (text, (*path, key))
            for text, path in self._places("environment")
            for key, node in reversed(children_of(text.node(path)).items())
            if name == (text_of(node).partition("=")[0] if isinstance(key, int) else key)
        ]

    def _other_services(self) -> dict[tuple[Path, YamlPath], str]:
        """Returns the text of each other service, including the values of its aliases."""
        return {
            (text.draft.path, (*path[:2], name)): yaml.serialize(node)
            for text, path in self._definitions
            for name, node in children_of(text.node(path[:2])).items()
            if name != self._deployment.name
        }

    @contextlib.contextmanager
    def _noting_other_services(self) -> Iterator[None]:
        """Adds a note for each other service that an edit changes through an anchor."""
        before = self._other_services()
        yield
        self._drafts.notes += [
            f"The service {path[-1]} shares the changed lines of {file.name} through an anchor, "
            "so it changes too. That service was not measured."
            for (file, path), service in self._other_services().items()
            if service != before[file, path]
        ]

    def sets_variable(self, name: str) -> bool:
        return f"env.{name}" in self._deployment.flat_settings

    def set_variable(self, name: str, value: str) -> None:
        # `environment` overrides an env_file, which often holds credentials and is often shared.
        text, path = next(iter(self._variable_places(name)), None) or self._new_place("environment")
        value = _escaped(value)
        with self._noting_other_services():
            if isinstance(path[-1], int):
                text.set(path, f"{name}={value}")
            elif isinstance(node := text.node(path), yaml.SequenceNode):
                text.insert(path, len(node.value), f"{name}={value}")
            else:
                text.set((*path[:4], name), value, may_be_number=True)

    def set_flag(self, change: SetFlag) -> bool:
        with self._noting_other_services():
            return self._set_flag(replace(change, value=_escaped(change.value)))

    def _set_flag(self, change: SetFlag) -> bool:
        places = self._places("entrypoint")[:1] + self._places("command")[:1]
        are_lists = all(not text_of(text.node(path)) for text, path in places)
        if are_lists and len({text for text, _ in places}) == 1:
            return places[0][0].set_flag([path for _, path in places], change)
        for text, path in reversed(places):
            if line := with_flag(text_of(text.node(path)), change, may_continue=True):
                text.set_shell_text(path, line)
                return True
            if text.set_flag([path], change):
                return True
        return False

    def add_python_folder(self, name: str) -> Path | None:
        existing = self._deployment.flat_settings.get("env.PYTHONPATH")
        # The Dockerfile's editor can keep a path that the image sets.
        if not existing and "dockerfile" in self._deployment.flat_settings:
            return None
        text, path = self._new_place("volumes")
        with self._noting_other_services():
            text.set((*path, len(children_of(text.node(path)))), f"./{name}:/opt/{name}:ro")
        self.set_variable("PYTHONPATH", ":".join(filter(None, [f"/opt/{name}", existing])))
        return self._deployment.files[0].parent / name
