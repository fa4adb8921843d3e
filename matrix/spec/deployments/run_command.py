"""Finds the `docker run` command in pasted text, among any other commands around it."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from matrix.errors import MatrixError
from matrix.spec.deployments.shell_words import NEW_LINE, UNKNOWN, ShellLexer
from matrix.spec.values import resolve_path

_PROGRAM = r"(?i:(nvidia-docker|docker|podman|nerdctl)(?:\.exe)?)"
_RUN = re.compile(
    rf"(?<![\w.-]){_PROGRAM}['\"]?\s+(?:-\S+\s+(?:[^\s-]\S*\s+)??)*"
    r"(?:[\\`^]\s+)?(?:container\s+)?(?:run|create)(?!\S)"
)
# These programs run the command that follows them, on this machine.
_WRAPPERS = (
    *("sudo", "doas", "env", "time", "nohup", "exec", "command", "nice", "timeout", "winpty"),
    *("wsl", "wsl.exe", "call"),
)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_KEPT_BY_SUDO = re.compile(r"LANG|LANGUAGE|LC_\w+|TZ|TERM|DISPLAY|XAUTHORITY|PATH|HOME|USER")
_DAEMON_OPTION = re.compile(r"-H.*|-c|--(host|context|url|connection)(=.*)?")
_EXAMPLE = "'docker run --cpus 2 my-app'"


def has_docker_run(text: str) -> bool:
    return bool(_RUN.search(text))


@dataclass
class DockerRunCommand:
    """A `docker run` command, with the folder and the variables that it would run with."""

    # The words after `run`.
    words: list[str]
    # The command's relative paths start from this folder.
    folder: Path
    # The environment variables of the `docker` process, from which `-e NAME` takes its value.
    variables: dict[str, str]
    program: str = "docker"
    # The variables that the line reads, and that have no value.
    unset: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def _program_name(word: str) -> str:
    return re.split(r"[/\\]", word)[-1]


def _variables_after(prefix: list[str], variables: dict[str, str]) -> dict[str, str]:
    """Returns the variables that are left after wrappers such as `env` and `sudo`.

    `sudo` drops most variables, unless an option preserves them.
    """
    wrapper, remaining = "", dict(variables)
    for position, word in enumerate(prefix):
        if assignment := _ASSIGNMENT.fullmatch(word):
            remaining[assignment[1]] = assignment[2]
        elif _program_name(word) in _WRAPPERS:
            wrapper, rest = _program_name(word), " ".join(prefix[position:])
            if wrapper == "sudo" and not re.search(r" (-[a-zA-Z]*E\w*|--preserve-env)( |$)", rest):
                preserved = ",".join(re.findall(r"--preserve-env=(\S+)", rest)).split(",")
                remaining = {
                    name: value
                    for name, value in remaining.items()
                    if name in preserved or _KEPT_BY_SUDO.fullmatch(name)
                }
        elif not wrapper:
            raise MatrixError(
                f"'{word[:40]}' stands before `docker run`, and may run Docker elsewhere or not "
                "at all. Start the line at `docker`. For another machine, set `machine`."
            )
        elif wrapper == "env" and word in ("-i", "--ignore-environment"):
            remaining = {}
        elif wrapper == "env" and prefix[position - 1] in ("-u", "--unset"):
            remaining.pop(word, None)
    return remaining


def _parse_docker_run(
    words: list[str], lexer: ShellLexer, exported: set[str]
) -> DockerRunCommand | None:
    programs = (re.fullmatch(_PROGRAM, _program_name(word)) for word in words)
    start, program = next(
        ((index, match[1].lower()) for index, match in enumerate(programs) if match), (0, "")
    )
    verb = next(
        (index for index in range(start, len(words)) if words[index] in ("run", "create")), 0
    )
    global_options = words[start + 1 : verb]
    if not (program and verb and has_docker_run(" ".join([program, *global_options, "run"]))):
        return None
    inherited = {name: value for name, value in lexer.variables.items() if name in exported}
    variables = _variables_after(words[:start], inherited)
    command = DockerRunCommand(words[verb + 1 :], lexer.folder, variables, program, lexer.unset)
    if any(map(_DAEMON_OPTION.fullmatch, global_options)):
        command.left_out.append("the daemon that the line names (use `machine` to choose a daemon)")
    return command


def _apply_setup_command(words: list[str], lexer: ShellLexer, exported: set[str]) -> bool:
    """Applies a command that changes the folder or sets variables. Returns False for any other."""
    first = words[0].lower()
    if first in ("cd", "pushd", "set-location") and words[1:] and UNKNOWN not in words[-1]:
        lexer.folder = Path(os.path.normpath(resolve_path(words[-1], lexer.folder)))
        return True
    if words[1:2] == ["="] and (variable := re.fullmatch(r"(?i)\$(env:)?(\w+)", words[0])):
        lexer.variables[variable[2]] = " ".join(words[2:])
        exported.update([variable[2]] if variable[1] else [])
        return True
    is_export = first in ("export", "set")
    assignments = [_ASSIGNMENT.fullmatch(word) for word in words[is_export:]]
    if not (is_export or all(assignments)):
        return False
    lexer.variables |= {match[1]: match[2] for match in assignments if match}
    exported.update(word.partition("=")[0] for word in words[1:] if is_export)
    return True


def _parse_bare_flags(commands: list[list[str]], lexer: ShellLexer) -> DockerRunCommand:
    """Reads text that has only flags and an image, without `docker run` before them."""
    first = [*commands[0], "", ""] if commands else ["", ""]
    is_program = re.fullmatch(_PROGRAM, _program_name(first[0])) or first[0] in _WRAPPERS
    is_other = first[0][:1] != "-" and {"run", "exec", "up", "start", "shell"} & set(first[:2])
    if not (is_program or is_other):
        words = [word for command in commands for word in command]
        return DockerRunCommand(words, lexer.folder, lexer.variables, unset=lexer.unset)
    first_command = " ".join(first)
    if re.search(r"docker[ -]compose ", first_command):
        raise MatrixError("this line starts Docker Compose. Name the Compose file under `compose`.")
    if re.search(r"docker (container )?(exec|start|attach) ", first_command):
        raise MatrixError(
            "this line uses a container that exists. Name the container under `container`."
        )
    raise MatrixError(f"this is not a `docker run` line. Write the line as in {_EXAMPLE}.")


def find_docker_run(
    text: str, folder: Path, names_image: Callable[[list[str]], bool]
) -> DockerRunCommand:
    """Returns the only `docker run` command in the text.

    `names_image` says whether the words after `run` include the image. If they do not, the command
    continues on the next line.
    """
    lexer, exported = ShellLexer(text, folder), set(os.environ)
    other_commands: list[list[str]] = []
    while not lexer.is_at_end:
        words, end = lexer.command()
        if run_command := _parse_docker_run(words, lexer, exported):
            break
        other_commands += (
            [words] if words and not _apply_setup_command(words, lexer, exported) else []
        )
    else:
        return _parse_bare_flags(other_commands, lexer)
    while end == NEW_LINE and not names_image(run_command.words):
        words, end = lexer.command()
        run_command.words += words
    # The rest is not parsed, because it may be the program's output, with unclosed quotes.
    if has_docker_run(re.sub(r"(?m)(^|\s)#.*", "", lexer.rest)):
        raise MatrixError("the text has several `docker run` commands. Keep one.")
    run_command.left_out += ["the commands before `docker run`"] if other_commands else []
    return run_command
