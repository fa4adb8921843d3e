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
    image_variables = re.findall(r"\$\{?(\w+)", " ".join(re.findall(r"(?im)^\s*FROM\s.*", text)))

    def mask_assignment(name: str, raw_value: str) -> str | None:
        value = unquoted(raw_value)
        is_computed = value.startswith("$(") or value == "$"
        masked = (
            value
            if name in image_variables or is_computed
            else disclosure.mask_variable(name, value)
        )
        return None if masked == value else f'{name}="{masked}"'

    def mask_instruction(match: re.Match[str]) -> str:
        start, kind, rest = match[1], match[2].upper(), match[3]
        if kind == "ENV" and (space_separated := re.fullmatch(r"([\w.-]+)\s+(.*)", rest, re.S)):
            return start + (mask_assignment(space_separated[1], space_separated[2]) or rest)
        if kind in ("ENV", "ARG", "RUN"):
            pattern = _IN_RUN if kind == "RUN" else _IN_ENV
            return start + pattern.sub(
                lambda assignment: mask_assignment(assignment[1], assignment[2]) or assignment[0],
                rest,
            )
        options, command = "", rest
        if kind == "HEALTHCHECK" and (check := re.fullmatch(r"(.*?CMD\s+)(.*)", rest, re.S | re.I)):
            options, command = check.groups()
        try:
            words = json.loads(re.sub(r"\\\s*\n", "", command))
        except ValueError:
            words = None
        if not isinstance(words, list):
            return start + options + disclosure.mask_command_line(command)
        masked = disclosure.mask_arguments(list(map(str, words)))
        return start + options + (command if masked == words else json.dumps(masked))

    return _INSTRUCTION.sub(mask_instruction, text)
