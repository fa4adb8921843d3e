"""Splits a Dockerfile into instructions, by the same rules as Docker."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_QUOTED = r""""(?:\\.|[^"\\])*"|'[^']*'"""
_HEREDOC = re.compile(
    rf"""(?<!\S)\d*<<(?P<tabs>-?)(?P<gap> *)['"]?(?P<mark>[A-Za-z_][\w.-]*)['"]?|{_QUOTED}"""
)
_TAKES_HEREDOCS = re.compile(r"(?i)\s*(ONBUILD\s+)?(RUN|COPY|ADD)\s")
_ESCAPE = re.compile(r"(?i)(\s*#\s*(syntax|check)\s*=.*\n)*\s*#\s*escape\s*=\s*`")
Lines = list[tuple[int, str]]


@dataclass(frozen=True)
class DockerfileInstruction:
    # The instruction's keyword, in capitals.
    name: str
    # The text after the keyword, with continuation lines joined.
    rest: str
    # The number and the text of each source line, without the escape character at its end.
    lines: Lines
    # The lines of the instruction's here-documents.
    body: Lines
    escape: str

    @property
    def line(self) -> int:
        return self.lines[0][0]

    def words(self) -> list[tuple[str, int]]:
        """Returns the words of `rest` with their quotes, each with the line where it starts."""
        numbers = [number for number, text in self.lines for _ in text]
        start = len(numbers) - len(self.rest)
        word_pattern = re.compile(rf"(?:{re.escape(self.escape)}.|{_QUOTED}|\S)+")
        return [
            (match[0], numbers[start + match.start()]) for match in word_pattern.finditer(self.rest)
        ]

    @property
    def script(self) -> str:
        """The script that a RUN gives its shell, with a here-document only if a shell runs it."""
        if not self.body:
            return self.rest
        without_markers = _HEREDOC.sub(
            lambda match: "" if match["mark"] else match[0], self.rest
        ).strip()
        if not re.fullmatch(r"(--\S+\s*)*((ba)?sh(\s+-\w+)*)?", without_markers):
            return without_markers
        return "\n" * (self.body[0][0] - self.line) + "\n".join(text for _, text in self.body)


def _read_heredocs(text: str, lines: Lines, position: int) -> tuple[Lines, int]:
    """Returns the lines of an instruction's here-documents, and the position after them."""
    body: Lines = []
    for match in _HEREDOC.finditer(text) if _TAKES_HEREDOCS.match(text) else ():
        if not match["mark"]:
            continue
        # A pasted Dockerfile may be indented as a whole.
        trim = str.strip if match["tabs"] or text[0].isspace() else str.rstrip
        ends = (
            index for index in range(position, len(lines)) if trim(lines[index][1]) == match["mark"]
        )
        end = next(ends, len(lines))
        # With a space after `<<` and no end marker, this is a bit shift, as in $((1 << n)).
        if end < len(lines) or not match["gap"]:
            body, position = body + lines[position:end], end + 1
    return body, position


def parse_instructions(text: str, first_line: int = 1) -> Iterator[DockerfileInstruction]:
    """Yields each instruction. Comments and blanks between continuation lines are skipped."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    escape = "`" if _ESCAPE.match(text) else "\\"
    lines = list(enumerate(text.rstrip(f"{escape} \t\n").split("\n"), start=first_line))
    parts: Lines = []
    position = 0
    while position < len(lines):
        number, line = lines[position]
        position += 1
        if line.lstrip()[:1] in ("", "#"):
            continue
        parts.append((number, line.rstrip().removesuffix(escape)))
        if line.rstrip().endswith(escape):
            continue
        joined = "".join(part for _, part in parts)
        name, rest = [*joined.split(None, 1), "", ""][:2]
        body, position = _read_heredocs(joined, lines, position)
        yield DockerfileInstruction(name.upper(), rest, parts, body, escape)
        parts = []
