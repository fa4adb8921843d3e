"""Keeps credentials out of everything that is written down."""

import os
import re
from collections.abc import Sequence

HIDDEN = "<hidden>"
_SURE = (
    r"\w*token|\w*secret|\w*pass(?:w(?:or)?d|phrase|code)|credentials?"
    r"|(?:api|access|private|licen[cs]e)_?key"
)
_POSSIBLE = r"pass|pwd|auth|\w*key|pat"
# Matches NAME=VALUE. A name such as CACHE_KEY may as well hold an ordinary word or number.
SECRET_ASSIGNMENT = re.compile(
    rf"(?i:(?:[^=]*[_.-])?(?:{_SURE})(?:[_.-][^=]*)?)="
    r"|(?i:[^=]*(?:(?<!by)(?<!com)pass|(?<!old)pwd)=(?!(?:true|false|on|off|yes|no|\d{1,3})$))"
    rf"|(?i:(?:[^=]*[_.-])?(?:{_POSSIBLE})(?:[_.-][^=]*)?)=(?!(?:[a-z]{{1,11}}|\d{{1,3}})$)"
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]+@")
_URL_QUERY = re.compile(r"([?&][\w-]{0,40}(?:token|key|sig|signature|password)=)[^&\s\"']+", re.I)
_KNOWN_TOKEN = re.compile(r"\b(?:gh[pousr]_|github_pat_|glpat-|hf_|pypi-|xox[bp]-|AKIA)[\w-]{16,}")
# Letters and digits at random, or a password within a connection string.
_OPAQUE = re.compile(
    r"(?<![A-Za-z\d])(?=[A-Za-z\d]{0,200}\d)(?=[A-Za-z\d]{0,200}[A-Za-z])[A-Za-z\d]{12,}"
    r"|(?i:passw(or)?d|pwd|secret|key)\W?[=:]|PRIVATE KEY"
)
_NAMES_A_VERSION = re.compile(r"(^|_)(SHA\d*|MD5|CHECKSUM|COMMIT|REF|REVISION|VERSION|MODEL)$")
_SHORTEST_SECRET = 6
_LONGEST_NAME = 200
_seen: set[str] = set()


def is_secret(name: str, value: str = "") -> bool:
    """Whether this is a credential. With no value, whether the name may hold one."""
    return bool(SECRET_ASSIGNMENT.match(f"{name[-_LONGEST_NAME:]}={value}"))


def remember(value: str) -> None:
    """Hides this value wherever it turns up later, such as in a program's own output."""
    if len(value) >= _SHORTEST_SECRET:
        _seen.add(value)


def looks_secret(name: str, value: str) -> bool:
    """A deployment holds credentials under any name, so the look of the value counts too."""
    is_public = _NAMES_A_VERSION.search(name) or "@sha256:" in value
    return is_secret(name, value) or bool(_OPAQUE.search(value) and not is_public)


def remember_variable(name: str, value: str) -> None:
    if looks_secret(name, value):
        remember(value)
    elif login := re.search(r"://[^/\s:]*:([^/\s]+)@", value):
        remember(login[1])
        # Kept without its login, the URL would pass for the real one when the spec is run again.
        remember(value)


def remember_arguments(words: Sequence[str]) -> None:
    """The values of flags such as --api-key."""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, has_value, value = word.partition("=")
        value = value if has_value else following
        if name.startswith("--") and is_secret(name.replace("-", "_"), value) and value[:1] != "-":
            remember(value)


def revealed(variables: dict[str, str]) -> dict[str, str]:
    """A value that a stored spec hides comes from matrix's own variable of that name, if any."""
    found = {name: value for name, value in variables.items() if HIDDEN not in value}
    for name in (variables.keys() - found.keys()) & os.environ.keys():
        found[name] = os.environ[name]
        remember(found[name])
    return found


def without_login(url: str) -> str:
    return _URL_LOGIN.sub("", url)


def redact(text: str) -> str:
    for value in sorted(_seen, key=len, reverse=True):
        text = text.replace(value, HIDDEN)
    text = _URL_QUERY.sub(rf"\1{HIDDEN}", without_login(text))
    return _KNOWN_TOKEN.sub(HIDDEN, text)


def without_own_home(text: str) -> str:
    home = os.path.expanduser("~").rstrip("/\\")
    if len(home) < 2 or home not in text:
        return text
    return re.sub(rf"(?<![\w.]){re.escape(home)}(?![\w.-])", "~", text)
