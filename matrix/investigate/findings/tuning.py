"""Defines the result of `matrix tune`."""

from typing import ClassVar, Literal

from matrix.engines.tuning import ChangeKind
from matrix.investigate.findings.base import Attachment, InvestigationResult
from matrix.results.samples import ProgramPhase, StoredModel

PATCH_FILE = "fix.patch"
TuningOutcome = Literal["gain", "nothing", "noisy", "out_of_budget", "rejected"]


class TunedChange(StoredModel):
    """One recommended change."""

    kind: ChangeKind
    settings: dict[str, str]
    text: str
    # The speed-up that this change adds to the other recommended changes.
    speedup: float | None = None


class TriedChange(StoredModel):
    """A change that the search tried and does not recommend."""

    kind: ChangeKind
    label: str
    # The search's estimate from a few short launches, which is not confirmed.
    speedup: float | None = None
    # Why the change cannot be used.
    reason: str | None = None


class ManualStep(StoredModel):
    """A command or some code that the user must add, because no file of the user can hold it."""

    text: str
    code: str


class SideEffect(StoredModel):
    """A figure of the confirmation, without and with the changes."""

    name: Literal["median", "p99", "max", "cpu", "memory", "startup", "whole"]
    # In milliseconds, or in MiB for memory.
    before: float
    after: float


class TuningResult(StoredModel):
    """The changes that make one environment faster, and their confirmed effect."""

    outcome: TuningOutcome = "nothing"
    # Why no change is recommended, if a change won the search.
    reason: str | None = None
    speedup: float | None = None
    low: float | None = None
    high: float | None = None
    # The metric's value without and with the changes.
    before: float | None = None
    after: float | None = None
    phase: ProgramPhase | None = None
    outputs: Literal["match", "differ", "unchecked"] = "unchecked"
    # The path of the patch. None if no file of the user can hold any of the changes.
    patch: str | None = None
    apply_with: str | None = None
    # The patch's text, without any line that holds a credential.
    diff: str | None = None
    # The patch's file holds a credential, and so is never put into a bundle.
    patch_is_private: bool = False
    # The changes that the patch does not hold.
    by_hand: list[ManualStep] = []
    notes: list[str] = []
    changes: list[TunedChange] = []
    side_effects: list[SideEffect] = []
    tried: list[TriedChange] = []

    @property
    def patch_attachments(self) -> list[Attachment]:
        is_shared = self.patch and not self.patch_is_private
        return [Attachment(PATCH_FILE, is_script=True)] if is_shared else []


class MeasuredLimit(StoredModel):
    """A CPU limit that closes a gap."""

    cpus: float
    # The time with this limit, divided by the time with the fast side's limit or with none. None if
    # this is the fast side's own limit.
    ratio: float | None
    # How to set the limit in the user's files.
    text: str


class CpuLimitFixes(StoredModel):
    """The fixes that `why` measured for a gap that a CPU limit causes."""

    # The thread count that makes the best of the limit.
    threads: TuningResult | None = None
    # The smallest limit that was tried and closes the gap.
    limit: MeasuredLimit | None = None


class Tuning(TuningResult, InvestigationResult):
    """The result of `matrix tune`."""

    file_name: ClassVar[str] = "tune.json"

    baseline: str
    # What one unit of the work is called.
    unit: Literal["inference", "frame", "request"] = "inference"
    # Why a GPU of the machine is not used.
    unused_gpu: list[str] = []
    # A budget in seconds that may settle a noisy or unfinished search.
    advised_budget: float | None = None

    def attachments(self, with_inputs: bool) -> list[Attachment]:
        return self.patch_attachments
