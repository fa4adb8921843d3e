"""Hides the private variables and arguments in a Dockerfile before the Dockerfile is shared."""

import json
import re

from matrix.spec.disclosure import DisclosurePolicy, unquoted

# Matches one instruction, with its continuation lines and any comments or blank lines among them.
_INSTRUCTION = re.compile(
    r"^([ \t]*(?:ONBUILD[ \t]+)?(ENV|ARG|CMD|ENTRYPOINT|HEALTHCHECK|RUN)[ \t]+)"
    r"((?:[^\n]*[\\`][ \t\r]*\n(?:[ \t\r]*(?:#[^\n]*)?\n)*)*[^\r\n]*)",
    re.I | re.M,
)
_ASSIGNMENT = r"""(?<!\S)({})=((?:"(?:[^"\\]|\\.)*"|'[^']*'|\\[^\r\n]|[^\s\\{}])+)"""
_IN_ENV = re.compile(_ASSIGNMENT.format(r"[\w.-]+", ""), re.S)
_IN_RUN = re.compile(_ASSIGNMENT.format(r"[A-Z_][A-Z_\d]*", ";&|()"), re.S)


def masked_dockerfile(text: str, disclosure: DisclosurePolicy) -> str:
    """Returns the Dockerfile with private values hidden.

    The arguments of a RUN instruction are kept, because they say what is installed.
    """
    # Image names are always shared, so a variable that is used in FROM is shared too.
    of_images = re.findall(r"\$\{?(\w+)", " ".join(re.findall(r"(?im)^\s*FROM\s.*", text)))

    def assigned(name: str, typed: str) -> str | None:
        value = unquoted(typed)
        is_computed = value.startswith("$(") or value == "$"
        shown = value if name in of_images or is_computed else disclosure.mask_variable(name, value)
        return None if shown == value else f'{name}="{shown}"'

    def instruction(found: re.Match[str]) -> str:
        start, kind, rest = found[1], found[2].upper(), found[3]
        if kind == "ENV" and (spaced := re.fullmatch(r"([\w.-]+)\s+(.*)", rest, re.S)):
            return start + (assigned(spaced[1], spaced[2]) or rest)
        if kind in ("ENV", "ARG", "RUN"):
            pattern = _IN_RUN if kind == "RUN" else _IN_ENV
            return start + pattern.sub(lambda own: assigned(own[1], own[2]) or own[0], rest)
        options, command = "", rest
        if kind == "HEALTHCHECK" and (check := re.fullmatch(r"(.*?CMD\s+)(.*)", rest, re.S | re.I)):
            options, command = check.groups()
        try:
            words = json.loads(re.sub(r"\\\s*\n", "", command))
        except ValueError:
            words = None
        if not isinstance(words, list):
            return start + options + disclosure.mask_command_line(command)
        shown = disclosure.mask_arguments(list(map(str, words)))
        return start + options + (command if shown == words else json.dumps(shown))

    return _INSTRUCTION.sub(instruction, text)
