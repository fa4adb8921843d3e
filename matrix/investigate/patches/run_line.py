"""Edits a `docker run` line. The line is in no file, so the result is a new line."""

import shlex

from matrix.investigate.patches.changes import CannotPatch, SetFlag
from matrix.investigate.patches.command_words import ShellWord, shell_commands, with_flag
from matrix.investigate.patches.drafts import splice
from matrix.investigate.patches.editor import SettingsEditor
from matrix.spec.deployments.run_flags import includes_image, split_flags


class RunLineEditor(SettingsEditor):
    def __init__(self, line: str) -> None:
        self.line = line

    def _parse(self) -> tuple[list[tuple[str, str, int, int]], ShellWord]:
        """Returns the name, value, start and end of each flag, and the word of the image."""
        commands = list(shell_commands(self.line))
        runs = (
            words[index + 1 :]
            for words in commands
            for index, word in enumerate(words)
            if word.raw in ("run", "create")
        )
        flags: list[tuple[str, str, int, int]] = []
        words = next(runs, commands[0] if commands else [])
        while words and words[0].raw.startswith("-"):
            size = 1 if includes_image([words[0].value, "image"]) else 2
            group, words = words[:size], words[size:]
            found = split_flags([word.value for word in group])[0]
            flags += [(name, value, group[0].start, group[-1].end) for name, value in found[-1:]]
        if not words:
            raise CannotPatch("the docker run line is not one command of a POSIX shell.")
        return flags, words[0]

    def _variable_spans(self, name: str) -> list[tuple[int, int]]:
        return [
            (start, end)
            for flag, value, start, end in self._parse()[0]
            if flag == "env" and value.partition("=")[0] == name
        ]

    def sets_variable(self, name: str) -> bool:
        return bool(self._variable_spans(name))

    def set_variable(self, name: str, value: str) -> None:
        new = shlex.join(["-e", f"{name}={value}"])
        # If a variable is given twice, the last value counts.
        if spans := self._variable_spans(name):
            self.line = splice(self.line, *spans[-1], new)
        else:
            image = self._parse()[1].start
            self.line = splice(self.line, image, image, f"{new} ")

    def set_flag(self, change: SetFlag) -> bool:
        start = self._parse()[1].end
        edited = with_flag(self.line[start:], change, may_continue=True)
        self.line = self.line if edited is None else self.line[:start] + edited
        return edited is not None
