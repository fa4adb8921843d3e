"""The stages of a Dockerfile: which instructions make an image, and which ENV sets a variable."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from matrix.spec.scripts import dockerfile, sh
from matrix.spec.scripts.dockerfile_syntax import Instruction, instructions
from matrix.spec.scripts.script import Script, ScriptFault, Variable


@dataclass
class Stage:
    name: str
    # Those of the stages that it is built on come first.
    instructions: list[Instruction]


def _triggers(parent: Stage) -> Iterator[Instruction]:
    """A stage's own ONBUILD instructions run at the start of a stage that is built on it."""
    start = max(n for n, step in enumerate(parent.instructions) if step.name == "FROM")
    for step in parent.instructions[start:]:
        if step.name == "ONBUILD":
            name, rest = [*step.rest.split(None, 1), "", ""][:2]
            yield replace(step, name=name.upper(), rest=rest)


class Stages:
    def __init__(self, text: str, arguments: Mapping[str, str]) -> None:
        self._arguments = arguments
        self._stages: list[Stage] = []
        self._above = Script()
        for step in instructions(text):
            if step.name == "FROM":
                self._start(step)
            elif self._stages:
                self._stages[-1].instructions.append(step)
            else:
                self.apply(step, self._above)

    def _start(self, step: Instruction) -> None:
        words = [word for word, _ in step.words() if not word.startswith("--")] or [""]
        parent = self.named(sh.value(words[0], self._above))
        inherited = [*parent.instructions, step, *_triggers(parent)] if parent else [step]
        self._stages.append(Stage(words[2].lower() if words[2:] else "", inherited))

    def named(self, name: str) -> Stage | None:
        if name.isdecimal():
            return next(iter(self._stages[int(name) :]), None)
        return next((own for own in self._stages[::-1] if name and own.name == name.lower()), None)

    def built(self, target: str | None) -> Stage | None:
        return self.named(target) if target else next(reversed(self._stages), None)

    def apply(self, step: Instruction, script: Script) -> None:
        """Follows one instruction, with the build's arguments in place of the defaults."""
        # Docker accepts a lone quote that a shell would not.
        with contextlib.suppress(ScriptFault):
            dockerfile.apply(step, script, self._above.variables)
        for word, line in step.words() if step.name == "ARG" else ():
            if (name := word.partition("=")[0]) in self._arguments:
                script.variables[name] = Variable([self._arguments[name]], line, ())

    def lines_that_set(self, variable: str, stage: Stage) -> list[int]:
        """The line of each ENV for it, the one that gives the image its value first."""
        script, lines = Script(), []
        for step in stage.instructions:
            words = step.words() if step.name == "ENV" else []
            # In the old form, `ENV NAME value`, the value may hold anything.
            for word, line in words if words and "=" in words[0][0] else words[:1]:
                if sh.value(word.partition("=")[0], script) == variable:
                    lines.append(line)
            if step.name in ("ARG", "ENV"):
                self.apply(step, script)
        return list(dict.fromkeys(reversed(lines)))
