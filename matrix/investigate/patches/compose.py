"""Edits one service of a Compose project, in the file whose value takes effect."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import yaml

from matrix.investigate.patches.changes import CannotPatch, SetFlag, SetLimit
from matrix.investigate.patches.command_words import with_flag
from matrix.investigate.patches.drafts import Drafts, line_start, next_line_start, splice
from matrix.investigate.patches.editor import SettingsEditor
from matrix.investigate.patches.yaml_text import YamlPath, YamlText, children_of, text_of
from matrix.spec.deployments.base import Deployment
from matrix.spec.deployments.compose_locations import ENV_FILE_ENTRY

_YAML_SUFFIXES = (".yaml", ".yml")
# Compose refuses a service whose keys for one limit disagree, so all of them are changed.
_LIMIT_KEYS = {
    "cpus": ("cpus", "deploy.resources.limits.cpus"),
    "cpuset": ("cpuset",),
    "memory": ("mem_limit", "deploy.resources.limits.memory"),
    "shm": ("shm_size",),
}
_QUOTA_KEYS = ("cpu_quota", "cpu_period")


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

    def _files_that_set(self, name: str) -> list[Path]:
        locations = self._deployment.locations.get(f"env.{name}", [])
        return list(dict.fromkeys(location.file for location in locations if location.file))

    def _env_file_entries(self, file: Path, name: str) -> list[re.Match[str]]:
        text = "" if file.suffix.lower() in _YAML_SUFFIXES else self._drafts[file].text
        return [entry for entry in ENV_FILE_ENTRY.finditer(text) if entry[1] == name][::-1]

    def _note_shared_anchor(self, text: YamlText, path: YamlPath) -> None:
        """Notes the other services that use the edited value through an anchor."""
        for name in children_of(text.node(path[:2])).keys() - {self._deployment.name}:
            for depth in range(4, len(path) + 1):
                ours, theirs = text.node(path[:depth]), text.node((*path[:2], name, *path[3:depth]))
                if ours and theirs and ours.value is theirs.value and children_of(ours):
                    break
            else:
                if not ours or ours is not theirs:
                    continue
            self._drafts.notes.append(
                f"The service {name} shares the changed lines of {text.draft.path.name} through "
                "an anchor, so it changes too. That service was not measured."
            )

    def sets_variable(self, name: str) -> bool:
        return f"env.{name}" in self._deployment.flat_settings

    def _write_variable(self, name: str, value: str | None) -> None:
        text, path = next(iter(self._variable_places(name)), None) or self._new_place("environment")
        item = name if value is None else f"{name}={value}"
        if isinstance(path[-1], int):
            text.set(path, item)
        elif isinstance(node := text.node(path), yaml.SequenceNode):
            text.insert(path, len(node.value), item)
        else:
            path = (*path[:4], name)
            text.set(path, value, may_be_number=True)
        self._note_shared_anchor(text, path)

    def set_variable(self, name: str, value: str) -> None:
        is_simple = shlex.quote(value) == value and not self._variable_places(name)
        for file in self._files_that_set(name)[: int(is_simple)]:
            for entry in self._env_file_entries(file, name)[:1]:
                if old := re.match(r"""(["']?)[^\s"']+\1(?=\s+#|\s*$)""", entry["value"] or ""):
                    draft, start = self._drafts[file], entry.start("value")
                    new = old[1] + value + old[1]
                    draft.text = splice(draft.text, start, start + old.end(), new)
                    return
        self._write_variable(name, _escaped(value))

    def remove_variable(self, name: str) -> None:
        files = self._files_that_set(name)
        is_inherited = not files or any(
            file.suffix.lower() in _YAML_SUFFIXES and file not in self._deployment.files
            for file in files
        )
        if is_inherited:
            # A name with no value unsets the variable, wherever else it is set.
            self._write_variable(name, None)
            return
        for text, path in self._variable_places(name):
            self._note_shared_anchor(text, path)
            text.remove(path)
        for file in files:
            for entry in self._env_file_entries(file, name):
                old = self._drafts[file].text
                start, end = line_start(old, entry.start()), next_line_start(old, entry.end())
                self._drafts[file].text = splice(old, start, end)

    def set_flag(self, change: SetFlag) -> bool:
        change = replace(change, value=_escaped(change.value))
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
        text.set((*path, len(children_of(text.node(path)))), f"./{name}:/opt/{name}:ro")
        self.set_variable("PYTHONPATH", ":".join(filter(None, [f"/opt/{name}", existing])))
        return self._deployment.files[0].parent / name

    def set_limit(self, change: SetLimit) -> bool:
        keys = [key.split(".") for key in _LIMIT_KEYS[change.setting]]
        for key in _QUOTA_KEYS if change.setting == "cpus" else ():
            for text, path in self._places(key):
                text.remove(path)
        if change.value is None:
            for text, path in [place for key in keys for place in self._places(*key)]:
                self._note_shared_anchor(text, path)
                text.remove(path)
            return True
        written = [place for key in keys for place in self._places(*key)[:1]]
        for text, path in written or [self._new_place(*keys[0])]:
            text.set(path, change.value, may_be_number=change.setting != "cpuset")
            self._note_shared_anchor(text, path)
        return True
