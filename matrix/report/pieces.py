"""The pieces that every rendering knows how to lay out. They hold plain, unescaped text."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]
    rows: list[list[str]]
    # It is for look-up: folded on a page, and the first to go from a terminal.
    is_lesser: bool = False


@dataclass(frozen=True)
class Line:
    text: str
    # Figures that follow the text, and line up with those of the other lines.
    cells: tuple[str, ...] = ()
    # To be copied as it is.
    code: str = ""


@dataclass(frozen=True)
class Point:
    """The lines under one label, such as Where or Fix. The first matters most."""

    label: str
    lines: list[Line]
    # How many further ones are only in the details.
    more: int = 0


@dataclass(frozen=True)
class Answer:
    """A report's first screen, in the order of these fields."""

    # The headline, then what goes with it.
    sentences: list[str]
    points: list[Point]
    tables: list[Table] = field(default_factory=list)
    # What only the run's author can do. It stays in the terminal.
    advice: list[Line] = field(default_factory=list)
    # What any reader can do instead, for a page or a ticket.
    next_steps: list[Line] = field(default_factory=list)


def point(label: str, lines: Iterable[Line | str | None]) -> list[Point]:
    """No point where there is nothing to say, so that it can be unpacked into a list."""
    said = [Line(line) if isinstance(line, str) else line for line in lines if line]
    return [Point(label, said)] if said else []
