"""Decides which variables and arguments may be shared outside this machine.

A value is shared only if it affects speed or is harmless. Every other value is hidden.
"""

import contextlib
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from matrix import secrets
from matrix.engines import ENGINES
from matrix.spec.container_settings import unscoped_key
from matrix.spec.curl import CURL_LINE_KEYS
from matrix.spec.curl.private_values import shared_curl_line
from matrix.spec.values import PYTHON

VARIABLE_PREFIXES = ("env.", "dockerfile.args.", "files.")
COMMAND_LINE_KEYS = (
    "command",
    "command.build",
    "program",
    "server",
    "entrypoint",
    "healthcheck",
    "interpreter",
    "browser.arguments",
)
_AFFECTS_SPEED = re.compile(
    r"(OMP|GOMP|KMP|MKL|OPENBLAS|BLIS|VECLIB|TBB|NUMEXPR|NPY|OPENCV|ORT|OV|ONEDNN|DNNL|CUDA|CUDNN"
    r"|CUBLAS|NVIDIA|MALLOC|MIMALLOC|TCMALLOC|ATEN|TORCHINDUCTOR)_\w*|PYTORCH_\w*ALLOC_CONF"
    r"|GLIBC_TUNABLES|LD_PRELOAD|PYTHON(MALLOC|OPTIMIZE|DEVMODE|TRACEMALLOC)|(C|CXX|LD)FLAGS|CC|CXX"
    r"|CMAKE_(ARGS|BUILD_TYPE)|LANG|LC_[A-Z]+|DEBIAN_FRONTEND"
)
# These variables choose which code is loaded, and an image cannot be built without them.
_SEARCH_PATH_VARIABLE = re.compile(
    r"(|PYTHON|\w*LIBRARY_|PKG_CONFIG_|CMAKE_PREFIX_)PATH|VIRTUAL_ENV"
)
_FOLDERS = re.compile(r"([/$.~][\w./${}~+-]*)?(:([/$.~][\w./${}~+-]*)?)*")
_NUMBER = r"[-+]?(\d{1,12}(\.\d*)?|\.\d+)(e[-+]?\d+)?"
_BOOLEAN = re.compile(r"true|false|on|off|yes|no|", re.I)
_HARMLESS = re.compile(
    rf"{_NUMBER}([kmg]i?b?|[mun]?s|fps|%)?|\d{{1,5}}([x,-]\d{{1,5}})+|v?\d+\.\d+\.\d+"
    r"|none|null|auto|default|all|native|cpu|gpu|npu|cuda(:\d+)?|tensorrt|(fp|bf|float|u?int)\d\d?"
    rf"|{'|'.join(ENGINES)}|/dev/(null|stdout|stderr)|-|--",
    re.I,
)
_REFERENCE = re.compile(r"\$([A-Z_][A-Z_\d]*|[@*\d]|\{\w+\})")
_FLAG = re.compile(r"--[A-Za-z][\w.-]*|-[A-Za-z]{1,3}|-[A-Za-z]\d+")
_ASSIGNMENT = re.compile(r"(-{0,2}[A-Za-z_][\w.-]*)=(?!=*$)(.*)", re.S)
_NAME = re.compile(r"[\w./\\~+${}-]+|[A-Za-z]:[\\/].*|/.*")
_SHELL = re.compile(r"(.*/)?(ba|da|z|a)?sh")
_RUNS_A_SCRIPT = re.compile(r"(.*/)?(node|perl|ruby)")
_RUNS_A_PROGRAM = re.compile(
    r"(.*/)?(env|exec|nice|taskset|numactl|chrt|time|timeout|nohup|tini|dumb-init"
    r"|if|then|else|do|while)"
)
_TOKEN = re.compile(
    r"(?P<document><<(?!hidden>).*)"
    r"""|(?P<word>(?:<hidden>|"(?:[^"\\]|\\.)*"|'[^']*'|\\[^\n]|[^\s\\;&|<>()])+)"""
    r"|\\\n|[<>]&|(?P<separator>[;&|(\n])",
    re.S,
)


def is_public(name: str, value: str) -> bool:
    """Returns whether the value of a variable or a flag may be shared.

    `name` is empty for a positional argument.
    """
    if secrets.may_be_credential(name, value) and not _BOOLEAN.fullmatch(value):
        return bool(_REFERENCE.fullmatch(value))
    return bool(
        any(pattern.fullmatch(value) for pattern in (_BOOLEAN, _HARMLESS, _REFERENCE))
        or (_AFFECTS_SPEED.fullmatch(name) and "://" not in value)
        or (_SEARCH_PATH_VARIABLE.fullmatch(name) and _FOLDERS.fullmatch(value))
        or (name.endswith("_VERSION") and re.fullmatch(r"v?\d[\w.+-]*", value))
    )


