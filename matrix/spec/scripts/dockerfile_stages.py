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


def _onbuild_instructions(parent: DockerfileStage) -> Iterator[DockerfileInstruction]:
    """Yields a stage's ONBUILD instructions, which run at the start of each child stage."""
    start = max(
        index for index, instruction in enumerate(parent.instructions) if instruction.name == "FROM"
    )
    for instruction in parent.instructions[start:]:
        if instruction.name == "ONBUILD":
            name, rest = [*instruction.rest.split(None, 1), "", ""][:2]
            yield replace(instruction, name=name.upper(), rest=rest)


class DockerfileStages:
    """The stages of a Dockerfile, for the given build arguments."""

    def __init__(self, text: str, arguments: Mapping[str, str]) -> None:
        self._arguments = arguments
        self._stages: list[DockerfileStage] = []
        self._global_args = ParsedScript()
        for instruction in parse_instructions(text):
            if instruction.name == "FROM":
                self._start_stage(instruction)
            elif self._stages:
                self._stages[-1].instructions.append(instruction)
            else:
                self.apply(instruction, self._global_args)

    def _start_stage(self, instruction: DockerfileInstruction) -> None:
        words = [word for word, _ in instruction.words() if not word.startswith("--")] or [""]
        parent = self.stage_named(sh.expand_word(words[0], self._global_args))
        inherited = (
            [*parent.instructions, instruction, *_onbuild_instructions(parent)]
            if parent
            else [instruction]
        )
        self._stages.append(DockerfileStage(words[2].lower() if words[2:] else "", inherited))

    def stage_named(self, name: str) -> DockerfileStage | None:
        if name.isdecimal():
            return next(iter(self._stages[int(name) :]), None)
        return next(
            (stage for stage in self._stages[::-1] if name and stage.name == name.lower()), None
        )

    def target_stage(self, target: str | None) -> DockerfileStage | None:
        return self.stage_named(target) if target else next(reversed(self._stages), None)

    def apply(self, instruction: DockerfileInstruction, script: ParsedScript) -> None:
        """Applies one instruction, with the build's arguments in place of the ARG defaults."""
        # Docker accepts a lone quote that a shell would not.
        with contextlib.suppress(ScriptSyntaxError):
            dockerfile.apply_instruction(instruction, script, self._global_args.variables)
        for word, line in instruction.words() if instruction.name == "ARG" else ():
            if (name := word.partition("=")[0]) in self._arguments:
                script.variables[name] = ScriptVariable([self._arguments[name]], line, ())

    def lines_that_set(self, variable: str, stage: DockerfileStage) -> list[int]:
        """Returns the line of each ENV that sets a variable.

        The line that takes effect is first.
        """
        script, lines = ParsedScript(), []
        for instruction in stage.instructions:
            words = instruction.words() if instruction.name == "ENV" else []
            # In the old form, `ENV NAME value`, only the first word is a name.
            for word, line in words if words and "=" in words[0][0] else words[:1]:
                if sh.expand_word(word.partition("=")[0], script) == variable:
                    lines.append(line)
            if instruction.name in ("ARG", "ENV"):
                self.apply(instruction, script)
        return list(dict.fromkeys(reversed(lines)))
