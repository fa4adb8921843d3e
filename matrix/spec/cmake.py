"""Reads the CMake flags of a source build, such as `opencv.flags`.

The flags may be given as a command line, a list of -D lines, or a whole build script.
"""

import fnmatch
import itertools
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from matrix.spec.annotated_string import abbreviate_list, with_notes
from matrix.spec.document import decode_text, error_at, located_string, read_limited
from matrix.spec.paste_cleanup import strip_log_prefixes
from matrix.spec.scripts import read_script
from matrix.spec.scripts.script import ParsedScript, ScriptCommand, ScriptSyntaxError
from matrix.spec.values import resolve_path

_MAX_BYTES = 200_000
_CMAKE = re.compile(r"(.*[/\\>])?(cmake3?(\.exe)?|\$\{cmake\w*\})", re.IGNORECASE)
_OTHER_MODES = {"--build", "--install", "-E", "-P", "--version"}
# These options say where and how to build, which the generated Dockerfile decides.
_OPTIONS_WITH_VALUE = {"-G", "-S", "-B", "-A", "-T", "-C", "--preset", "--toolchain", "--config"}
_BUILD_TOOLS = {"make", "ninja"}
# The environment variables that CMake reads.
_ENVIRONMENT_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CUDAFLAGS", "CUDAARCHS")
_DEFINITION = re.compile(r"\w+(:\w+)?=")
_CONDITIONAL_FLAGS_MESSAGE = (
    "holds flags that depend on how the script is run. Keep only the lines that apply to your "
    "build, without their conditions."
)


@dataclass
class _CMakeCall:
    """One call of CMake in a script."""

    command: ScriptCommand
    # The index of the call among the script's commands.
    position: int = 0
    flags: dict[str, str] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)


def parse_cmake_flags(key: str, value: Any, folder: Path, project: str = "") -> dict[str, str]:
    """Returns the CMake flags in pasted text, a list or a file, by name.

    If a script builds several projects, `project` names the project whose flags are wanted.
    """
    text = "\n".join(map(_as_word, value)) if isinstance(value, list) else str(value)
    path, line = None, None
    if (match := re.fullmatch(r"([^=]+):(\d{1,9})", text)) and os.path.isfile(
        resolve_path(match[1], folder)
    ):
        text, line = match[1], int(match[2])
    if "=" not in text and os.path.isfile(resolve_path(text, folder)):
        path = resolve_path(text, folder)
        text = decode_text(read_limited(path, _MAX_BYTES), path)
    elif re.fullmatch(r"[\w.~/\\-]*\w\.\w+|.*(?i:dockerfile)", text):
        raise error_at(key, f"flags: {resolve_path(text, folder)} does not exist. Check the path.")
    text = re.sub(r"(?m)^```.*", "", re.sub(r"\r\n?", "\n", text)).replace("\xa0", " ")
    text = strip_log_prefixes(text)
    try:
        script = read_script(text, path.name if path else "")
        call = _select_call(_find_calls(script), project, line, path)
    except ScriptSyntaxError as error:
        where = located_string(key, f"{path}:{error.line}") if path else key
        raise error_at(where, f"flags: {error}") from error
    unused = [*(name for name in _ENVIRONMENT_VARIABLES if name in script.variables), *call.unused]
    unused = [word for word in unused if word not in call.flags]
    title = path.name if path else "the pasted flags"
    notes = [f"Left out of {title}: {abbreviate_list(unused)}."] if unused else []
    location = f"{path}:{call.command.line}" if path else getattr(key, "place", "")
    return {
        name: with_notes(located_string(flag_value, location), notes)
        for name, flag_value in call.flags.items()
    }


def _as_word(entry: Any) -> str:
    """Quotes a list entry such as `CMAKE_CXX_FLAGS=-O3 -g`, which is one flag despite its space."""
    is_one_flag = re.fullmatch(r"\w+(:\w+)?=[^'\"]*", str(entry))
    return shlex.quote(entry) if is_one_flag else str(entry)


