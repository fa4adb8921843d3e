"""Defines the result of `matrix bisect`."""

from typing import ClassVar, Literal

from matrix.compare.summary import Difference
from matrix.investigate.findings.base import InvestigationResult, MeasuredRatio
from matrix.results.samples import StoredModel


class BisectionStep(StoredModel):
    """One release that the search tried."""

    version: str
    result: Literal["good", "bad", "skipped"]
    reason: str | None = None


class Bisection(InvestigationResult):
    """The first release of a package that changed the speed or the outputs."""

    file_name: ClassVar[str] = "bisect.json"

    package: str
    good: str
    bad: str
    change: Literal["slower", "faster", "outputs"] | None = None
    gap: MeasuredRatio
    last_good: str | None = None
    first_bad: str | None = None
    step: MeasuredRatio | None = None
    # Releases inside the last step that could not be run. Any of them may contain the change.
    skipped_between: list[str] = []
    # Other loaded packages, or Python, whose version also changed in the last step.
    also_changed: list[Difference] = []
    # The releases that the search tried.
    probes: list[BisectionStep] = []
    newest: str | None = None
    # Whether the newest release still has the change.
    newest_shows_it: bool | None = None
    newest_gap: MeasuredRatio | None = None
    # The first node whose values differ, or the reason why no node is named.
    first_divergence: str | None = None
    no_divergence: str | None = None
    # Why no release is named.
    reason: str | None = None

    @property
    def followed_speed(self) -> bool:
        return self.change in ("slower", "faster")
