"""Edits the variables and the command of the stage that a Dockerfile builds."""

import json
import re
import shlex
from pathlib import Path

from matrix.investigate.patches.changes import CannotPatch, SetFlag
from matrix.investigate.patches.command_words import (
    ShellWord,
    flag_edit,
    shell_commands,
    with_flag,
)
from matrix.investigate.patches.drafts import FileDraft, offset_of_line, splice
from matrix.investigate.patches.editor import SettingsEditor
from matrix.secrets import restore_hidden_value
from matrix.spec.image_settings import DockerfileConfig
from matrix.spec.scripts.dockerfile_stages import DockerfileStages
from matrix.spec.scripts.dockerfile_syntax import DockerfileInstruction

_JSON_STRING = re.compile(r'"(?:\\.|[^"\\])*"')
_COMMAND_INSTRUCTIONS = ("ENTRYPOINT", "CMD")


def _env_value(value: str, escape: str, is_quoted: bool = False) -> str:
    if value and shlex.quote(value) == value and not is_quoted:
        return value
    return '"' + "".join(escape + char if char in f'"${escape}' else char for char in value) + '"'


def _exec_form(instruction: DockerfileInstruction) -> list[str] | None:
    try:
        words = json.loads(instruction.rest)
    except ValueError:
        return None
    return list(map(str, words)) if isinstance(words, list) else None


class DockerfileEditor(SettingsEditor):
    def __init__(self, draft: FileDraft, config: DockerfileConfig) -> None:
        self._draft, self._config = draft, config

    def instructions(self) -> list[DockerfileInstruction]:
        """Returns the instructions of the built stage, after those of its parent stages."""
        stages = DockerfileStages(self._draft.text, restore_hidden_value(self._config.args))
        if not (stage := stages.target_stage(self._config.target)):
            raise CannotPatch(f"{self._draft.path} has no stage to build.")
        return stage.instructions

    def _offsets(self, instruction: DockerfileInstruction) -> list[int]:
        """Returns the position in the file of each character after the instruction's keyword."""
        offsets: list[int] = []
        for number, text in instruction.lines:
            start = offset_of_line(self._draft.text, number)
            offsets += range(start, start + len(text))
        return offsets[len(offsets) - len(instruction.rest) :]

    def _replace(self, instruction: DockerfileInstruction, start: int, end: int, new: str) -> None:
        """Replaces a part of `instruction.rest`."""
        offsets = self._offsets(instruction)
        last = offsets[end - 1] + 1
        self._draft.text = splice(
            self._draft.text, offsets[start] if start < end else last, last, new
        )

    def _definitions(self, name: str) -> list[tuple[DockerfileInstruction, ShellWord]]:
        """Returns each ENV word that sets the variable, the one that takes effect first."""
        found = []
        for instruction in self.instructions():
            words, position = instruction.words() if instruction.name == "ENV" else [], 0
            if words and words[0][0] == name:
                found.append((instruction, ShellWord(instruction.rest, 0)))
            for raw, _ in words if words and "=" in words[0][0] else ():
                position = instruction.rest.index(raw, position) + len(raw)
                if raw.startswith(f"{name}="):
                    found.append((instruction, ShellWord(raw, position - len(raw))))
        return found[::-1]

    def sets_variable(self, name: str) -> bool:
        return bool(self._definitions(name))

    def set_variable(self, name: str, value: str) -> None:
        for instruction, word in self._definitions(name)[:1]:
            old = word.raw[len(name) + 1 :].lstrip()
            new = _env_value(value, instruction.escape, old.startswith('"'))
            self._replace(instruction, word.end - len(old), word.end, new)
            return
        self._append(f"ENV {name}={_env_value(value, self.instructions()[-1].escape)}\n")

    def _append(self, lines: str) -> None:
        # After the last step that builds something, the new lines invalidate no cached layer.
        steps = self.instructions()
        while steps[-1].name in _COMMAND_INSTRUCTIONS:
            steps = steps[:-1]
        last_line = steps[-1].body[-1][0] + 1 if steps[-1].body else steps[-1].lines[-1][0]
        start = offset_of_line(self._draft.text, last_line + 1)
        self._draft.text = splice(self._draft.text, start, start, lines)

    def add_python_folder(self, name: str) -> Path | None:
        path = f"/opt/{name}${{PYTHONPATH:+:$PYTHONPATH}}"
        self._append(f"COPY {name} /opt/{name}\nENV PYTHONPATH={path}\n")
        return Path(self._config.context or self._draft.path.parent, name)

    def _command_instructions(self) -> list[DockerfileInstruction]:
        """Returns the ENTRYPOINT and the CMD that take effect, in that order."""
        last = {instruction.name: instruction for instruction in self.instructions()}
        found = [last[name] for name in _COMMAND_INSTRUCTIONS if name in last]
        # An ENTRYPOINT in shell form ignores CMD.
        return found[:1] if found and _exec_form(found[0]) is None else found

    def command_words(self) -> list[str]:
        return [
            word
            for instruction in self._command_instructions()
            for word in _exec_form(instruction)
            or [word.value for words in shell_commands(instruction.rest) for word in words]
        ]

    def set_flag(self, change: SetFlag) -> bool:
        instructions = self._command_instructions()
        strings = [
            (instruction, match)
            for instruction in instructions
            if _exec_form(instruction)
            for match in _JSON_STRING.finditer(instruction.rest)
        ]
        if edit := flag_edit([json.loads(match[0]) for _, match in strings], change):
            instruction, match = strings[edit.index]
            new = [json.dumps(word, ensure_ascii=False) for word in edit.added]
            first = match[0] if edit.replacement is None else json.dumps(edit.replacement)
            self._replace(instruction, *match.span(), ", ".join([first, *new]))
            return True
        for instruction in instructions:
            if _exec_form(instruction) is None and (edited := with_flag(instruction.rest, change)):
                self._replace_difference(instruction, edited)
                return True
        return False

    def _replace_difference(self, instruction: DockerfileInstruction, edited: str) -> None:
        """Replaces only the part that differs, which keeps the line continuations around it."""
        old, start = instruction.rest, 0
        while old and edited and old[-1] == edited[-1]:
            old, edited = old[:-1], edited[:-1]
        while start < min(len(old), len(edited)) and old[start] == edited[start]:
            start += 1
        if old:
            self._replace(instruction, start, len(old), edited[start:])
