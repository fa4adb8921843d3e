"""The pieces that every rendering knows how to lay out. They hold plain, unescaped text."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Evidence:
    """What `explain`, `bisect` or `extract` found."""

    title: str
    # The finding, first.
    sentences: list[str]
    tables: list[Table] = field(default_factory=list)
