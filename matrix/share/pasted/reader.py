"""What a reader of pasted text is given, and what it adds to: times, or some facts."""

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
# Keys of `Pasted.conditions` that several readers fill.
CONCURRENCY, BATCH, SHAPES = "requests at once", "batch size", "shapes"


class LatencyStatistic(StrEnum):
    """What a tool says of a whole inference, in the order that they are preferred."""

    MEAN = "mean latency"
    MEDIAN = "median latency"
    GPU = "mean GPU time"
    THROUGHPUT = "time per item (1 / throughput)"


@dataclass
class PastedResult:
    # What was recognised, such as `layer list`.
    kinds: list[str] = field(default_factory=list)
    # The file, as its notes name it.
    place: str = ""
    # The program that took the times, where only its own are like them.
    tool: str = ""
    # The model's file, where the tool's command came along.
    model: str = ""
    figures: dict[LatencyStatistic, float] = field(default_factory=dict)
    # Times that were taken under other conditions are not of the same work.
    conditions: dict[str, str] = field(default_factory=dict)
    ms: dict[str, float] = field(default_factory=dict)
    # What the layers' times are, where the text says: `mean`, `median`, `Self CPU`.
    statistic: str = ""
    has_unit: bool = True
    operators: dict[str, str] = field(default_factory=dict)
    kernels: dict[str, str] = field(default_factory=dict)
    # The length that the tool cut long names to.
    name_width: int | None = None
    total_ms: float | None = None
    # The text has no total, so `total_ms` is the sum of what it lists.
    is_summed: bool = False
    # No layer was left out, so one that is absent took no time.
    complete: bool = False
    # Where times are sums over calls, how often each function was called.
    calls: dict[str, int] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)
    # The keys that each listing gave. A key is missing only from the same kind of listing.
    listings: dict[str, set[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add_listing(self, listing: str, facts: dict[str, str]) -> None:
        self.facts = facts | self.facts
        self.listings.setdefault(listing, set()).update(facts)

    def add_optional_facts(self, facts: dict[str, str]) -> None:
        """Facts that a tool does not always print, so that a lack of one is no difference."""
        self.facts = facts | self.facts


class PastedText:
    """The text that is being read. A reader takes the lines that it recognises."""

    def __init__(self, text: str, place: str) -> None:
        self.place = place
        self._cut_lines = 0
        if not _JSON_OBJECT.search(text):
            self._check_length(text)
        self.text = strip_line_prefixes(text)

    def _check_length(self, text: str) -> None:
        if text.count("\n") - self._cut_lines > MAX_LINES:
            limit = f"the limit of {MAX_LINES:,} lines"
            raise MatrixError(f"{self.place} has more than {limit}. Trim it.")

    @functools.cached_property
    def lines(self) -> dict[int, str]:
        """Those that no reader has taken, by their number. None is blank."""
        self._check_length(self.text)
        every = enumerate(_PADDING.sub(" " * 64, self.text).split("\n"), start=1)
        return {
            n: line.rstrip() for n, line in every if line.strip() and not is_fence_or_prompt(line)
        }

    def matches(self, pattern: re.Pattern[str]) -> Iterator[tuple[int, re.Match[str]]]:
        """The lines that are wholly this, but for their indentation."""
        for number, line in list(self.lines.items()):
            if len(line) <= MAX_LINE_LENGTH and (found := pattern.fullmatch(line.strip())):
                yield number, found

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
        """For JSON, which is read before any line is and has no limit on its lines."""
        count = self.text.count("\n", start, end)
        self.text = self.text[:start] + "\n" * count + self.text[end:]
        self._cut_lines += count

    def consume_matches(self, pattern: re.Pattern[str]) -> list[re.Match[str]]:
        found = dict(self.matches(pattern))
        self.consume_lines(found)
        return list(found.values())

    def consume_single_match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """A line that a tool prints once in a run. Two that differ are two runs."""
        found = list(self.matches(pattern))
        for number, other in found[1:]:
            if other.groups() != found[0][1].groups():
                raise self.error(number, "this is a second result. Keep one in each file.")
        self.consume_lines(number for number, _ in found)
        return found[0][1] if found else None

    def error(self, number: int, text: str) -> MatrixError:
        return MatrixError(f"{self.place}:{number}: {text}")


# Adds what it recognises to the result, and says whether there was any.
PasteReader = Callable[[PastedText, PastedResult], bool]


def set_timing_tool(tool: str, paste: PastedText, pasted: PastedResult) -> None:
    if pasted.tool != tool and (pasted.tool or pasted.ms):
        raise MatrixError(
            f"{paste.place} has times from both {pasted.tool or pasted.kinds[-1]} and {tool}. "
            "Keep one tool's in each file."
        )
    pasted.tool = tool
    pasted.model = _model_given_to(tool, paste.text)


def _model_given_to(tool: str, text: str) -> str:
    for command in re.finditer(rf"{re.escape(tool)}(?:\.exe|\.py)?\"? (.{{1,2000}})", text):
        for word in command[1].split():
            if not word.startswith("--save") and (found := _MODEL.fullmatch(word)):
                return found[1]
    return ""


def concurrency_label(requests: float) -> str:
    """Tools choose the number to suit the machine, so only one against several is other work."""
    return "several" if requests > 1.5 else "one"


def operator_from_node_name(name: str) -> str:
    """Exporters name a node after its operator: `Slice_19`, `/model.0/conv/Conv`."""
    found = _OPERATOR.search(name)
    return found[1] if found else ""


def truncate_layer_name(name: str, operator: str, width: int) -> str:
    """Long names often begin alike, so what is left of them is told apart by the operator."""
    return f"{name[:width]}... {operator[:16]}".rstrip()
