"""Reads a Dockerfile as a script, in which ARG and ENV set variables for each RUN."""

import json
import re

from matrix.spec.scripts import cmd, sh
from matrix.spec.scripts.dockerfile_syntax import DockerfileInstruction, parse_instructions
from matrix.spec.scripts.script import ParsedScript, ScriptVariable


def _set(
    name: str, rest: str, script: ParsedScript, line: int, above: dict[str, ScriptVariable]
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
        for key, equals, text in (w.partition("=") for w in words)
    ]
    for key, equals, text in pairs:
        if equals:
            script.assign(key, [text], line)
        elif key in above:
            script.variables.setdefault(key, above[key])


def _run(rest: str, script: ParsedScript, line: int, is_windows: bool) -> None:
    rest = re.sub(r"^(--\S+\s+)+", "", rest)
    try:
        words = list(map(str, json.loads(rest))) if rest.startswith('["') else []
    except ValueError:
        words = []
    wrapped = re.fullmatch(r"""(?:/\S*/)?(?:ba)?sh\s+-\w*c\s+(?:"(.*)"|'(.*)')\s*""", rest)
    if words and "-c" not in words[:-1]:
        script.add_command(words, line)
        return
    variables, folder = dict(script.variables), script.folder
    text = words[-1] if words else (wrapped[1] or wrapped[2] or "") if wrapped else rest
    (cmd if is_windows else sh).read(text, script, line)
    # Each RUN has its own shell, so its variables end here. A variable that held flags is kept with
    # an unknown value, so that an error can name it.
    ended = {
        name: ScriptVariable(None, v.line, (), v.has_flags) for name, v in script.variables.items()
    }
    script.variables = {name: v for name, v in ended.items() if v.has_flags} | variables
    script.folder, script.branch = folder, ()


def apply_instruction(
    step: DockerfileInstruction, script: ParsedScript, above: dict[str, ScriptVariable]
) -> None:
    """Applies one instruction of a stage. `global_args` holds the ARGs before the first FROM."""
    if step.name in ("ARG", "ENV"):
        _set(step.name, step.rest, script, step.line, above)
    elif step.name == "WORKDIR":
        script.add_command(["cd", sh.expand_word(step.rest, script)], step.line)
    elif step.name == "RUN":
        _run(step.script, script, step.line, is_windows=step.escape == "`")


def read(text: str, script: ParsedScript, first_line: int) -> None:
    above: dict[str, ScriptVariable] | None = None
    stages: dict[str, dict[str, ScriptVariable]] = {}
    stage = ""
    for step in parse_instructions(text, first_line):
        if step.name == "FROM":
            above = dict(script.variables) if above is None else above
            script.add_command([step.name], step.line)
            stages[stage] = script.variables
            words = [w for w in step.rest.lower().split() if not w.startswith("--")] or [""]
            script.variables, stage = dict(stages.get(words[0], {})), words[-1]
        else:
            apply_instruction(step, script, above or {})
