"""Fits text into a size limit: one string into a width, or a report's parts into a format."""

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

_PATH = re.compile(r"[/~.]|[A-Za-z]:\\")


def shorten_end(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 3] + "..."


def shorten_middle(text: str, longest: int) -> str:
    """Shortens text in the middle, because names and paths usually differ at their ends."""
    if len(text) <= longest:
        return text
    if "…" in text:
        # A second ellipsis would leave nothing readable.
        return (
            f"…{text.rpartition('…')[2][1 - longest :]}"
            if text[-1] != "…"
            else f"{text[: longest - 1]}…"
        )
    start = longest // 2
    return f"{text[:start]}…{text[len(text) - (longest - 1 - start) :]}"


def shorten_list(text: str, longest: int) -> str:
    """Shortens a comma-separated list to its first whole entries and a count of the others."""
    entries = text.split(", ")
    shorter = (
        f"{', '.join(entries[:count])} and {len(entries) - count} more"
        for count in range(len(entries) - 1, 0, -1)
    )
    fitting = (option for option in (text, *shorter) if len(option) <= longest)
    return next(fitting, shorten_middle(text, longest))


def shorten_start(name: str, longest: int) -> str:
    """Shortens a layer's name or a path to its last whole parts, which are the most specific."""
    if len(name) <= longest:
        return name
    tail = name[1 - longest :]
    return "…" + (tail[tail.index("/") :] if "/" in tail[: longest // 2] else tail)


def shorten_name(name: str, longest: int) -> str:
    """Shortens a name in its middle, or a path to its last whole folders."""
    end = re.search(r"[/\\].+", name[1 - longest :])
    is_long_path = len(name) > longest and _PATH.match(name)
    return f"…{end[0]}" if is_long_path and end else shorten_middle(name, longest)


@dataclass
class ReportPart:
    """A part of a report that has `size` entries, of which only the first `shown` are drawn."""

    size: int
    # Returns the lines for a number of entries.
    draw: Callable[[int], list[str]]
    shown: int = 0

    @property
    def lines(self) -> list[str]:
        return self.draw(self.shown) if self.shown else []

    @property
    def is_whole(self) -> bool:
        return self.shown == self.size


Part = TypeVar("Part", bound=ReportPart)


def show_what_fits(
    parts: Iterable[Part], fits: Callable[[Part], bool], most: int | None = None, least: int = 1
) -> None:
    """Shows as many entries of each part as fit, up to `most`. Earlier parts get room first.

    `fits` says whether the report is within its limit after the given part has grown.
    A part stays as it was if fewer than `least` of its entries fit.
    """
    for part in parts:
        before, largest = part.shown, min(most or part.size, part.size)
        for count in range(largest, max(before, min(least, part.size) - 1), -1):
            part.shown = count
            if fits(part):
                break
            part.shown = before


def byte_size(lines: Iterable[str]) -> int:
    """Returns the size of the lines in UTF-8, with a line break after each line."""
    return sum(len(line.encode(errors="replace")) + 1 for line in lines)


def count_within(lines: list[str], most_bytes: int) -> int:
    """Returns how many of the first lines fit into `most_bytes`."""
    sizes = itertools.accumulate(byte_size([line]) for line in lines)
    return len(list(itertools.takewhile(lambda size: size <= most_bytes, sizes)))
