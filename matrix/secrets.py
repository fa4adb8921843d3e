"""Keeps credentials out of everything that is written down."""

import os
import re
from typing import Any

HIDDEN = "<hidden>"
_SECRET_NAME = re.compile(
    r"(?:^|[_.-])(?:\w*token|\w*secret|\w*passw(?:or)?d|pass|pwd|credentials?|auth|\w*key|pat)"
    r"(?:$|[_.-])",
    re.IGNORECASE,
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]+@")
_URL_QUERY = re.compile(r"([?&][\w-]{0,40}(?:token|key|sig|signature|password)=)[^&\s\"']+", re.I)
_KNOWN_TOKEN = re.compile(r"\b(?:gh[pousr]_|github_pat_|glpat-|hf_|pypi-|xox[bp]-|AKIA)[\w-]{16,}")
_SHORTEST_SECRET = 6
_seen: set[str] = set()


def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def remember(value: str) -> None:
    """Hides this value wherever it turns up later, such as in a program's own output."""
    if len(value) >= _SHORTEST_SECRET:
        _seen.add(value)


def without_login(url: str) -> str:
    return _URL_LOGIN.sub("", url)


def redact(text: str) -> str:
    for value in sorted(_seen, key=len, reverse=True):
        text = text.replace(value, HIDDEN)
    text = _URL_QUERY.sub(rf"\1{HIDDEN}", without_login(text))
    return _KNOWN_TOKEN.sub(HIDDEN, text)


def redact_tree(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: HIDDEN if isinstance(item, str) and holds_secret(key) else redact_tree(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [redact_tree(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def holds_secret(setting: str) -> bool:
    """Whether a dotted setting, such as `env.HF_TOKEN`, has a credential as its value."""
    return setting.startswith(("env.", "dockerfile.args.", "options.")) and is_secret(setting)


def without_own_home(text: str) -> str:
    home = os.path.expanduser("~").rstrip("/\\")
    if len(home) < 2 or home not in text:
        return text
    return re.sub(rf"(?<![\w.]){re.escape(home)}(?![\w.-])", "~", text)
