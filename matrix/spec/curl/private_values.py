"""Hides the credentials and the private data in a curl line, and restores them for sending.

A spec holds each line with numbered labels, such as `<hidden>#2`, in place of its credentials. The
process that read the line remembers their values. A later process takes them from variables.
"""

import base64
import contextlib
import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote_plus

from matrix import secrets
from matrix.errors import MatrixError
from matrix.spec.curl.flags import DATA_FLAGS, FORM_FLAGS, CurlOption
from matrix.spec.curl.line import named_file, read_curl_line, write_curl_line

# Takes a name and a value, and returns the text that replaces the value.
HideValue = Callable[[str, str], str]
_CREDENTIAL_NAME = re.compile(
    r"(?i)authorization|csrf|xsrf|jwt|signature|(^|[_-])(sig|sid|bearer|session(_?id)?)$"
)
# These headers describe the format of a message or the client's program, and never the user.
_PUBLIC_HEADER = re.compile(
    r"(?i)accept(-encoding)?|content-(type|encoding|length)|cache-control|pragma|connection|range"
    r"|user-agent|priority|dnt|te|x-requested-with|upgrade-insecure-requests|sec-(ch|fetch)-[\w-]+"
)
_PAIR = re.compile(r"(?<![^?&])(?P<name>[\w.%\[\]-]{1,80})=(?P<value>[^&]+)")
_JSON_ENTRY = re.compile(
    r'"(?P<name>[\w.-]{1,80})"\s*:\s*"?(?P<value>(?<=")(?:[^"\\]|\\.)++|(?<!")\d+)', re.S
)
_MULTIPART_FIELD = re.compile(r'; name="(?P<name>[^"]{1,80})"\r\n\r\n(?P<value>[^\r]+)')
_XML_ELEMENT = re.compile(r"<(?P<name>[\w.-]{1,80})>(?P<value>[^<]+)</")
_FORM_FIELD = re.compile(r"\A(?P<name>[^=]*)=(?P<value>.+)", re.S)
_HEADER = re.compile(r"\A(?P<name>[^:]*):\s*(?P<value>\S.*)", re.S)
_HEADER_LINE = re.compile(r"(?m)^\ufeff?(?P<name>[\w-]{1,80}):[ \t]*(?P<value>\S[^\r\n]*)")
_BODY_FIELDS = (_PAIR, _JSON_ENTRY, _MULTIPART_FIELD, _XML_ELEMENT)
_LOGIN_OPTIONS = ("user", "oauth2-bearer", "cookie")
_PLAIN_PATH = re.compile(r"/[\w./-]*")
# A shorter credential may be an ordinary word, so it is hidden only in logs and error messages.
_MIN_DISTINCTIVE_LENGTH = 12
# A shorter part of a credential, such as the cookie `theme=dark`, is not worth hiding in logs.
_MIN_PART_LENGTH = 8
_values_by_label: dict[str, str] = {}


def _is_credential(name: str, value: str) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", unquote_plus(name)).strip("_")
    is_switch = value.lower() in ("true", "false") or (value.isdecimal() and len(value) < 4)
    return not is_switch and bool(
        secrets.may_be_credential(name, value)
        or _CREDENTIAL_NAME.search(name)
        or name.lower() == "key"
    )


def _register(value: str) -> None:
    """Records a credential, and each part of it that a server may write to its log."""
    words = re.findall(r"[^\s;=]+=*(?=[\s;]|$)", value)
    parts = {value, *(word for word in words if len(word) >= _MIN_PART_LENGTH)}
    if value.startswith("Basic "):
        with contextlib.suppress(ValueError):
            parts.add(base64.b64decode(value[6:]).decode().partition(":")[2])
    for part in {*parts, value.partition(":")[2], unquote_plus(value)}:
        is_distinctive = len(part) >= _MIN_DISTINCTIVE_LENGTH and not part.isalpha()
        (secrets.register_secret if is_distinctive else secrets.register_output_secret)(part)


def _exported(label: str) -> str | None:
    return os.environ.get(secrets.variable_for(secrets.ARGUMENT_VARIABLE, label))


def _label(_name: str, value: str) -> str:
    """Returns the label of a credential, and remembers the credential."""
    _register(value)
    # The label without a number is left to `secrets.redact`, which uses it for any value.
    labels = map(secrets.hidden_label, itertools.count(2))
    label = next(
        label
        for label in labels
        if (_exported(label) or _values_by_label.get(label, value)) == value
    )
    _values_by_label[label] = value
    return label


def _hide_matches(pattern: re.Pattern[str], text: str, hide: HideValue) -> str:
    def replace(match: re.Match[str]) -> str:
        if secrets.HIDDEN in match["value"]:
            return match[0]
        start, end = (position - match.start() for position in match.span("value"))
        return match[0][:start] + hide(match["name"], match["value"]) + match[0][end:]

    return pattern.sub(replace, text)


