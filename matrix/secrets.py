"""Keeps credentials out of logs, reports and stored results.

The `register_*` functions record secret values as they are seen. `redact` and `redact_output` then
remove those values from text.
"""

import functools
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

from matrix import secret_matching

HIDDEN = "<hidden>"
# Different hidden values get different numbers: <hidden>, <hidden>#2, and so on.
HIDDEN_LABEL_PATTERN = re.compile(rf"{HIDDEN}(?:#(\d+))?")
# The variable that supplies a hidden argument, or a hidden value in a server's request.
ARGUMENT_VARIABLE = "MATRIX_ARGUMENT"
_CERTAIN_SECRET_NAME = (
    r"\w*token|\w*secret|\w*pass(?:w(?:or)?d|phrase|code)|credentials?"
    r"|(?:api|access|private|licen[cs]e)_?key"
)
_POSSIBLE_SECRET_NAME = r"pass|pwd|auth|\w*key|pat"
_SWITCH_VALUE = r"true|false|on|off|yes|no|\d{1,3}"
# Matches NAME=VALUE. An ambiguous name such as CACHE_KEY matches only if its value is not an
# ordinary word or a small number.
SECRET_ASSIGNMENT = re.compile(
    rf"(?i:(?:[^=]*[_.-])?(?:{_CERTAIN_SECRET_NAME})(?:[_.-][^=]*)?)="
    rf"|(?i:[^=]*(?:(?<!by)(?<!com)pass|(?<!old)pwd)=(?!(?:{_SWITCH_VALUE})$))"
    rf"|(?i:(?:[^=]*[_.-])?(?:{_POSSIBLE_SECRET_NAME})(?:[_.-][^=]*)?)=(?!(?:[a-z]{{1,11}}|\d{{1,3}})$)"
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]+@")
_URL_QUERY = re.compile(
    r"([?&][\w-]{0,40}(?:token|key|sig|signature|password)=)(?!<hidden>)[^&\s\"']+", re.I
)
KNOWN_TOKEN = re.compile(r"\b(?:gh[pousr]_|github_pat_|glpat-|hf_|pypi-|xox[bp]-|AKIA)[\w-]{16,}")
# Matches random letters and digits, or a password inside a connection string.
_SECRET_LIKE_VALUE = re.compile(
    r"(?<![A-Za-z\d])(?=[A-Za-z\d]{0,200}\d)(?=[A-Za-z\d]{0,200}[A-Za-z])[A-Za-z\d]{12,}"
    r"|(?i:passw(or)?d|pwd|secret|key)\W?[=:]|PRIVATE KEY"
)
_VERSION_NAME = re.compile(r"(^|_)(SHA\d*|MD5|CHECKSUM|COMMIT|REF|REVISION|VERSION|MODEL)$")
# Matches credentials by their format, or by the HTTP header that contains them.
CREDENTIALS = re.compile(
    r"(?<=Bearer )[\w.~+/=-]{8,}|(?<=Authorization: Basic )[^\s\"']+"
    r"|\bsk-[\w-]{20,}|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+"
)
# The value is matched by a lookahead, because the value may be a command line with more arguments.
_ARGUMENT = re.compile(
    r"(?<![\w.-])(?:(?P<flag>-[\w.-]{1,80})\s+(?!-)|(?P<name>[\w.-]{1,80})(?:=|: +))"
    r"""(?=(?P<value>(?:"(?:[^"\\]|\\.)*"|'[^']*'|\\.|[^\s"'\\;&|<>()])+))"""
)
# Matches an entry of a JSON object or a Python dict, whose quotes may be escaped for a shell.
_DICT_ENTRY = re.compile(
    r"""(?P<quote>\\?["'])(?P<name>[\w.-]{1,80})(?P=quote)\s*:\s*"""
    r"(?:(?P=quote)(?P<text>(?:\\.|[^\\]){0,2000}?)(?P=quote)|(?P<number>\d+))"
)
_LOGIN_FLAGS = ("-u", "--user", "--proxy-user")
# Matches names that give only the location of a credential, or refer to a language model's tokens.
_NON_CREDENTIAL_NAME = re.compile(
    r"(?i)^-*no[_-]|[_-](file|path|dir|stdin|env|len|length|count|limit|size|type)$"
    r"|token[_-]ids?$|(?<![a-z])(bos|eos|pad|unk|sep|cls|mask|stop|max)[_-]token"
)
# These names are often not credentials, so their values stay in a stored spec, which must remain
# runnable.
PRIVATE_NAME = re.compile(r"(?i:(?:[^=]*[_.-])?(?:login|pin|otp|cookie|dsn|webhook(?:_url)?))")
_URL_PASSWORD = re.compile(r"://[^/\s:]*:([^/\s]+)@")
_MIN_SECRET_LENGTH = 6
# An inherited value of at least this length does not appear in a setting by chance.
_MIN_DISTINCTIVE_LENGTH = 12
_MAX_NAME_LENGTH = 200
_secret_values: set[str] = set()
# These values may also be ordinary words, so they are hidden in program output but not in settings.
_output_only_secrets: set[str] = set()
# Pairs of name and value. The values are too short to hide everywhere, so each value is hidden only
# after its name.
_short_secrets: set[tuple[str, str]] = set()
# Pairs of a setting's key and its value, and whole arguments, that a deployment declares as secret.
_declared_settings: set[tuple[str, str]] = set()
_declared_arguments: set[str] = set()
# The names of services and images. A password such as `postgres` must not hide them in settings.
_public_names: set[str] = set()