def _join_continued_lines(commands: list[ScriptCommand]) -> Iterator[ScriptCommand]:
    """Joins a line that starts with a flag to the previous line, whose backslash was lost."""
    pending = None
    for command in commands:
        if pending and re.match(r"[-–—]|\.\.", command.words[0]):
            pending.words += command.words
            pending.is_assignment = False
        else:
            yield from [pending] if pending else []
            pending = replace(command, words=list(command.words))
    yield from [pending] if pending else []


def _find_calls(script: ParsedScript) -> list[_CMakeCall]:
    calls = []
    for position, command in enumerate(_join_continued_lines(script.commands)):
        start = next((n for n, word in enumerate(command.words) if _CMAKE.fullmatch(word)), None)
        if start is None or command.words[0].lower() in ("echo", "printf", "write-host"):
            continue
        before, words = command.words[:start], command.words[start + 1 :]
        if not _OTHER_MODES.intersection(words):
            calls.append(_parse_call(replace(command, words=words), script, is_list=False))
            calls[-1].position = position
            calls[-1].unused += [
                w.partition("=")[0] for w in before if w.startswith(_ENVIRONMENT_VARIABLES)
            ]
    return [call for call in calls if call.flags] or [_call_from_flag_list(script)]


def _call_from_flag_list(script: ParsedScript) -> _CMakeCall:
    call = _parse_call(_flag_list_command(script), script, is_list=True)
    for name, variable in script.variables.items():
        if variable.has_flags and variable.words is None and not call.flags:
            message = (
                f"{name} is set inside a RUN or a condition. Paste only the flags that {name} "
                "holds."
            )
            raise ScriptSyntaxError(variable.line, message)
        if name in script.used and not variable.has_flags and name not in call.flags:
            call.unused.append(f"{name} (read as a variable)")
    return call


def _flag_list_command(script: ParsedScript) -> ScriptCommand:
    """Reads a script that never calls CMake. Every -D and every NAME=VALUE is then a flag."""
    words: list[str] = []
    with_flags: list[ScriptCommand] = []
    for command in script.commands:
        if words and command.words[0] in _BUILD_TOOLS:
            break
        command_words = list(_listed_words(command, script))
        with_flags += [command] * any(
            w.startswith("-D") or _DEFINITION.match(w) for w in command_words
        )
        words += command_words
    if with_flags[1:] and (
        conditional := [command for command in with_flags if command.is_conditional]
    ):
        raise ScriptSyntaxError(conditional[0].line, f"this line {_CONDITIONAL_FLAGS_MESSAGE}")
    for name, variable in script.variables.items():
        if name not in script.used and _holds_flags(name, " ".join(variable.words or ())):
            words += _split_flags(script.value_of(name), variable.line)
    return ScriptCommand(words, script.commands[0].line if script.commands else 1)


def _listed_words(command: ScriptCommand, script: ParsedScript) -> Iterator[str]:
    for word in command.words:
        name, _, value = word.partition("=")
        if not (_DEFINITION.match(word) and _holds_flags(name, value)):
            yield from [] if command.is_assignment and name in script.used else [word]
        elif not command.is_assignment:
            yield from _split_flags(value, command.line)


def _holds_flags(name: str, value: str) -> bool:
    """Returns whether a variable holds CMake flags, as CMAKE_ARGS does.

    A -D in a variable such as CMAKE_CXX_FLAGS is a flag for the compiler instead.
    """
    is_for_compiler = re.search(r"(C|CXX|CPP|CUDA|NVCC|LINKER)_?FLAGS|DEFINITIONS", name)
    flags = r"\s*((\$\{\w+\}|-G ?\S+)\s+)*-D\s*\w+(:\w+)?="
    return not is_for_compiler and bool(re.match(flags, value))


