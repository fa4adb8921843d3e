"""What a reader of pasted text is given, and what it adds to: layer times, or some facts."""

import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from matrix.errors import MatrixError

MOST_LINES = 50_000
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_OPERATOR = re.compile(r"(?:^|[/!])([A-Z][A-Za-z]*)(?:_\d+|__\d+|_output_\d+)?$")


@dataclass
class Pasted:
    # What was recognised, such as `layer list`.
    kinds: list[str] = field(default_factory=list)
    ms: dict[str, float] = field(default_factory=dict)
    operators: dict[str, str] = field(default_factory=dict)
    total_ms: float | None = None
    # No layer was left out, so one that is absent took no time.
    complete: bool = False
    # For a trace table, how often each function was called.
    calls: dict[str, int] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Paste:
    """The text that is being read. A reader takes the lines that it recognises."""

    def __init__(self, text: str, place: str) -> None:
        self.text = text
        self.place = place

    @functools.cached_property
    def lines(self) -> dict[int, str]:
        """Those that no reader has taken, by their number."""
        every = _COLOUR.sub("", self.text).replace("\xa0", " ").splitlines()
        if len(every) > MOST_LINES:
            limit = f"the limit of {MOST_LINES:,} lines"
            raise MatrixError(f"{self.place} has more than {limit}. Trim it.")
        # A reply quotes each line.
        return {n: re.sub(r"^(> ?)+(?!>)", "", line) for n, line in enumerate(every, start=1)}

    def take(self, numbers: Iterable[int]) -> None:
        taken = set(numbers)
        self.lines = {number: line for number, line in self.lines.items() if number not in taken}

    def take_all(self) -> None:
        self.lines = {}


# Adds what it recognises to the result, and says whether there was any.
Reader = Callable[[Paste, Pasted], bool]


def operator_in(name: str) -> str:
    """Exporters name a node after its operator: `Slice_19`, `/model.0/conv/Conv`."""
    found = _OPERATOR.search(name)
    return found[1] if found else ""
