"""The result of `matrix explain` and `matrix why`."""

from typing import ClassVar, Literal

from pydantic import field_validator

from matrix.compare.summary import Advice, Agreement, Mechanism
from matrix.investigate.findings.base import InvestigationResult, MeasuredRatio
from matrix.results.samples import StoredModel


class TestedSettings(MeasuredRatio):
    """Settings that were tested, or act, together. The ratio is that of adding them to A."""

    settings: list[str]
    # B without them, against B.
    removed: MeasuredRatio | None = None
    reason: str | None = None
    fixes: list[str] = []
    # For each fix, a command or Python that applies it, where there is one.
    fix_code: list[str | None] = []
    warning: str | None = None
    # Each setting as the slower side has it, and where that comes from.
    origins: list[str] = []
    # Where outputs are followed, in place of the ratios: those of A with them, against A's.
    outputs: Literal["match", "differ"] | None = None

    @field_validator("reason")
    @classmethod
    def _without_old_advice(cls, reason: str | None) -> str | None:
        """Earlier releases stored this advice inside the reason."""
        return reason and reason.removesuffix(". Add --resume")


class UntestedDifference(StoredModel):
    settings: list[str]
    baseline: str | None = None
    candidate: str | None = None
    reason: str


class Explanation(InvestigationResult):
    """The settings that cause the gap between two environments, and those that were ruled out."""

    file_name: ClassVar[str] = "explain.json"

    baseline: str
    candidate: str
    gap: MeasuredRatio
    to_settle: str | None = None
    advice: Advice | None = None
    mechanisms: list[Mechanism] = []
    causes: list[TestedSettings] = []
    cleared: list[TestedSettings] = []
    unresolved: list[TestedSettings] = []
    suspects: list[UntestedDifference] = []
    unexplained: float | None = None
    unexplained_low: float | None = None
    unexplained_high: float | None = None
    # Set where it followed changed outputs, not speed.
    agreement: Agreement | None = None
    first_divergence: str | None = None
    # Why no node is named.
    no_divergence: str | None = None

    @property
    def leaves_a_gap(self) -> bool:
        """Whether causes are named, and what they leave unexplained is more than noise."""
        low, high = self.unexplained_low, self.unexplained_high
        return bool(self.causes and low and high and not low <= 1 <= high)

    @property
    def followed_speed(self) -> bool:
        return not self.agreement