def _split_flags(flags: str, line: int) -> list[str]:
    """Splits flags as a build backend splits CMAKE_ARGS, but keeps the backslashes of paths."""
    words = shlex.shlex(flags, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", ""
    try:
        return list(words)
    except ValueError as error:
        raise ScriptSyntaxError(line, "a quote is never closed. Close the quote.") from error


def _parse_call(command: ScriptCommand, script: ParsedScript, is_list: bool) -> _CMakeCall:
    call, words = _CMakeCall(command), iter(command.words)
    for word in words:
        if call.flags and word in _BUILD_TOOLS:
            break
        if word.startswith("-D") or (is_list and _DEFINITION.match(word)):
            definition = next(words, "") if word == "-D" else word.removeprefix("-D")
            _add_definition(call, definition)
        elif word.startswith("-U"):
            for name in fnmatch.filter(list(call.flags), word[2:] or next(words, "")):
                del call.flags[name]
        elif word in ("-S", "-B"):
            call.folders.append(next(words, ""))
        elif word in _OPTIONS_WITH_VALUE:
            call.unused.append(f"{word} {next(words, '')}")
        else:
            _add_other_word(call, word, script)
    return call


def _add_definition(call: _CMakeCall, definition: str) -> None:
    line = call.command.line
    if quote := re.search("[“”‘’]", definition):  # noqa: RUF001
        raise ScriptSyntaxError(line, f"{quote[0]} is a curly quote. Type a straight quote.")
    name, equals, value = definition.partition("=")
    if not equals:
        raise ScriptSyntaxError(line, f"'-D {definition}' has no value. Write -D NAME=VALUE.")
    if not re.fullmatch(r"[A-Za-z_][\w.-]*(:\w+)?", name):
        raise ScriptSyntaxError(
            line, f"'{name}' is not the name of a flag. Write the name in full."
        )
    # CMake also removes trailing spaces, and single quotes around the whole value.
    call.flags[name.partition(":")[0]] = re.sub(r"^'(.*)'$", r"\1", value.rstrip(" \t"))


def _add_other_word(call: _CMakeCall, word: str, script: ParsedScript) -> None:
    if word.startswith(("–", "—")) or re.match(r"-d($|\w+(:\w+)?=)", word):
        raise ScriptSyntaxError(
            call.command.line, f"'{word}' is not a flag. Type it as -D, with a hyphen."
        )
    reference = re.fullmatch(r"\$\{([^}]+)\}", word)
    if reference and (variable := script.variables.get(reference[1])) and variable.has_flags:
        raise ScriptSyntaxError(variable.line, f"{reference[1]} {_CONDITIONAL_FLAGS_MESSAGE}")
    is_folder = word.startswith(("-S", "-B")) or not re.match(r"-|\$[^/\\]*$|.*=", word)
    (call.folders if is_folder else call.unused).append(word)


def _select_call(
    calls: list[_CMakeCall], project: str, line: int | None, path: Path | None
) -> _CMakeCall:
    if not calls[0].flags:
        message = "found no -D NAME=VALUE. Paste the flags, or name a file that has them."
        raise ScriptSyntaxError(calls[0].command.line, message)

    def names(call: _CMakeCall) -> Iterator[str]:
        yield from (*call.folders, call.command.folder.rstrip("/"), *call.flags)

    selected = [
        call for call in calls if any(project in name.lower() for name in names(call))
    ] or calls
    if line is not None and not (selected := [call for call in calls if call.command.line == line]):
        lines = abbreviate_list(str(call.command.line) for call in calls)
        raise ScriptSyntaxError(
            line, f"no command with CMake's flags starts here. Choose from {lines}."
        )
    first = selected[0]
    for earlier, call in itertools.pairwise(selected):
        if not _continues_call(earlier, call):
            lines = abbreviate_list(str(other.command.line) for other in selected)
            fix = "Keep only the command for this build."
            if path and call.command.line != first.command.line:
                fix = f"Choose one command by its line, as in {path.name}:{first.command.line}."
            raise ScriptSyntaxError(
                call.command.line, f"the script runs CMake on lines {lines}. {fix}"
            )
        first.flags |= call.flags
        first.unused += call.unused
    selected_positions = {call.position for call in selected}
    others = (call for call in calls if call.position not in selected_positions)
    first.unused += [f"CMake's run on line {call.command.line}" for call in others]
    return first


def _continues_call(first: _CMakeCall, second: _CMakeCall) -> bool:
    """Returns whether the second call adds to the CMake cache of the first call.

    The second call must directly follow the first, in the same folder and with no condition.
    """
    is_unconditional = not (first.command.is_conditional or second.command.is_conditional)
    is_same_folder = second.command.folder == first.command.folder
    is_same_tree = second.folders in (first.folders, ["."])
    return (
        is_unconditional
        and is_same_folder
        and is_same_tree
        and second.position == first.position + 1
    )