def unquoted(word: str) -> str:
    """Returns a shell word without its quotes, or unchanged if a quote is never closed."""
    with contextlib.suppress(ValueError):
        return " ".join(shlex.split(word))
    return word


@dataclass(frozen=True)
class DisclosurePolicy:
    """Masks the private values in variables, command lines and settings."""

    # Each function takes a name and a private value, and returns the text that replaces the value.
    hide_variable: Callable[[str, str], str] = lambda _name, _value: secrets.HIDDEN
    hide_argument: Callable[[str, str], str] = lambda _name, _value: secrets.HIDDEN
    is_project_file: Callable[[str], bool] = lambda _: False

    def _may_share(self, name: str, value: str) -> bool:
        if secrets.HIDDEN_LABEL_PATTERN.fullmatch(value) or is_public(name, value):
            return True
        return not secrets.may_be_credential(name, value) and self.is_project_file(value)

    def mask_variable(self, name: str, value: str) -> str:
        return value if self._may_share(name, value) else self.hide_variable(name, value)

    def _mask_value(self, name: str, value: str) -> str:
        return value if self._may_share(name, value) else self.hide_argument(name, value)

    def _mask_argument(self, previous: str, word: str) -> str:
        flag = previous if previous.startswith("-") and "=" not in previous else ""
        if match := _ASSIGNMENT.fullmatch(word):
            return f"{match[1]}={self._mask_value(match[1], match[2])}"
        if _FLAG.fullmatch(word):
            return word
        # The end of the flag in -pVALUE is unknown, so everything after the first letter is a
        # value.
        if re.match(r"-[A-Za-z].", word):
            return word[:2] + self._mask_value(word[:2], word[2:])
        return self._mask_value(flag, word)

    def mask_arguments(self, words: Sequence[str]) -> list[str]:
        """Masks a command's arguments, but keeps the names of the program, script or module."""
        # `expects` is the role of the next name: "program", "script", or "" for an argument.
        masked, expects, in_shell = [], "program", False
        for previous, word in zip(["", *words], words, strict=False):
            is_code = bool(expects == "script" and re.fullmatch(r"-[a-z]*c|-e", previous))
            is_code = is_code and not (in_shell and previous == "-e")
            is_python = bool(PYTHON.search(word) and _NAME.fullmatch(word))
            if is_code:
                masked.append(
                    self.mask_command_line(word) if in_shell else self._mask_value(previous, word)
                )
                expects = ""
            elif word[:1] == "-" or "=" in word or _HARMLESS.fullmatch(word):
                masked.append(self._mask_argument(previous, word))
            elif expects and _NAME.fullmatch(word):
                masked.append(word)
                in_shell = bool(_SHELL.fullmatch(word))
                if is_python or in_shell or _RUNS_A_SCRIPT.fullmatch(word):
                    expects = "script"
                elif previous not in ("-X", "-W"):
                    expects = "program" if _RUNS_A_PROGRAM.fullmatch(word) else ""
            elif is_python and not previous.startswith("-"):
                masked.append(word)
                expects, in_shell = "script", False
            else:
                masked.append(self._mask_argument(previous, word))
                expects = ""
        return masked

    def mask_command_line(self, line: str) -> str:
        """Masks a shell command line. The parts that are not hidden stay exactly as typed."""
        commands: list[list[re.Match[str]]] = [[]]
        replacements = []
        for token in _TOKEN.finditer(line):
            if token["separator"]:
                commands.append([])
            elif token["word"]:
                commands[-1].append(token)
            elif token["document"]:
                replacements.append((token.span(), self._mask_value("", token[0])))
        for tokens in commands:
            words = [unquoted(token[0]) for token in tokens]
            for token, word, masked in zip(tokens, words, self.mask_arguments(words), strict=True):
                if masked != word:
                    replacements.append(
                        (token.span(), shlex.quote(masked) if " " in masked else masked)
                    )
        for (start, end), masked in sorted(replacements, reverse=True):
            line = line[:start] + masked + line[end:]
        return line

    def mask_setting(self, key: str, value: Any) -> Any:
        """Masks the value of a setting, or of a fact that was recorded about an environment."""
        key = unscoped_key(key)
        for prefix in VARIABLE_PREFIXES:
            if key.startswith(prefix) and value is not None:
                masked = self.mask_variable(key.removeprefix(prefix), str(value))
                return value if masked == str(value) else masked
        if key in CURL_LINE_KEYS and isinstance(value, list):
            return [self.mask_setting(key, line) for line in value]
        if key in CURL_LINE_KEYS and value:
            return shared_curl_line(str(value), self._mask_value)
        if key in COMMAND_LINE_KEYS and isinstance(value, list):
            return self.mask_arguments(list(map(str, value)))
        # An `interpreter` that is a string is one path, which may contain spaces.
        is_command_line = (
            key in COMMAND_LINE_KEYS and key != "interpreter" and isinstance(value, str)
        )
        return self.mask_command_line(value) if is_command_line else value
