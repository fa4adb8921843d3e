"""The pieces that every rendering knows how to lay out. They hold plain, unescaped text."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum


class SectionLabel(StrEnum):
    """The labels of points that a format orders or treats specially. Any other text works too."""

    FAILED = "Failed"
    SKIPPED = "Skipped"
    OUTPUTS = "Outputs"
    UPGRADE = "Upgrade"
    CAUSE = "Cause"
    FIX = "Fix"
    SECURITY = "Security"
    AXIS = "Axis"
    WHERE = "Where"
    CAUTION = "Caution"
    HOW = "How"
    NEXT = "Next"
    ACCEPT = "Accept"
    SCOPE = "Scope"
    HINT = "Hint"


@dataclass(frozen=True)
class ReportTable:
    title: str
    headers: list[str]
    rows: list[list[str]]
    # It is for look-up: folded on a page, and the first to go from a terminal.
    is_secondary: bool = False


@dataclass(frozen=True)
class ReportLine:
    text: str
    # Figures that follow the text, and line up with those of the other lines.
    cells: tuple[str, ...] = ()
    # To be copied as it is.
    code: str = ""


@dataclass(frozen=True)
class ReportSection:
    """The lines under one label, such as Where or Fix. The first matters most."""

    label: str
    lines: list[ReportLine]
    # How many further ones are only in the details.
    omitted_count: int = 0


@dataclass(frozen=True)
class FirstScreen:
    """A report's first screen."""

    # The headline, then what goes with it.
    sentences: list[str]
    sections: list[ReportSection]
    tables: list[ReportTable] = field(default_factory=list)
    # What only the run's author can do. It stays in the terminal.
    author_advice: list[ReportLine] = field(default_factory=list)
    # What any reader can do instead, for a page or a ticket.
    next_steps: list[ReportLine] = field(default_factory=list)
    # Figures that follow the first sentence. Each format separates the two in its own way.
    figures: str = ""
    # A sentence that a page or a ticket puts first. The terminal leaves this sentence out.
    conclusion: str = ""
    # Points that the reader must see before the sentences.
    warnings: list[ReportSection] = field(default_factory=list)

    def split_next_steps(self) -> tuple[list[ReportLine], list[ReportSection]]:
        """Returns the lines of the point Next, and all the other points."""
        steps = [
            line
            for section in self.sections
            if section.label == SectionLabel.NEXT
            for line in section.lines
        ]
        return steps, [section for section in self.sections if section.label != SectionLabel.NEXT]

    def sentences_with_figures(self, separator: str) -> list[str]:
        first, *rest = self.sentences
        return [first + separator + self.figures if self.figures else first, *rest]

    @property
    def document_sentences(self) -> list[str]:
        """The sentences of a page or a ticket. The first sentence is the headline."""
        return list(filter(None, [self.conclusion, *self.sentences_with_figures(": ")]))


def optional_section(label: str, lines: Iterable[ReportLine | str | None]) -> list[ReportSection]:
    """No point where there is nothing to say, so that it can be unpacked into a list."""
    present = [ReportLine(line) if isinstance(line, str) else line for line in lines if line]
    return [ReportSection(label, present)] if present else []
