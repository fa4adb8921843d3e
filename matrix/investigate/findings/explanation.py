"""Defines the result of `matrix explain` and `matrix why`."""

from typing import ClassVar, Literal

from pydantic import field_validator

from matrix.compare.summary import Advice, Agreement, Mechanism
from matrix.investigate.findings.base import Attachment, InvestigationResult, MeasuredRatio
from matrix.investigate.findings.tuning import CpuLimitFixes
from matrix.results.samples import StoredModel


class TestedSettings(MeasuredRatio):
    """Settings that were tested together.

    The ratio is the effect of adding them to the baseline.
    """

    settings: list[str]
    # The effect of removing the settings from the candidate.
    removed: MeasuredRatio | None = None
    reason: str | None = None
    fixes: list[str] = []
    # For each fix, a command or Python code that applies the fix, or None.
    fix_code: list[str | None] = []
    warning: str | None = None
    # Each setting's value on the slower side, and where the value is set.
    origins: list[str] = []
    # When outputs are investigated: whether adding the settings changes the baseline's outputs.
    outputs: Literal["match", "differ"] | None = None

    @field_validator("reason")
    @classmethod
    def _without_old_advice(cls, reason: str | None) -> str | None:
        """Earlier releases stored this advice inside the reason."""
        return reason and reason.removesuffix(". Add --resume")


class UntestedDifference(StoredModel):
    """A difference that no experiment tested, and the reason."""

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
    # For an inconclusive gap: how to get a verdict.
    to_settle: str | None = None
    advice: Advice | None = None
    mechanisms: list[Mechanism] = []
    causes: list[TestedSettings] = []
    # The settings that were ruled out.
    cleared: list[TestedSettings] = []
    unresolved: list[TestedSettings] = []
    # The differences that could not be tested.
    suspects: list[UntestedDifference] = []
    # The ratio that the causes leave unexplained, and its confidence interval.
    unexplained: float | None = None
    unexplained_low: float | None = None
    unexplained_high: float | None = None
    # Set when changed outputs were investigated instead of speed.
    agreement: Agreement | None = None
    first_divergence: str | None = None
    # Why no node is named in `first_divergence`.
    no_divergence: str | None = None
    # Set by `why` if a CPU limit is a cause.
    limit_fixes: CpuLimitFixes | None = None

    def attachments(self, with_inputs: bool) -> list[Attachment]:
        threads = self.limit_fixes.threads if self.limit_fixes else None
        return threads.patch_attachments if threads else []

    @property
    def leaves_a_gap(self) -> bool:
        """Whether causes are named, but leave a gap that is larger than the noise."""
        low, high = self.unexplained_low, self.unexplained_high
        return bool(self.causes and low and high and not low <= 1 <= high)

    @property
    def followed_speed(self) -> bool:
        return not self.agreement
