"""Defines what every reader of pasted text works with: the text, and the result that it
fills in.
"""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeVar

from matrix.errors import MatrixError
from matrix.spec.paste_cleanup import is_fence_or_prompt, strip_line_prefixes

Parsed = TypeVar("Parsed")

MAX_LINES = 50_000
MAX_LINE_LENGTH = 1000
_JSON_OBJECT = re.compile(r'"\w+"\s*:')
# trtexec pads every row to its longest name, which can run to thousands of characters.
_PADDING = re.compile(r"[ \t]{65,}")
_OPERATOR = re.compile(r"(?:^|[/!])([A-Z][A-Za-z]*)(?:_\d+|__\d+|_output_\d+)?$")
_MODEL = re.compile(r"""(?:.*[/\\=])?["']?([\w.+-]+\.(?:onnx|ort|xml|engine|plan|trt))["']?""")
# The keys of `PastedResult.conditions` that several readers set.
CONCURRENCY, BATCH, SHAPES = "requests at once", "batch size", "shapes"


class LatencyStatistic(StrEnum):
    """The statistics that tools report for a whole inference, in order of preference."""

    MEAN = "mean latency"
    MEDIAN = "median latency"
    GPU = "mean GPU time"
    THROUGHPUT = "time per item (1 / throughput)"


