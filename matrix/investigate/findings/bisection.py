"""Defines the result of `matrix bisect`."""

from typing import ClassVar, Literal

from matrix.compare.summary import Difference, FunctionGap
from matrix.investigate.findings.base import InvestigationResult, MeasuredRatio
from matrix.results.samples import StoredModel

VersionKind = Literal["release", "commit", "image"]
StepResult = Literal["good", "bad", "skipped"]


class BisectionStep(StoredModel):
    """One trial of a version, which is a release, a commit's id or an image's name."""

    version: str
    result: StepResult
    reason: str | None = None


class CommitDescription(StoredModel):
    """A commit as a report shows it. The author is left out, because reports are shared."""

    id: str
    date: str
    subject: str


class ChangedRequirement(StoredModel):
    """A package that two commits require differently. None means that it is not listed."""

    package: str
    baseline: str | None = None
    candidate: str | None = None


class CommitDiff(StoredModel):
    """An excerpt of the diff between the last good and the first bad commit."""

    # The slow function, or its caller, that the excerpt shows. None if the commit touches neither.
    function: str | None = None
    text: str
    omitted_lines: int = 0
    # The first of the changed files, and the number of all of them.
    files: list[str]
    file_count: int


class Bisection(InvestigationResult):
    """The first release, commit or image that changed the speed or the outputs."""

    file_name: ClassVar[str] = "bisect.json"

    kind: VersionKind = "release"
    # The name of the package, the repository or the image.
    package: str
    good: str
    bad: str
    change: Literal["slower", "faster", "outputs"] | None = None
    gap: MeasuredRatio
    last_good: str | None = None
    first_bad: str | None = None
    step: MeasuredRatio | None = None
    # Whether the step is only a part of the gap, so that other versions hold the rest.
    is_spread: bool = False
    # Versions inside the last step that could not be run. Any of them may contain the change.
    skipped_between: list[str] = []
    # Other loaded packages, or Python, whose version also changed in the last step.
    also_changed: list[Difference] = []
    # The trials in order. A later trial of a version replaces an earlier one.
    probes: list[BisectionStep] = []
    # The ends and the tried versions, from good to bad.
    versions: list[str] = []
    # The functions that hold the gap between the ends.
    functions: list[FunctionGap] = []
    # The commits that other fields name, oldest first.
    commits: list[CommitDescription] = []
    diff: CommitDiff | None = None
    changed_requirements: list[ChangedRequirement] = []
    newest: str | None = None
    # Whether the newest release still has the change.
    newest_shows_it: bool | None = None
    newest_gap: MeasuredRatio | None = None
    # The first node whose values differ, or the reason why no node is named.
    first_divergence: str | None = None
    no_divergence: str | None = None
    # Why no version is named.
    reason: str | None = None

    @property
    def confirmed_commits(self) -> list[str]:
        ends = (self.last_good, self.first_bad) if self.kind == "commit" else ()
        return list(filter(None, ends))

    @property
    def followed_speed(self) -> bool:
        return self.change in ("slower", "faster")
