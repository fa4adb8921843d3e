"""Defines the parts of a report that every format can lay out. They hold plain, unescaped text."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum


class SectionLabel(StrEnum):
    """The section labels that a format orders or treats specially. Other labels are allowed too."""

    FAILED = "Failed"
    SKIPPED = "Skipped"
    OUTPUTS = "Outputs"
    UPGRADE = "Upgrade"
    CAUSE = "Cause"
    FIX = "Fix"
    SECURITY = "Security"
    # The effect of each axis, which is a setting that the spec varies.
    AXIS = "Effect"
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
    # A secondary table is folded on a page, and is the first to be dropped from a terminal.
    is_secondary: bool = False


@dataclass(frozen=True)
class ReportLine:
    text: str
    # Figures that follow the text, and line up with those of the other lines.
    cells: tuple[str, ...] = ()
    # Code or a command, which the reader copies unchanged.
    code: str = ""
    # The code is a diff, whose lines are never wrapped as a command is.
    is_diff: bool = False


@dataclass(frozen=True)
class ReportSection:
    """The lines under one label, such as Where or Fix. The first line is the most important."""

    label: str
    lines: list[ReportLine]
    # The number of further lines that appear only in the details.
    omitted_count: int = 0
    # What one line is, for the remark that counts the lines that are not shown.
    entry_noun: str = "line"


@dataclass(frozen=True)
class FirstScreen:
    """The content that a report shows first, independent of the format."""

    # The headline, then the sentences that qualify the headline.
    sentences: list[str]
    sections: list[ReportSection]
    tables: list[ReportTable] = field(default_factory=list)
    # Steps that only the run's author can take. Only the terminal shows them.
    author_advice: list[ReportLine] = field(default_factory=list)
    # Steps that any reader can take. A page or a ticket shows them instead of `author_advice`.
    next_steps: list[ReportLine] = field(default_factory=list)
    # Figures that follow the first sentence. Each format separates the two in its own way.
    figures: str = ""
    # A sentence that a page or a ticket puts first. The terminal leaves this sentence out.
    conclusion: str = ""
    # Sections that the reader must see before the sentences.
    warnings: list[ReportSection] = field(default_factory=list)

    def split_next_steps(self) -> tuple[list[ReportLine], list[ReportSection]]:
        """Returns the lines of the section Next, and all the other sections."""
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
    """Returns a list with one section, or an empty list if there are no lines."""
    present = [ReportLine(line) if isinstance(line, str) else line for line in lines if line]
    return [ReportSection(label, present)] if present else []