@dataclass
class PastedResult:
    """The times and the facts about an environment that the readers found in one pasted text."""

    # The kinds of text that were recognised, such as `layer list`.
    kinds: list[str] = field(default_factory=list)
    # The file name that notes and errors use.
    place: str = ""
    # The tool that measured the times, if they are comparable only with times from the same tool.
    tool: str = ""
    # The model's file name, if the text includes the tool's command line.
    model: str = ""
    # The times of a whole inference, in milliseconds.
    figures: dict[LatencyStatistic, float] = field(default_factory=dict)
    # Conditions such as the batch size. Times under different conditions are not comparable.
    conditions: dict[str, str] = field(default_factory=dict)
    # The time of each layer, by name.
    ms: dict[str, float] = field(default_factory=dict)
    # The statistic of the layer times, if the text names one: `mean`, `median` or `Self CPU`.
    statistic: str = ""
    has_unit: bool = True
    operators: dict[str, str] = field(default_factory=dict)
    kernels: dict[str, str] = field(default_factory=dict)
    # The length to which the tool truncated long names.
    name_width: int | None = None
    total_ms: float | None = None
    # The text has no total, so `total_ms` is the sum of the listed layers.
    is_summed: bool = False
    # No layer was left out, so a layer that is absent took no time.
    complete: bool = False
    # The number of calls to each function, if the times are sums over calls.
    calls: dict[str, int] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)
    # The keys from each kind of listing, such as pip's. A key counts as missing only if both sides
    # have the same kind of listing.
    listings: dict[str, set[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add_listing(self, listing: str, facts: dict[str, str]) -> None:
        """Adds facts from a complete listing, in which a missing key is a difference."""
        self.facts = facts | self.facts
        self.listings.setdefault(listing, set()).update(facts)

    def add_optional_facts(self, facts: dict[str, str]) -> None:
        """Adds facts that a tool does not always print, so a missing key is not a difference."""
        self.facts = facts | self.facts


class PastedText:
    """The text that is being read. Each reader consumes the lines that it recognises."""

    def __init__(self, text: str, place: str) -> None:
        self.place = place
        self._consumed_json_lines = 0
        if not _JSON_OBJECT.search(text):
            self._check_length(text)
        self.text = strip_line_prefixes(text)

    def _check_length(self, text: str) -> None:
        if text.count("\n") - self._consumed_json_lines > MAX_LINES:
            limit = f"the limit of {MAX_LINES:,} lines"
            raise MatrixError(f"{self.place} has more than {limit}. Shorten the file.")

    @functools.cached_property
    def lines(self) -> dict[int, str]:
        """The non-blank lines that no reader has consumed yet, by line number."""
        self._check_length(self.text)
        numbered = enumerate(_PADDING.sub(" " * 64, self.text).split("\n"), start=1)
        return {
            n: line.rstrip()
            for n, line in numbered
            if line.strip() and not is_fence_or_prompt(line)
        }

    def matches(self, pattern: re.Pattern[str]) -> Iterator[tuple[int, re.Match[str]]]:
        """Yields the number and the match of each line that fully matches, ignoring indentation."""
        for number, line in list(self.lines.items()):
            if len(line) <= MAX_LINE_LENGTH and (match := pattern.fullmatch(line.strip())):
                yield number, match

    def parse_lines(self, parse: Callable[[str], Parsed | None]) -> dict[int, Parsed]:
        """Returns the result of `parse` for each line that it accepts, by line number."""
        short = ((n, line) for n, line in self.lines.items() if len(line) <= MAX_LINE_LENGTH)
        return {number: result for number, line in short if (result := parse(line.strip()))}

    def has_match(self, pattern: re.Pattern[str]) -> bool:
        return any(self.matches(pattern))

    def consume_lines(self, numbers: Iterable[int]) -> None:
        for number in list(numbers):
            self.lines.pop(number, None)

    def consume_text(self, start: int, end: int) -> None:
        """Removes a range of JSON text, which then does not count against MAX_LINES.

        Call this method before the first use of `lines`, which is cached.
        """
        count = self.text.count("\n", start, end)
        self.text = self.text[:start] + "\n" * count + self.text[end:]
        self._consumed_json_lines += count

    def consume_matches(self, pattern: re.Pattern[str]) -> list[re.Match[str]]:
        matches = dict(self.matches(pattern))
        self.consume_lines(matches)
        return list(matches.values())

    def consume_single_match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Consumes a line that a tool prints once per run. Two differing matches are an error."""
        matches = list(self.matches(pattern))
        for number, other in matches[1:]:
            if other.groups() != matches[0][1].groups():
                raise self.error(number, "this is a second result. Keep one result in each file.")
        self.consume_lines(number for number, _ in matches)
        return matches[0][1] if matches else None

    def error(self, number: int, text: str) -> MatrixError:
        return MatrixError(f"{self.place}:{number}: {text}")


# A reader adds what it recognises to the result, and returns whether it recognised anything.
PasteReader = Callable[[PastedText, PastedResult], bool]


def set_timing_tool(tool: str, paste: PastedText, pasted: PastedResult) -> None:
    """Records which tool measured the times, and rejects a text with times from two tools."""
    if pasted.tool != tool and (pasted.tool or pasted.ms):
        raise MatrixError(
            f"{paste.place} has times from both {pasted.tool or pasted.kinds[-1]} and {tool}. "
            "Keep one tool's output in each file."
        )
    pasted.tool = tool
    pasted.model = _model_given_to(tool, paste.text)


def _model_given_to(tool: str, text: str) -> str:
    for command in re.finditer(rf"{re.escape(tool)}(?:\.exe|\.py)?\"? (.{{1,2000}})", text):
        for word in command[1].split():
            if not word.startswith("--save") and (match := _MODEL.fullmatch(word)):
                return match[1]
    return ""


def concurrency_label(requests: float) -> str:
    """Returns `one` or `several`. Tools fit the exact number to the machine, so it is not
    compared.
    """
    return "several" if requests > 1.5 else "one"


def operator_from_node_name(name: str) -> str:
    """Returns the operator in a node name such as `Slice_19` or `/model.0/conv/Conv`, or ""."""
    match = _OPERATOR.search(name)
    return match[1] if match else ""


def truncate_layer_name(name: str, operator: str, width: int) -> str:
    """Truncates a name and appends the operator, because long names often have the same start."""
    return f"{name[:width]}... {operator[:16]}".rstrip()