def _hide_in_text(text: str, hide: HideValue) -> str:
    """Hides the credentials in a URL or a body, which are recognised by name or by format."""
    for pattern in _BODY_FIELDS:
        text = _hide_matches(
            pattern,
            text,
            lambda name, value: hide(name, value) if _is_credential(name, value) else value,
        )
    for pattern in (secrets.CREDENTIALS, secrets.KNOWN_TOKEN):
        text = pattern.sub(lambda match: hide("", match[0]), text)
    return text


def _is_credential_header(name: str, value: str) -> bool:
    # A gateway may take its key from a header of any name, so a random value counts too.
    is_random = secrets.looks_secret(name, value) and not _PUBLIC_HEADER.fullmatch(name)
    return is_random or _is_credential(name, value)


def _hide_header(name: str, value: str) -> str:
    return _label(name, value) if _is_credential_header(name, value) else value


def _without_credentials(option: CurlOption) -> CurlOption:
    name, value = option
    if named_file(option) or secrets.HIDDEN_LABEL_PATTERN.fullmatch(value) or not value:
        return option
    if name in _LOGIN_OPTIONS:
        return CurlOption(name, _label(name, value))
    if name == "header":
        value = _hide_matches(_HEADER, value, _hide_header)
    elif name in (*FORM_FLAGS, "data-urlencode", "url-query"):
        value = _hide_matches(
            _FORM_FIELD,
            value,
            lambda key, text: _label(key, text) if _is_credential(key, text) else text,
        )
    return CurlOption(name, _hide_in_text(value, _label))


def stored_curl_line(line: str, folder: Path) -> str:
    """Returns a pasted line as a spec stores it: one line for Bash, without any credential."""
    if _PLAIN_PATH.fullmatch(line):
        return line
    return write_curl_line(list(map(_without_credentials, read_curl_line(line, folder))))


def _hide_in_content(content: bytes, hide: HideValue) -> bytes:
    text = content.decode(errors="surrogateescape")
    is_header_list = all(map(_HEADER_LINE.match, filter(str.strip, text.splitlines())))
    is_credential = _is_credential_header if is_header_list else _is_credential
    text = _hide_matches(
        _HEADER_LINE,
        text,
        lambda name, value: hide(name, value) if is_credential(name, value) else value,
    )
    return _hide_in_text(text, hide).encode(errors="surrogateescape")


def body_without_credentials(body: bytes) -> bytes:
    """Returns a request's body with `<hidden>` in place of each credential."""
    return _hide_in_content(body, lambda _name, _value: secrets.HIDDEN)


def hide_file_credentials(content: bytes) -> bytes:
    """Returns a file that a request sends, with `<hidden>` in place of each credential.

    The credentials are also recorded, to keep them out of logs. A binary file is not changed.
    """

    def hide(_name: str, value: str) -> str:
        _register(value)
        return secrets.HIDDEN

    return content if b"\0" in content else _hide_in_content(content, hide)


def restore_hidden_values(option: CurlOption) -> CurlOption:
    """Returns the option with the value of each label, or says which variable to export."""

    def restore(match: re.Match[str]) -> str:
        label = match[0]
        if (value := _exported(label) or _values_by_label.get(label)) is None:
            header = option.name == "header" and option.value.partition(":")[0]
            place = f"the header {header}" if header else f"--{option.name}"
            variable = secrets.variable_for(secrets.ARGUMENT_VARIABLE, label)
            raise MatrixError(
                f"the value {label} in {place} was not stored. Export {variable} with that value."
            )
        # The result is not needed. The call records the value if the value is a credential.
        _without_credentials(option._replace(value=option.value.replace(label, value, 1)))
        return value

    return option._replace(value=secrets.HIDDEN_LABEL_PATTERN.sub(restore, option.value))


def _without_private_data(option: CurlOption, hide: HideValue) -> CurlOption:
    name, value = option
    if named_file(option) or secrets.HIDDEN_LABEL_PATTERN.fullmatch(value):
        return option
    if name == "url":
        path, mark, query = value.partition("?")
        pairs = (
            pair.partition("=") if "=" in pair else ("", "", pair) for pair in query.split("&")
        )
        return CurlOption(
            name, path + mark + "&".join(key + sign + hide(key, text) for key, sign, text in pairs)
        )
    if name == "header":
        is_public = _PUBLIC_HEADER.fullmatch(value.partition(":")[0])
        return option if is_public else CurlOption(name, _hide_matches(_HEADER, value, hide))
    if name in FORM_FLAGS:
        key, sign, text = value.partition("=")
        return CurlOption(name, key + sign + hide(key, text))
    is_private = name in (*DATA_FLAGS, *_LOGIN_OPTIONS, "url-query", "referer")
    return CurlOption(name, hide("", value)) if is_private else option


def shared_curl_line(line: str, hide: HideValue) -> str:
    """Returns a stored line for a report or a bundle.

    `hide` is given each body, and each value of the query, a form field or a header that may
    describe the user. The method, the path, the names and the files' paths are kept.
    """
    if _PLAIN_PATH.fullmatch(line):
        return line
    try:
        options = read_curl_line(line, Path())
    except MatrixError:
        return hide("", line)
    return write_curl_line([_without_private_data(option, hide) for option in options])
