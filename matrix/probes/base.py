"""Defines the interface between a probe, the scheduler and the comparison of two environments."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol, TypeVar

from pydantic import ValidationError

from matrix.compare.series import ResultSeries, judge_series, paired_launches, thresholds_for
from matrix.compare.summary import Comparison
from matrix.compare.verdict import Judgement, Thresholds
from matrix.errors import MatrixError
from matrix.protocol import BlockReply, BlockSize
from matrix.results.run_folder import RunFolder
from matrix.results.samples import ProgramPhase, RecordedLaunch, StoredModel
from matrix.work.base import ProbedLaunch, Work
from matrix.work.recorder import WorkerRecorder

# An estimated gap of this many tolerances is worth explaining.
SUSPECTED_GAP = 0.5
RecordType = TypeVar("RecordType", bound=StoredModel)
# Stores one environment's block, given the block's size and the reply of each replica.
StoreBlock = Callable[[WorkerRecorder, BlockSize, list[BlockReply]], None]


class ProbeStage(enum.IntEnum):
    """The point in a launch at which a probe runs. All stages come after the timed rounds.

    The description is the step in which a worker reports its versions, settings and outputs.
    """

    BEFORE_DESCRIPTION = enum.auto()
    # The launch does not count yet, so a launch that counts always has this probe's record.
    AFTER_DESCRIPTION = enum.auto()
    # The launch already counts, even if the run is interrupted during the probe.
    AFTER_COMPLETION = enum.auto()
    # Nothing is timed afterwards, so the probe may reload the work or replace the worker.
    LAST = enum.auto()


class ProbedGroup(Protocol):
    """The view that a probe has of the environments in one launch round."""

    run: RunFolder
    workload: str
    # The launch's number in the comparison, and the number of launches that this group has begun.
    # The two numbers differ in a resumed run.
    launch_number: int
    launches_begun: int
    # The number of timed rounds that this launch was given.
    round_count: int
    # The work has no inferences left in this launch, as when every inference takes a new input
    # shape and all shapes are used.
    has_ended: bool
    # The first inference of each block is timed too, with no warm-up before it.
    skips_warm_up: bool

    @property
    def recorders(self) -> list[WorkerRecorder]:
        """The recorder of each environment. The baseline, if present, comes first."""

    @property
    def explains_gaps(self) -> bool:
        """Whether the run should find out where a gap is, and not only how large the gap is."""

    @property
    def checks_sustained_load(self) -> bool:
        """Whether a server's blocks should be checked against a long load without a pause."""

    @property
    def loads_slowly(self) -> bool:
        """Whether loading takes so long that extra loads should be avoided."""

    @property
    def has_one_survivor(self) -> bool:
        """Whether all environments but one have failed or were skipped."""

    def candidate_gaps(self) -> dict[WorkerRecorder, float]:
        """Returns each candidate's estimated gap to the baseline, in tolerances."""

    def estimated_gaps(self) -> list[float] | None:
        """Returns the gaps of candidates and upgrades, or None if blocks are not paired.

        An upgrade is a pair of environments that differ only in older and newer versions.
        """

    def slowdown_is_likely(self) -> bool:
        """Returns True unless the estimates show that no candidate is noticeably slower."""

    def can_afford_last_stage(self) -> bool:
        """Returns whether the last stage fits in every launch up to the first interim analysis."""

    def block_size(self, recorder: WorkerRecorder) -> BlockSize: ...

    def equalize_inference_counts(self, sizes: dict[WorkerRecorder, BlockSize]) -> None:
        """Sets equal counts in `sizes` for the workers that must run the same inferences."""

    def each(self, action: Callable[[WorkerRecorder], None], shuffled: bool = False) -> None:
        """Calls `action` for each recorder, and removes a recorder whose environment fails."""

    def reload_each(self, action: Callable[[WorkerRecorder], None]) -> None:
        """Works like `each`, for an action that reloads the work. The budget excludes the time."""

    def time_round(self, store: StoreBlock, trims_heap: bool = False) -> None:
        """Times one block in every environment.

        With `trims_heap`, the workers give free heap pages back to the kernel.
        """

    def show_progress(self, activity: str) -> None: ...


