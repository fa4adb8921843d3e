"""Reads a Dockerfile as a script, in which ARG and ENV set variables for each RUN."""

import json
import re

from matrix.spec.scripts import cmd, sh
from matrix.spec.scripts.dockerfile_syntax import DockerfileInstruction, parse_instructions
from matrix.spec.scripts.script import ParsedScript, ScriptVariable


def _set_variables(
    name: str, rest: str, script: ParsedScript, line: int, global_args: dict[str, ScriptVariable]
) -> None:
    words = sh.split_raw_words(rest, line)
    if name == "ENV" and words and "=" not in words[0]:
        script.assign(
            words[0], [" ".join(sh.expand_word(word, script) for word in words[1:])], line
        )
        return
    # Each value sees the variables as they were before the instruction.
    pairs = [
        (key, equals, sh.expand_word(text, script))
        for key, equals, text in (word.partition("=") for word in words)
    ]
    for key, equals, text in pairs:
        if equals:
            script.assign(key, [text], line)
        elif key in global_args:
            script.variables.setdefault(key, global_args[key])


def _read_run(rest: str, script: ParsedScript, line: int, is_windows: bool) -> None:
    rest = re.sub(r"^(--\S+\s+)+", "", rest)
    try:
        words = list(map(str, json.loads(rest))) if rest.startswith('["') else []
    except ValueError:
        words = []
    shell_call = re.fullmatch(r"""(?:/\S*/)?(?:ba)?sh\s+-\w*c\s+(?:"(.*)"|'(.*)')\s*""", rest)
    if words and "-c" not in words[:-1]:
        script.add_command(words, line)
        return
    variables, folder = dict(script.variables), script.folder
    text = words[-1] if words else (shell_call[1] or shell_call[2] or "") if shell_call else rest
    (cmd if is_windows else sh).read(text, script, line)
    # Each RUN has its own shell, so its variables end here. A variable that held flags is kept with
    # an unknown value, so that an error can name it.
    expired = {
        name: ScriptVariable(None, variable.line, (), variable.has_flags)
        for name, variable in script.variables.items()
    }
    script.variables = {
        name: variable for name, variable in expired.items() if variable.has_flags
    } | variables
    script.folder, script.branch = folder, ()


def apply_instruction(
    instruction: DockerfileInstruction, script: ParsedScript, global_args: dict[str, ScriptVariable]
) -> None:
    """Applies one instruction of a stage. `global_args` holds the ARGs before the first FROM."""
    if instruction.name in ("ARG", "ENV"):
        _set_variables(instruction.name, instruction.rest, script, instruction.line, global_args)
    elif instruction.name == "WORKDIR":
        script.add_command(["cd", sh.expand_word(instruction.rest, script)], instruction.line)
    elif instruction.name == "RUN":
        _read_run(
            instruction.script, script, instruction.line, is_windows=instruction.escape == "`"
        )


def read(text: str, script: ParsedScript, first_line: int) -> None:
    global_args: dict[str, ScriptVariable] | None = None
    stages: dict[str, dict[str, ScriptVariable]] = {}
    stage = ""
    for instruction in parse_instructions(text, first_line):
        if instruction.name == "FROM":
            global_args = dict(script.variables) if global_args is None else global_args
            script.add_command([instruction.name], instruction.line)
            stages[stage] = script.variables
            words = [
                word for word in instruction.rest.lower().split() if not word.startswith("--")
            ] or [""]
            script.variables, stage = dict(stages.get(words[0], {})), words[-1]
        else:
            apply_instruction(instruction, script, global_args or {})