def is_secret(name: str, value: str = "") -> bool:
    """Returns whether a named value is a credential. Without a value, only the name is judged."""
    return bool(SECRET_ASSIGNMENT.match(f"{name[-_MAX_NAME_LENGTH:]}={value}"))


def may_be_credential(name: str, value: str) -> bool:
    """Returns whether a variable or a flag may hold a credential.

    This test is broader than `is_secret`, for uses where hiding too much breaks nothing.
    """
    name = name.replace("-", "_")
    is_number = value.isdecimal() and is_secret(name)
    has_secret_name = is_secret(name, value) or is_number or PRIVATE_NAME.fullmatch(name)
    return bool(has_secret_name and not _NON_CREDENTIAL_NAME.search(name))


def hidden_label(number: int) -> str:
    return HIDDEN if number == 1 else f"{HIDDEN}#{number}"


def variable_for(name: str, hidden: str) -> str:
    """Returns the variable that supplies a hidden value: NAME, or NAME_2 for `<hidden>#2`.

    The content of the file /etc/key is supplied by FILE_ETC_KEY.
    """
    match = HIDDEN_LABEL_PATTERN.fullmatch(hidden)
    if name.startswith("/"):
        name = "FILE" + re.sub(r"\W", "_", name, flags=re.ASCII).upper()
    return f"{name}_{match[1]}" if match and match[1] else name


def register_output_secret(value: str) -> None:
    """Records a value that `redact_output` must hide but that settings may keep."""
    if len(value.strip()) > 1 and not re.fullmatch(rf"(?i:{_SWITCH_VALUE})", value.strip()):
        _output_only_secrets.add(value)


def register_inherited_secrets(variables: Mapping[str, str]) -> None:
    """Records the credentials among variables that a worker inherits rather than gets from
    a spec.
    """
    for name, value in variables.items():
        if login := _URL_PASSWORD.search(value):
            register_output_secret(login[1])
        elif name in ("PWD", "OLDPWD") or (os.path.isabs(value) and os.path.exists(value)):
            continue
        elif may_be_credential(name, value):
            register_output_secret(value)
            if (
                len(value) >= _MIN_DISTINCTIVE_LENGTH
                and not value.isalpha()
                and not os.path.exists(value)
            ):
                register_secret(value)
            elif value.isdecimal() and value not in ("0", "1"):
                _short_secrets.add((name, value))
        elif looks_secret(name, value) and not re.search(r"^[/~]|^\w:\\|:/", value):
            register_output_secret(value)


@functools.cache
def _register_process_secrets() -> None:
    register_inherited_secrets(os.environ)


def register_secret(value: str) -> None:
    """Records a value to hide wherever the value appears later, such as in a program's output."""
    if len(value) >= _MIN_SECRET_LENGTH:
        _secret_values.add(value)
    else:
        register_output_secret(value)


def register_secret_setting(key: str, value: str) -> None:
    """Records that a setting is secret whatever its name and value, as a Kubernetes Secret is."""
    if value:
        _declared_settings.add((key, value))
        # An ordinary word, such as a user's name, may also be the value of an unrelated setting.
        (register_output_secret if re.fullmatch("[a-z]{1,11}", value) else register_secret)(value)


def is_declared_secret(key: str, value: object) -> bool:
    return isinstance(value, str) and (key, value) in _declared_settings


def register_secret_argument(argument: str, value: str) -> None:
    """Records that an argument of a command line contains a secret value."""
    register_secret(value)
    if value and len(value) < _MIN_SECRET_LENGTH:
        _declared_arguments.add(argument)
        register_secret(argument)


def register_public_names(names: Iterable[str]) -> None:
    """Records words that stay readable in settings, even if a password is the same word."""
    _public_names.update(names)


def register_file_secrets(text: str) -> None:
    """Records the credentials in the text of a configuration file."""
    register_command_line_secrets(text)
    for url in filter(_URL_PASSWORD.search, re.findall(r"://[^\s\"']{1,2000}", text)):
        register_variable_secrets("", url)


