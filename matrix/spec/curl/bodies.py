"""Builds a request's body from curl's data and form flags, and reads the files that they name."""

import hashlib
import mimetypes
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote_plus

from urllib3 import encode_multipart_formdata
from urllib3.fields import RequestField

from matrix.errors import MatrixError, did_you_mean
from matrix.spec.curl.flags import CurlOption
from matrix.spec.curl.private_values import hide_file_credentials

MAX_BODY_BYTES = 64 * 1024**2
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_FORM_VALUE = re.compile(rf"(?P<source>[@<]?)(?P<word>{_QUOTED}(?=\s*(?:;|\Z))|[^;]*)", re.S)
_FORM_ATTRIBUTE = re.compile(
    rf";\s*(?P<name>\w+)=(?P<word>{_QUOTED}|[^;]*(?:;\s*charset=[^;]*)?)", re.S
)
# curl guesses a part's type only for these file names. Python knows many more.
_TYPED_SUFFIXES = (".gif", ".jpg", ".jpeg", ".png", ".svg", ".txt", ".htm", ".html", ".pdf")


def to_bytes(text: str) -> bytes:
    """Encodes an argument as UTF-8. Escaped bytes and UTF-16 surrogate pairs are restored."""
    text = re.sub(
        "[\ud800-\udbff][\udc00-\udfff]",
        lambda pair: pair[0].encode("utf-16", "surrogatepass").decode("utf-16"),
        text,
    )
    return re.sub("[\ud800-\udc7f\udd00-\udfff]", "\ufffd", text).encode(errors="surrogateescape")


@dataclass
class UploadReader:
    """Reads the files that a curl line names, and remembers their paths."""

    folder: Path
    paths: list[Path] = field(default_factory=list)

    def read(self, name: str) -> bytes:
        if name == "-":
            raise MatrixError("the line reads its standard input. Name a file, as in -d @FILE.")
        path = self.locate(name)
        try:
            if not path.is_file():
                raise MatrixError(self._describe_missing(name, path))
            if path.stat().st_size > MAX_BODY_BYTES:
                raise MatrixError(f"{name} is larger than 64 MiB. Send a smaller file.")
            data = path.read_bytes()
        except OSError as error:
            raise MatrixError(f"{name} cannot be read: {error.strerror}.") from error
        self.paths.append(path)
        # The result is not needed. The call records the file's credentials.
        hide_file_credentials(data)
        return data

    def locate(self, name: str) -> Path:
        path = self.folder / (Path(name).expanduser() if name.startswith("~/") else name)
        with_slashes = self.folder / name.replace("\\", "/")
        return with_slashes if "\\" in name and not path.exists() else path

    def _describe_missing(self, name: str, path: Path) -> str:
        if path.exists():
            return f"'{name}' is not a regular file. Name the file to send."
        siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        fix = did_you_mean(path.name, siblings) or "Correct the path."
        return f"the file to send, {name}, is not in {path.parent}. {fix}"


def url_encoded(value: str, files: UploadReader) -> bytes:
    """Returns the value of --data-urlencode: CONTENT, NAME=CONTENT, @FILE or NAME@FILE."""
    if "=" in value or "@" not in value:
        name, _, text = value.partition("=") if "=" in value else ("", "", value)
        content = to_bytes(text)
    else:
        name, _, file_name = value.partition("@")
        content = files.read(file_name)
    return to_bytes(f"{name}=" if name else "") + quote_plus(content).encode()


def _data_piece(option: CurlOption, files: UploadReader) -> bytes:
    if option.name == "data-urlencode":
        return url_encoded(option.value, files)
    if option.name == "data-raw" or not option.value.startswith("@"):
        return to_bytes(option.value)
    content = files.read(option.value[1:])
    keeps_line_breaks = option.name in ("data-binary", "json")
    return content if keeps_line_breaks else content.translate(None, b"\r\n")


def data_body(options: Sequence[CurlOption], files: UploadReader) -> bytes:
    """Joins the values of -d and its variants as curl does."""
    body = b""
    for option in options:
        body += (b"&" if body and option.name != "json" else b"") + _data_piece(option, files)
    return body


def _unquoted(word: str) -> str:
    if re.fullmatch(_QUOTED, word, re.S):
        return re.sub(r'\\([\\"])', r"\1", word[1:-1])
    return word.strip()


@dataclass(frozen=True)
class FormPart:
    """One part of a form, as -F describes it."""

    name: str
    # `@` uploads the file named by `word`, and `<` sends that file's content as a text field.
    source: str
    word: str
    attributes: dict[str, str]

    @classmethod
    def parse(cls, option: CurlOption) -> "FormPart":
        name, equals, rest = option.value.partition("=")
        if not equals:
            raise MatrixError("a form field has no name. Write -F NAME=VALUE or -F NAME=@FILE.")
        if option.name == "form-string":
            return cls(name, "", rest, {})
        value = _FORM_VALUE.match(rest)
        assert value
        attributes = {
            match["name"].lower(): _unquoted(match["word"])
            for match in _FORM_ATTRIBUTE.finditer(rest, value.end())
        }
        if unsupported := attributes.keys() - {"type", "filename"}:
            raise MatrixError(
                f"the form field {name} has ;{min(unsupported)}=, which is not supported. "
                "Remove it, or use --form-string if it is part of the value."
            )
        return cls(name, value["source"], _unquoted(value["word"]), attributes)

    def as_field(self, files: UploadReader) -> RequestField:
        content = files.read(self.word) if self.source else to_bytes(self.word)
        own_name = re.split(r"[/\\]", self.word)[-1] if self.source == "@" else None
        file_name = self.attributes.get("filename", own_name)
        guesses = (_guess_type(name) for name in (file_name, own_name) if name)
        default_type = next(filter(None, guesses), own_name and "application/octet-stream")
        part = RequestField(self.name, content, file_name)
        part.make_multipart(content_type=self.attributes.get("type", default_type))
        return part


def _guess_type(file_name: str) -> str | None:
    suffix = Path(file_name).suffix.lower()
    if suffix == ".xml":
        return "application/xml"
    return mimetypes.types_map[suffix] if suffix in _TYPED_SUFFIXES else None


def form_body(options: Sequence[CurlOption], files: UploadReader) -> tuple[bytes, str]:
    """Returns a multipart body and its boundary. The same line always gives the same bytes."""
    parts = [FormPart.parse(option).as_field(files) for option in options]
    digest = hashlib.sha256(repr([len(part.data) for part in parts]).encode()).hexdigest()
    boundary = f"{'-' * 24}{digest[:24]}"
    return encode_multipart_formdata(parts, boundary)[0], boundary
