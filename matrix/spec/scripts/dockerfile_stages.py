"""Splits a Dockerfile into stages, to find the instructions that build an image and the ENV lines
that set a variable.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from matrix.spec.scripts import dockerfile, sh
from matrix.spec.scripts.dockerfile_syntax import DockerfileInstruction, parse_instructions
from matrix.spec.scripts.script import ParsedScript, ScriptSyntaxError, ScriptVariable


@dataclass
class DockerfileStage:
    name: str
    # The instructions of the parent stages come first.
    instructions: list[DockerfileInstruction]


def _triggers(parent: DockerfileStage) -> Iterator[DockerfileInstruction]:
    """Yields a stage's ONBUILD instructions, which run at the start of each child stage."""
    start = max(n for n, step in enumerate(parent.instructions) if step.name == "FROM")
    for step in parent.instructions[start:]:
        if step.name == "ONBUILD":
            name, rest = [*step.rest.split(None, 1), "", ""][:2]
            yield replace(step, name=name.upper(), rest=rest)


class DockerfileStages:
    """The stages of a Dockerfile, for the given build arguments."""

    def __init__(self, text: str, arguments: Mapping[str, str]) -> None:
        self._arguments = arguments
        self._stages: list[DockerfileStage] = []
        self._above = ParsedScript()
        for step in parse_instructions(text):
            if step.name == "FROM":
                self._start(step)
            elif self._stages:
                self._stages[-1].instructions.append(step)
            else:
                self.apply(step, self._above)

    def _start(self, step: DockerfileInstruction) -> None:
        words = [word for word, _ in step.words() if not word.startswith("--")] or [""]
        parent = self.stage_named(sh.expand_word(words[0], self._above))
        inherited = [*parent.instructions, step, *_triggers(parent)] if parent else [step]
        self._stages.append(DockerfileStage(words[2].lower() if words[2:] else "", inherited))

    def stage_named(self, name: str) -> DockerfileStage | None:
        if name.isdecimal():
            return next(iter(self._stages[int(name) :]), None)
        return next((own for own in self._stages[::-1] if name and own.name == name.lower()), None)

    def target_stage(self, target: str | None) -> DockerfileStage | None:
        return self.stage_named(target) if target else next(reversed(self._stages), None)

    def apply(self, step: DockerfileInstruction, script: ParsedScript) -> None:
        """Applies one instruction, with the build's arguments in place of the ARG defaults."""
        # Docker accepts a lone quote that a shell would not.
        with contextlib.suppress(ScriptSyntaxError):
            dockerfile.apply_instruction(step, script, self._above.variables)
        for word, line in step.words() if step.name == "ARG" else ():
            if (name := word.partition("=")[0]) in self._arguments:
                script.variables[name] = ScriptVariable([self._arguments[name]], line, ())

    def lines_that_set(self, variable: str, stage: DockerfileStage) -> list[int]:
        """Returns the line of each ENV that sets a variable.

        The line that takes effect is first.
        """
        script, lines = ParsedScript(), []
        for step in stage.instructions:
            words = step.words() if step.name == "ENV" else []
            # In the old form, `ENV NAME value`, only the first word is a name.
            for word, line in words if words and "=" in words[0][0] else words[:1]:
                if sh.expand_word(word.partition("=")[0], script) == variable:
                    lines.append(line)
            if step.name in ("ARG", "ENV"):
                self.apply(step, script)
        return list(dict.fromkeys(reversed(lines)))