@dataclass(frozen=True)
class ComparedPair:
    """Two environments' results, and the verdict on their times."""

    baseline: ResultSeries
    candidate: ResultSeries
    # The launches in which the two environments took turns: the baseline's, then the candidate's.
    launches: tuple[list[RecordedLaunch], list[RecordedLaunch]]
    judgement: Judgement
    thresholds: Thresholds

    @classmethod
    def judged(cls, baseline: ResultSeries, candidate: ResultSeries) -> "ComparedPair":
        """Returns the pair with its verdict on the run's own metric."""
        thresholds = thresholds_for(baseline.run)
        judgement = judge_series(baseline, candidate, baseline.run.manifest.metric, thresholds)
        return cls(baseline, candidate, paired_launches(baseline, candidate), judgement, thresholds)

    @property
    def metric(self) -> str:
        return self.baseline.run.manifest.metric

    @property
    def have_same_model(self) -> bool:
        old, new = (side.fingerprint for side in (self.baseline, self.candidate))
        return old.hashes_of("model") == new.hashes_of("model")


class JudgedGroup(Protocol):
    """The view that a probe has of two environments after the verdict on them."""

    pair: ComparedPair
    # The baseline's recorder, then the candidate's. A record becomes a part of a timed launch.
    recorders: list[WorkerRecorder]
    show_progress: Callable[[str], None]

    def fresh_work(self, recorder: WorkerRecorder) -> Work:
        """Returns an environment's work, ready for a new launch."""

    def launch_plan(self, recorder: WorkerRecorder, phase: ProgramPhase | None) -> ProbedLaunch:
        """Returns the size of a launch that repeats one phase of the timed launches."""

    def can_afford(self, phase: ProgramPhase | None, required_rounds: int) -> bool:
        """Returns whether the required launch rounds fit the time, or else one optional round."""


class Probe:
    """The base class of probes. Each group of environments has a separate instance of each probe.

    A probe sends requests to its module in runner/probes with `Work.ask_probe`, and stores a record
    with `store`. A subclass overrides only the methods that the subclass needs.
    """

    # The key of the probe's records in samples.jsonl.
    key: ClassVar[str]
    stage: ClassVar[ProbeStage] = ProbeStage.AFTER_COMPLETION
    # The probe watches the running work, so a program that has ended must be launched again.
    needs_running_work: ClassVar[bool] = False

    def is_due(self, group: ProbedGroup) -> bool:
        """Returns whether to call `record` in this launch. Applies only to work timed in blocks."""
        return False

    def record(self, group: ProbedGroup) -> None:
        """Runs the probe in the environments of the group."""

    def record_after_free_run(self, recorder: WorkerRecorder) -> None:
        """Runs the probe in one environment, after that environment's timed launch.

        This replaces `record` in a group that has a program. A program runs its own loop (a free
        run), so the environments run one after another and there are no rounds.
        """

    def record_after_verdict(self, group: JudgedGroup) -> None:
        """Runs the probe in extra launches, which are not timed. Experiments leave this out."""

    def store(self, recorder: WorkerRecorder, record: StoredModel) -> None:
        """Appends the record to samples.jsonl, as a part of the recorder's current launch."""
        recorder.record(**{self.key: record})

    def has_recorded(self, launch: RecordedLaunch) -> bool:
        return self.key in launch.records

    def read(self, launch: RecordedLaunch, record_type: type[RecordType]) -> list[RecordType]:
        """Returns the records that `store` has added to a launch."""
        try:
            return [
                record_type.model_validate(record) for record in launch.records.get(self.key, ())
            ]
        except ValidationError as error:
            raise MatrixError(
                f"a '{self.key}' record in samples.jsonl is damaged. Copy the run folder again, "
                "or measure again."
            ) from error

    def add_to_comparison(self, comparison: Comparison, pair: ComparedPair) -> None:
        """Sets fields of the comparison. An undeclared field still appears in the JSON."""

    def close(self) -> None:
        """Ends any process that the probe has started."""
