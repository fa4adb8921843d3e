"""Edits the variables and the command of a shell script."""

import re
import shlex

from matrix.investigate.patches.changes import SetFlag
from matrix.investigate.patches.command_words import (
    ShellWord,
    quoted_like,
    shell_commands,
    with_flag,
)
from matrix.investigate.patches.drafts import FileDraft, splice
from matrix.investigate.patches.editor import SettingsEditor

_BEFORE_ASSIGNMENTS = re.compile(r"export|env|exec|then|else|do|\{|\w+=.*", re.DOTALL)
# The first line, the opening comments and any `set -e` stay at the top.
_HEADER = re.compile(r"(?:(?:[ \t]*\n)*(?:#|set [-+]).*\n)*")


class ShellScriptEditor(SettingsEditor):
    def __init__(self, draft: FileDraft) -> None:
        self._draft = draft

    def _assignments(self, name: str) -> list[tuple[ShellWord, list[ShellWord]]]:
        """Returns each assignment with the words of its command, the last assignment first."""
        return [
            (word, words)
            for words in shell_commands(self._draft.text)
            for index, word in enumerate(words)
            if word.raw.startswith(f"{name}=")
            and all(_BEFORE_ASSIGNMENTS.fullmatch(before.raw) for before in words[:index])
        ][::-1]

    def _starts_the_program(self, words: list[ShellWord]) -> bool:
        """Returns whether the words are the script's last command, and run a program."""
        runs_program = not all(_BEFORE_ASSIGNMENTS.fullmatch(word.raw) for word in words)
        return runs_program and words == list(shell_commands(self._draft.text))[-1]

    def sets_variable(self, name: str) -> bool:
        return bool(self._assignments(name))

    def set_variable(self, name: str, value: str) -> None:
        text, assignments = self._draft.text, self._assignments(name)
        is_exported = False
        for word, words in assignments:
            is_top_level = text[: words[0].start][-1:] in ("", "\n")
            is_exported |= is_top_level and words[0].raw == "export"
            written = quoted_like(word.raw.partition("=")[2], value)
            text = splice(text, word.start, word.end, f"{name}={written}")
            if self._starts_the_program(words):
                self._draft.text = text
                return
        # Any other assignment may be skipped, or may not reach the program's environment.
        if not is_exported:
            header = _HEADER.match(text)
            end = header.end() if header else 0
            text = splice(text, end, end, f"export {name}={shlex.quote(value)}\n")
        self._draft.text = text

    def set_flag(self, change: SetFlag) -> bool:
        edited = with_flag(self._draft.text, change)
        self._draft.text = edited or self._draft.text
        return edited is not None
