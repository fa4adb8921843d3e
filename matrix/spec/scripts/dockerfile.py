"""A Dockerfile: ARG and ENV give variables to the shell of each RUN."""

import json
import re
from collections.abc import Iterator

from matrix.spec.scripts import cmd, sh
from matrix.spec.scripts.script import Script, Variable

_HEREDOC = re.compile(r"<<-?['\"]?([A-Za-z_]\w*)['\"]?")


def _instructions(text: str, first_line: int, escape: str) -> Iterator[tuple[int, str, str]]:
    """Each with its line. A continued line is joined to the next, past comments and blanks."""
    lines = iter(enumerate(text.rstrip(f"{escape} \t\n").split("\n"), start=first_line))
    parts: list[str] = []
    start = first_line
    for number, line in lines:
        if line.lstrip()[:1] in ("", "#"):
            continue
        start = start if parts else number
        parts.append(line.rstrip().removesuffix(escape))
        if line.rstrip().endswith(escape):
            continue
        name, rest = [*"".join(parts).split(None, 1), "", ""][:2]
        parts = []
        if found := _HEREDOC.search(rest):
            body = []
            while (inner := next(lines, (0, found[1]))[1]).strip() != found[1]:
                body.append(inner)
            is_script = re.fullmatch(
                r"(--\S+\s+)*((ba)?sh(\s+-\w+)*)?", _HEREDOC.sub("", rest).strip()
            )
            rest = "\n".join(["", *body]) if is_script else ""
        yield start, name.upper(), rest


def _set(name: str, rest: str, script: Script, line: int, above: dict[str, Variable]) -> None:
    words = sh.words_in(rest, line)
    if name == "ENV" and words and "=" not in words[0]:
        script.assign(words[0], [" ".join(sh.value(word, script) for word in words[1:])], line)
        return
    # Each value sees the variables as they were before the instruction.
    pairs = [
        (key, equals, sh.value(text, script))
        for key, equals, text in (w.partition("=") for w in words)
    ]
    for key, equals, text in pairs:
        if equals:
            script.assign(key, [text], line)
        elif key in above:
            script.variables.setdefault(key, above[key])


def _run(rest: str, script: Script, line: int, is_windows: bool) -> None:
    rest = re.sub(r"^(--\S+\s+)+", "", rest)
    try:
        words = list(map(str, json.loads(rest))) if rest.startswith('["') else []
    except ValueError:
        words = []
    wrapped = re.fullmatch(r"""(?:/\S*/)?(?:ba)?sh\s+-\w*c\s+(?:"(.*)"|'(.*)')\s*""", rest)
    if words and "-c" not in words[:-1]:
        script.run(words, line)
        return
    variables, folder = dict(script.variables), script.folder
    text = words[-1] if words else (wrapped[1] or wrapped[2] or "") if wrapped else rest
    (cmd if is_windows else sh).read(text, script, line)
    # Each RUN has a shell of its own, but a variable in doubt must still be found afterwards.
    ended = {name: Variable(None, v.line, (), v.has_flags) for name, v in script.variables.items()}
    script.variables = {name: v for name, v in ended.items() if v.has_flags} | variables
    script.folder, script.branch = folder, ()


def read(text: str, script: Script, first_line: int) -> None:
    is_windows = bool(re.match(r"(?i)\s*#\s*escape\s*=\s*`", text))
    above: dict[str, Variable] | None = None
    stages: dict[str, dict[str, Variable]] = {}
    stage = ""
    for line, name, rest in _instructions(text, first_line, "`" if is_windows else "\\"):
        if name == "FROM":
            above = dict(script.variables) if above is None else above
            script.run([name], line)
            stages[stage] = script.variables
            words = [word for word in rest.lower().split() if not word.startswith("--")] or [""]
            script.variables, stage = dict(stages.get(words[0], {})), words[-1]
        elif name in ("ARG", "ENV"):
            _set(name, rest, script, line, above or {})
        elif name == "WORKDIR":
            script.run(["cd", sh.value(rest, script)], line)
        elif name == "RUN":
            _run(rest, script, line, is_windows)
