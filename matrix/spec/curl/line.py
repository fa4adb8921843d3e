"""Converts between a curl line and its options, whichever shell the line was written for."""

import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from matrix.errors import MatrixError
from matrix.spec.curl.flags import DATA_FLAGS, SWITCHES, CurlOption, read_options
from matrix.spec.curl.words import split_curl_line

# A stored line says only whether its URL named this machine, since a host's name is private.
LOCAL_HOST, _OTHER_HOST = "localhost", "server.invalid"
_LOCAL_HOSTS = re.compile(r"localhost|127[\d.]+|0\.0\.0\.0|::1?|")
_SHORT_FLAGS = {"request": "-X", "header": "-H", "data": "-d", "form": "-F", "user": "-u"}
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t", "'": "\\x27"}
_DATA_FILE = r"(@)(.+)"
_ENCODED_FILE = r"([^=@]*@)([^=]+)"
# For each flag that can name a file: the text before the file's name, and the name.
_FILE_PATTERNS = {
    **dict.fromkeys(("data", "data-ascii", "data-binary", "json", "header"), _DATA_FILE),
    **dict.fromkeys(("data-urlencode", "url-query"), _ENCODED_FILE),
    "upload-file": r"()(.+)",
    "form": r'([^=]*=(?:@|<(?!hidden>))"?)((?<=")[^"]+|[^;]+)',
}


def split_url(text: str) -> SplitResult:
    """Splits a URL, which may lack its scheme and its host. A hidden value's `#` is no fragment."""
    text = re.sub(r"(?<!<hidden>)#.*", "", text, flags=re.S)
    try:
        url = urlsplit(text if re.match(r"\w+://", text) else f"http://{text}", "", False)
        # Reading the port checks it.
        _ = url.port
    except ValueError as error:
        raise MatrixError(
            "the URL's host or port is not valid. Write it like localhost:8000/predict."
        ) from error
    if url.scheme not in ("http", "https"):
        raise MatrixError(f"{url.scheme}:// is not supported. Use an http:// URL.")
    return url


def _url_options(options: Sequence[CurlOption]) -> list[CurlOption]:
    """Returns the only URL without its real host, and the URL's login as an option."""
    urls = [option.value for option in options if option.name == "url"]
    if not urls:
        raise MatrixError("the line has no URL. Add one, such as localhost:8000/predict.")
    if len(urls) > 1:
        raise MatrixError(
            f"the line has {len(urls)} words that curl would take as URLs. Put each value that "
            "has spaces in quotes, and give each URL as its own request."
        )
    url = split_url(urls[0])
    host = LOCAL_HOST if _LOCAL_HOSTS.fullmatch(url.hostname or "") else _OTHER_HOST
    anonymous = url._replace(netloc=f"{host}:{url.port}" if url.port else host)
    login = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return [
        CurlOption("url", anonymous.geturl().removeprefix("http://")),
        *([CurlOption("user", login)] if url.username else []),
    ]


def _with_standard_input(option: CurlOption, text: str | None) -> CurlOption:
    if text is None or option.name not in DATA_FLAGS or option.value != "@-":
        return option
    if option.name == "json":
        return CurlOption("json", text)
    return CurlOption("data-raw", text if option.name == "data-binary" else text.replace("\n", ""))


def read_curl_line(line: str, folder: Path) -> list[CurlOption]:
    """Returns the options that shape the request, with the URL first. No file is read."""
    words = split_curl_line(line, folder)
    options = read_options(words.arguments)
    others = (option for option in options if option.name != "url")
    return [
        *_url_options(options),
        *(_with_standard_input(option, words.standard_input) for option in others),
    ]


def _escape(character: str) -> str:
    code = ord(character)
    if character in _ESCAPES or character.isprintable():
        return _ESCAPES.get(character, character)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def _quote(word: str) -> str:
    if word.isprintable() and "'" not in word:
        return shlex.quote(word)
    return f"$'{''.join(map(_escape, word))}'"


def write_curl_line(options: Sequence[CurlOption]) -> str:
    """Returns the options as one line for Bash."""
    words = ["curl"]
    for name, value in options:
        words += [] if name == "url" else [_SHORT_FLAGS.get(name, f"--{name}")]
        words += [] if name in SWITCHES else [_quote(value)]
    return " ".join(words)


def named_file(option: CurlOption) -> re.Match[str] | None:
    """Returns a match whose second group is the name of the file that the option reads."""
    pattern = _FILE_PATTERNS.get(option.name)
    return re.match(pattern, option.value, re.S) if pattern else None


def map_files(line: str, change: Callable[[str], str]) -> str:
    """Returns a stored line in which `change` has been applied to the path of every file."""

    def mapped(option: CurlOption) -> CurlOption:
        if not (match := named_file(option)):
            return option
        return option._replace(value=match[1] + change(match[2]) + option.value[match.end() :])

    options = read_curl_line(line, Path())
    return write_curl_line(list(map(mapped, options))) if any(map(named_file, options)) else line
