"""Removes user names, host names, home paths and credentials from data that will be shared."""

import contextlib
import getpass
import os
import re
import socket
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matrix import secrets
from matrix.engines import ENGINES
from matrix.spec.flat_settings import holds_secret
from matrix.spec.launchers import LAUNCHERS
from matrix.spec.run_settings import VERDICT_METRICS
from matrix.spec.settings import Settings

# These names identify nobody and have a meaning in results, so they are never replaced.
_GENERIC_NAMES = {
    *("root", "user", "admin", "runner", "ubuntu", "debian", "linux", "localhost", "local", "host"),
    *(*LAUNCHERS, "nvidia", "jetson", "intel", "cpu", "gpu", "build", "default", "matrix"),
    *("builtin", "onnx", "numpy", "test", "public", "shared", "home", "all", "files"),
    *(*ENGINES, *VERDICT_METRICS, *Settings.model_fields),
}
_SLASH = r"(?:/|\\+)"
_HOME = re.compile(
    rf"(?:/mnt/\w|\b[A-Z]:|/var|(?<![\w.])){_SLASH}(?:home|Users){_SLASH}"
    rf"(?P<name>[\w.@-]+(?: [\w.-]+)?(?={_SLASH})|[\w.@-]+)"
    r"|(?<![\w.])/root(?![\w.-])",
    re.IGNORECASE,
)
_VALUE = r"""("[^"\n]*"|'[^'\n]*'|[^\s"',;&]+)"""
# Each pattern captures a name, a separator and a value.
_ASSIGNMENTS = (
    re.compile(rf"""(?<![\w.-])([\w.-]{{1,80}})(=(?!=)| = |"?: ){_VALUE}"""),
    re.compile(rf"(?<!\S)(--[\w-]{{1,80}}|ENV \w{{1,80}})( +)(?!-){_VALUE}"),
)
_CREDENTIALS = re.compile(
    rf"{secrets.CREDENTIALS.pattern}|(?<=/t/)[\w-]{{16,}}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*-----END [A-Z ]*PRIVATE KEY-----"
)
_FIELD_NAME = re.compile(r"[a-z_\d]+")
# A shorter name also occurs inside other words, so it is matched only as a whole word.
_MIN_DISTINCTIVE_LENGTH = 6


def _hide_assigned(match: re.Match[str]) -> str:
    name, separator, value = match.groups()
    # `key=lambda`, `token: str` and `cache_key=1` are code, not credentials.
    is_value = len(value) >= _MIN_DISTINCTIVE_LENGTH and (not value.isalpha() or not name.islower())
    is_option = name.startswith("--")
    word = name.split()[-1]
    has_secret_name = secrets.is_secret(word) and (is_value or is_option)
    has_secret_value = (
        word.isupper() and is_value and "/" not in value and secrets.looks_secret(word, value)
    )
    if not (has_secret_name or has_secret_value) or "(" in value or secrets.HIDDEN in value:
        return f"{name}{separator}{_hide_assignments(value)}"
    quote = value[0] if value[0] in "\"'" else ""
    return f"{name}{separator}{quote}{secrets.HIDDEN}{quote}"


def _hide_assignments(text: str) -> str:
    for pattern in _ASSIGNMENTS:
        text = pattern.sub(_hide_assigned, text)
    return text


def hide_home_folders(text: str) -> str:
    """Replaces the home folder of any user with `~`."""
    return _HOME.sub("~", secrets.mask_home_folder(text))


def _local_user_names() -> set[str]:
    names = {os.environ.get(name, "") for name in ("USER", "USERNAME", "LOGNAME", "SUDO_USER")}
    with contextlib.suppress(OSError, KeyError):
        names.add(getpass.getuser())
    return names


def _local_host_names() -> set[str]:
    return {socket.gethostname(), *(os.environ.get(n, "") for n in ("HOSTNAME", "COMPUTERNAME"))}


def _names_pattern(names: Iterable[str]) -> re.Pattern[str]:
    identifying = {name for name in names if len(name) > 1 and name.lower() not in _GENERIC_NAMES}
    patterns = [
        f"(?i:{re.escape(name)})"
        if len(name) >= _MIN_DISTINCTIVE_LENGTH
        else rf"(?<![^\W_]){re.escape(name)}(?![^\W_])"
        for name in sorted(identifying, key=len, reverse=True)
    ]
    return re.compile("|".join(patterns) or "(?!)")


class Scrubber:
    """Removes private names and credentials from text and from JSON data.

    The run may come from another user, so names are taken from home paths in `texts` and from the
    addresses in `machines`, as well as from this machine.
    """

    def __init__(self, texts: Iterable[str] = (), machines: Iterable[str] = ()) -> None:
        users, hosts = _local_user_names(), _local_host_names()
        users |= {match["name"] or "" for text in texts for match in _HOME.finditer(text)}
        for machine in machines:
            user, _, host = machine.rpartition("://")[2].rpartition("@")
            users.add(user)
            hosts.add(host.partition(":")[0])
        hosts |= {host.partition(".")[0] for host in hosts if not host[:1].isdigit()}
        self._users, self._hosts = _names_pattern(users), _names_pattern(hosts)
        secrets.register_inherited_secrets(os.environ)
        self._cache: dict[str, str] = {}

    def scrub_text(self, text: str) -> str:
        if text not in self._cache:
            clean = _hide_assignments(_CREDENTIALS.sub(secrets.HIDDEN, secrets.redact(text)))
            clean = hide_home_folders(clean)
            self._cache[text] = self._users.sub("USER", self._hosts.sub("HOST", clean))
        return self._cache[text]

    def scrub_names_uniquely(self, names: Iterable[str]) -> dict[str, str]:
        """Maps each name to a scrubbed name, and numbers the names that scrubbing made equal."""
        renamed: dict[str, str] = {}
        for name in names:
            clean, number = self.scrub_text(name), 1
            while clean in renamed.values():
                number += 1
                clean = f"{self.scrub_text(name)}#{number}"
            renamed[name] = self._cache[name] = clean
        return renamed

    def scrub_tree(self, value: Any) -> Any:
        """Returns a copy of JSON data with its strings and keys scrubbed."""
        if isinstance(value, dict):
            return {
                key if _FIELD_NAME.fullmatch(key) else self.scrub_text(key): self._scrub_entry(
                    key, entry
                )
                for key, entry in value.items()
            }
        if isinstance(value, list):
            # In a list of arguments, an option and its value are separate entries.
            return [
                secrets.HIDDEN
                if _is_secret_option(previous)
                and not secrets.HIDDEN_LABEL_PATTERN.fullmatch(str(entry))
                else self.scrub_tree(entry)
                for previous, entry in zip([None, *value], value, strict=False)
            ]
        return self.scrub_text(value) if isinstance(value, str) else value

    def _scrub_entry(self, key: str, value: Any) -> Any:
        return secrets.HIDDEN if holds_secret(key, value) else self.scrub_tree(value)

    def file_has_private_names(self, path: Path) -> bool:
        """Returns whether a file that cannot be scrubbed has a user name, host name or home path.

        Only long runs of text are searched, because short names occur in any weights by chance.
        """
        with path.open("rb") as file:
            while chunk := file.read(2**24):
                for printable_run in re.findall(rb"[ -~]{16,}", chunk):
                    text = printable_run.decode()
                    if _HOME.search(text) or self._users.search(text) or self._hosts.search(text):
                        return True
        return False


def _is_secret_option(word: Any) -> bool:
    is_option = isinstance(word, str) and word.startswith("--") and "=" not in word
    return is_option and secrets.is_secret(word)
