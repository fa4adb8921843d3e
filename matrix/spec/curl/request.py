"""Builds the HTTP request that a curl line describes."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import SplitResult, quote

from matrix import secrets
from matrix.errors import MatrixError
from matrix.spec.curl import bodies
from matrix.spec.curl.bodies import UploadReader, to_bytes
from matrix.spec.curl.flags import DATA_FLAGS, FORM_FLAGS, CurlOption
from matrix.spec.curl.line import LOCAL_HOST, read_curl_line, split_url
from matrix.spec.curl.private_values import restore_hidden_values

_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# The HTTP client sets these headers itself, to suit its own connection.
_CONNECTION_HEADERS = ("content-length", "connection", "transfer-encoding", "expect", "te")
# Responses must be decoded to be compared, so the server is offered only these encodings.
_READABLE_ENCODINGS = ("gzip", "deflate", "identity")
_URL_PUNCTUATION = "!\"#$%&'()*+,/:;<=>?@[\\]^`{|}"
# A browser's "Copy as cURL" keeps the name of an uploaded file, but not its content.
_EMPTY_UPLOAD = re.compile(
    rb'; name="([^"]*)"; filename="([^"]+)"\r\n(?:[^\r\n]+\r\n)*\r\n(?:\r\n)?--'
)
Headers = list[tuple[str, str]]


@dataclass(frozen=True)
class HttpRequest:
    """A request that is ready to send to any host."""

    method: str
    # The path with its query. The query, the headers and the body may hold credentials.
    target: str = field(repr=False)
    # The port that the URL names, or None if it names no port.
    port: int | None
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    body: bytes | None = field(repr=False)
    # The files whose content is in the body.
    files: tuple[Path, ...] = ()
    is_https: bool = False
    # Whether the URL names this machine. Another host's port may be the port of a proxy.
    is_local: bool = False

    @property
    def label(self) -> str:
        """The name of the request in reports, such as `POST /ocr`. It has no query."""
        return secrets.redact(f"{self.method} {self.target.partition('?')[0]}")


def _values(options: Sequence[CurlOption], name: str) -> list[str]:
    return [option.value for option in options if option.name == name]


def _login_header(options: Sequence[CurlOption]) -> Headers:
    if tokens := _values(options, "oauth2-bearer"):
        return [("Authorization", f"Bearer {tokens[-1]}")]
    if not (logins := _values(options, "user")):
        return []
    if ":" not in logins[-1]:
        raise MatrixError("-u has no password, and curl would ask for it. Write -u USER:PASSWORD.")
    return [("Authorization", f"Basic {base64.b64encode(to_bytes(logins[-1])).decode()}")]


def _implied_headers(options: Sequence[CurlOption]) -> Headers:
    """Returns the headers that curl derives from flags other than -H."""
    cookies = _values(options, "cookie")
    if any(cookie and "=" not in cookie for cookie in cookies):
        raise MatrixError("-b names a file of cookies. Give the cookies as -b 'NAME=VALUE'.")
    values = {
        "User-Agent": ["curl", *_values(options, "user-agent")][-1],
        "Accept": "application/json" if _values(options, "json") else "*/*",
        "Accept-Encoding": "deflate, gzip" if _values(options, "compressed") else "",
        "Referer": ["", *_values(options, "referer")][-1].removesuffix(";auto"),
        "Range": ["", *(f"bytes={span}" for span in _values(options, "range"))][-1],
        "Cookie": ";".join(filter(None, cookies)),
    }
    return _login_header(options) + [item for item in values.items() if item[1]]


def _typed_headers(
    options: Sequence[CurlOption], files: UploadReader
) -> list[tuple[str, str | None]]:
    """Returns the headers of -H. `NAME:` removes a header, and gets the value None."""
    headers: list[tuple[str, str | None]] = []
    for value in _values(options, "header"):
        is_file = value.startswith("@")
        text = files.read(value[1:]).decode("utf-8-sig", "replace") if is_file else value
        for line in filter(str.strip, text.splitlines() if is_file else [text]):
            name, colon, content = (part.strip() for part in line.partition(":"))
            is_empty = not colon and name.endswith(";")
            name = name.removesuffix(";") if is_empty else name
            if not _TOKEN.fullmatch(name) or not (colon or is_empty):
                raise MatrixError("a header has no valid name. Write -H 'NAME: VALUE'.")
            headers.append((name, "" if is_empty else content or None))
    return headers


def _sendable(name: str, value: str) -> str:
    if re.search(r"[\r\n\0]", value):
        raise MatrixError(f"the header {name} has a line break. Write it on one line.")
    if name.lower() == "accept-encoding":
        offers = (offer.strip() for offer in value.split(","))
        return ", ".join(offer for offer in offers if offer.startswith(_READABLE_ENCODINGS))
    # HTTP clients encode a header as Latin-1, and curl sends the bytes of UTF-8.
    return to_bytes(value).decode("latin-1")


def _merge_headers(
    implied: Headers, typed: Sequence[tuple[str, str | None]], boundary: str
) -> tuple[tuple[str, str], ...]:
    replaced = {name.lower() for name, _ in typed}
    merged: dict[str, tuple[str, str]] = {}
    for name, value in [*(item for item in implied if item[0].lower() not in replaced), *typed]:
        key = name.lower()
        if value is None or key in _CONNECTION_HEADERS:
            continue
        if key == "content-type" and boundary:
            value = f"{value.partition(';')[0]}; boundary={boundary}"
        value = _sendable(name, value)
        if key in merged and key != "content-type":
            value = merged[key][1] + ("; " if key == "cookie" else ", ") + value
        merged[key] = (name, value)
    return tuple(merged.values())


@dataclass
class _Payload:
    """What the data, form and upload flags add to a request."""

    method: str = "GET"
    body: bytes | None = None
    content_type: str = ""
    boundary: str = ""
    query: bytes = b""


def _read_payload(options: Sequence[CurlOption], files: UploadReader) -> _Payload:
    data = [option for option in options if option.name in DATA_FLAGS]
    form = [option for option in options if option.name in FORM_FLAGS]
    uploads = _values(options, "upload-file")
    if bool(data) + bool(form) + len(uploads) > 1:
        raise MatrixError("the line has more than one body. Use only one of -d, -F and -T.")
    if form:
        body, boundary = bodies.form_body(form, files)
        return _Payload("POST", body, "multipart/form-data", boundary)
    if uploads:
        return _Payload("PUT", files.read(uploads[0]))
    body = bodies.data_body(data, files)
    if not data or _values(options, "get"):
        return _Payload(query=body)
    if not files.paths and (upload := _EMPTY_UPLOAD.search(body)):
        name, file_name = (part.decode(errors="replace") for part in upload.groups())
        raise MatrixError(
            f"the browser left the content of {file_name} out of the line. Replace the body "
            f"with -F '{name}=@{file_name}'."
        )
    subtype = "json" if _values(options, "json") else "x-www-form-urlencoded"
    return _Payload("POST", body, f"application/{subtype}")


def _target(
    options: Sequence[CurlOption], url: SplitResult, data: bytes, files: UploadReader
) -> str:
    path = url.path or "/"
    if path.endswith("/") and (uploads := _values(options, "upload-file")):
        path += quote(files.locate(uploads[0]).name)
    added = [
        to_bytes(value[1:]) if value.startswith("+") else bodies.url_encoded(value, files)
        for value in _values(options, "url-query")
    ]
    query = b"&".join(filter(None, [to_bytes(url.query), data, *added]))
    return quote(to_bytes(path) + (b"?" + query if query else b""), safe=_URL_PUNCTUATION)


def _build_request(options: Sequence[CurlOption], files: UploadReader) -> HttpRequest:
    """Returns the request that curl would send for these options."""
    url = split_url(_values(options, "url")[0])
    payload = _read_payload(options, files)
    if len(payload.body or b"") > bodies.MAX_BODY_BYTES:
        raise MatrixError("the body is larger than 64 MiB. Send a smaller body.")
    method = ["HEAD" if _values(options, "head") else payload.method, *_values(options, "request")]
    if not _TOKEN.fullmatch(method[-1]):
        raise MatrixError("-X does not name a method. Write it like -X POST.")
    implied = _implied_headers(options)
    implied += [("Content-Type", payload.content_type)] if payload.content_type else []
    headers = _merge_headers(implied, _typed_headers(options, files), payload.boundary)
    target = _target(options, url, payload.query, files)
    paths = tuple(dict.fromkeys(files.paths))
    is_local = url.hostname == LOCAL_HOST
    return HttpRequest(
        method[-1], target, url.port, headers, payload.body, paths, url.scheme == "https", is_local
    )


def parse_curl_line(line: str, folder: Path) -> HttpRequest:
    """Returns the request of a pasted curl line or a bare URL. Files are read from `folder`.

    The message of a `MatrixError` continues a sentence that names the request, and never
    repeats the line, which may hold credentials.
    """
    options = list(map(restore_hidden_values, read_curl_line(line, folder)))
    return _build_request(options, UploadReader(folder))
