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
from matrix.investigate.patches.drafts import FileDraft, line_start, next_line_start, splice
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

    def sets_variable(self, name: str) -> bool:
        return bool(self._assignments(name))

    def set_variable(self, name: str, value: str) -> None:
        text, assignments = self._draft.text, self._assignments(name)
        for word, _ in assignments:
            written = quoted_like(word.raw.partition("=")[2], value)
            text = splice(text, word.start, word.end, f"{name}={written}")
        if not assignments:
            header = _HEADER.match(text)
            end = header.end() if header else 0
            text = splice(text, end, end, f"export {name}={shlex.quote(value)}\n")
        self._draft.text = text

    def remove_variable(self, name: str) -> None:
        text = self._draft.text
        for word, words in self._assignments(name):
            others = [other.raw for other in words if other != word]
            start, end = line_start(text, words[0].start), next_line_start(text, word.end)
            if set(others) - {"export", "then", "else", "do", "{"}:
                if text[word.end] == " ":
                    text = splice(text, word.start, word.end + 1)
                else:
                    text = splice(text, len(text[: word.start].rstrip(" ")), word.end)
            elif others[:1] in ([], ["export"]) and (start, end - 1) == (words[0].start, word.end):
                text = splice(text, start, end)
            else:
                # The command may be the only one in its block, and a block cannot be empty.
                first = words[-2] if others[-1:] == ["export"] else word
                text = splice(text, first.start, word.end, f"unset {name}")
        self._draft.text = text

    def set_flag(self, change: SetFlag) -> bool:
        edited = with_flag(self._draft.text, change)
        self._draft.text = edited or self._draft.text
        return edited is not None