def looks_secret(name: str, value: str) -> bool:
    """Returns whether the name or the format of the value suggests a credential.

    The format counts because a deployment may keep a credential under any name.
    """
    is_public = _VERSION_NAME.search(name) or "@sha256:" in value
    return is_secret(name, value) or bool(_SECRET_LIKE_VALUE.search(value) and not is_public)


def register_variable_secrets(name: str, value: str) -> None:
    if looks_secret(name, value):
        register_secret(value)
    elif login := _URL_PASSWORD.search(value):
        register_secret(login[1])
        # Hide the whole URL. With only its login removed, the URL would be mistaken for the real
        # URL when the stored spec is run again.
        register_secret(value)


def _register_argument(name: str, value: str) -> None:
    # A reference to a variable, such as $TOKEN, is not a secret, and the command needs it.
    if (
        _NON_CREDENTIAL_NAME.search(name)
        or not value
        or re.fullmatch(r"\$(\{\w+\}|[A-Z_]*|\(.*)|%\w+%", value)
    ):
        return
    if name in _LOGIN_FLAGS:
        register_secret(
            value.partition(":")[2] if re.fullmatch(r"[\w.@-]+:\S*[^\d\s]\S*", value) else ""
        )
    elif is_secret(name.replace("-", "_"), value) and value != HIDDEN:
        register_secret(value)
        needs_name = len(value) < _MIN_SECRET_LENGTH or value in _public_names
        if needs_name and not re.fullmatch(rf"(?i:{_SWITCH_VALUE})", value):
            _short_secrets.add((name, value))


def register_command_line_secrets(line: str) -> None:
    """Records the credentials in a command line, such as in `--api-key V`, `PASSWORD=V` or a
    header.

    Each value is recorded both as typed and as a shell would parse it.
    """
    for match in _ARGUMENT.finditer(line):
        name, typed = match["flag"] or match["name"], match["value"]
        for value in {typed.strip("\"'"), *shlex.split(typed)}:
            _register_argument(name, value)
    for match in _DICT_ENTRY.finditer(line):
        _register_argument(match["name"], match["text"] or match["number"] or "")
    for match in CREDENTIALS.finditer(line):
        register_secret(match[0])


def register_argument_secrets(words: Sequence[str]) -> None:
    """Records the credentials in a list of arguments, any of which may be a shell command line."""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, has_value, value = word.partition("=")
        if has_value and re.fullmatch(r"[\w.-]+", name):
            _register_argument(name, value)
        elif re.fullmatch(r"-[\w.-]+", word) and not following.startswith("-"):
            _register_argument(word, following)
        register_command_line_secrets(word)


def is_short_secret(flag: object, word: object) -> bool:
    """Returns whether `word` is a short credential that is recognised only after `flag`."""
    if not isinstance(word, str):
        return False
    return word in _declared_arguments or (isinstance(flag, str) and (flag, word) in _short_secrets)


def restore_hidden_value(variables: dict[str, str]) -> dict[str, str]:
    """Returns the variables with each hidden value taken from this process's environment.

    A hidden variable that is not set in this process is left out.
    """
    restored = {name: value for name, value in variables.items() if HIDDEN not in value}
    for name in variables.keys() - restored.keys():
        if (local_value := os.environ.get(variable_for(name, variables[name]))) is not None:
            restored[name] = local_value
            register_secret(local_value)
    return restored


def strip_url_credentials(url: str) -> str:
    return _URL_LOGIN.sub("", url)


def redact(text: str) -> str:
    """Returns the text with registered secrets, URL logins and known token formats hidden."""
    _register_process_secrets()
    values = _secret_values - _public_names
    text = secret_matching.replace_occurrences(text, dict.fromkeys(values, HIDDEN))
    for name, value in _short_secrets:
        name_pattern = rf"""{re.escape(name)}(?:[=\s]+|\\*["']*:\s*)\\*["']*"""
        pattern = rf"""({name_pattern}){re.escape(value)}(?![^\s"'\\;&|),}}])"""
        text = re.sub(pattern, rf"\1{HIDDEN}", text)
    text = _URL_QUERY.sub(rf"\1{HIDDEN}", strip_url_credentials(text))
    return KNOWN_TOKEN.sub(HIDDEN, text)


def redact_output(text: str) -> str:
    """Redacts a program's output or error message, which may have been truncated."""
    _register_process_secrets()
    values = (value for value in _secret_values | _output_only_secrets if value not in HIDDEN)
    return redact(
        secret_matching.replace_occurrences(text, dict.fromkeys(values, HIDDEN), may_be_cut=True)
    )


def mask_home_folder(text: str) -> str:
    home = os.path.expanduser("~").rstrip("/\\")
    if len(home) < 2 or home not in text:
        return text
    return re.sub(rf"(?<![\w.]){re.escape(home)}(?![\w.-])", "~", text)
