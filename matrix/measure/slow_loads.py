"""How a run saves time on a model that loads slowly. docs/method.md has the reasons."""

import math
import statistics

from matrix.measure.rounds import RoundsEstimate
from matrix.metrics import Metric
from matrix.work.recorder import WorkerRecorder

_SLOW_LOAD_MS = 250
# Load times that are further apart in the first launch are timed again, to confirm the gap.
_LOAD_GAP = math.log(1.25)
# Loading can take more memory than the loaded model.
_HEADROOM = 2
# In tolerances. Four launches show a gap this large without a control's help.
_LARGE_GAP = 8


def is_slow_to_load(first_load_ms: list[float]) -> bool:
    return statistics.fmean(first_load_ms or [0]) >= _SLOW_LOAD_MS


def can_load_together(members: list[WorkerRecorder]) -> bool:
    """Whether loading side by side can change nothing but the time that it takes."""
    sides = [member.subject.settings for member in members]
    # A compiler may choose its kernels by timing them, and a GPU's memory is told apart by turns.
    if any(own.program_or_command or own.in_browser or own.uses_gpu for own in sides):
        return False
    if any(own.runtime.compiles_at_load(own) for own in sides):
        return False
    needed = _HEADROOM * sum(member.start.peak or math.inf for member in members)
    return all((member.status["free"] or 0) > needed for member in members)


def needs_load_times(first_load_ms: list[float], metric: Metric) -> bool:
    """Whether every load must be timed, and so must run alone."""
    if metric.is_startup_metric or not all(first_load_ms):
        return True
    return math.log(max(first_load_ms) / min(first_load_ms)) > _LOAD_GAP


def gaps_are_large(needs: list[RoundsEstimate] | None) -> bool:
    return bool(needs) and all(
        n.has_gap and abs(n.gap_in_tolerances) >= _LARGE_GAP for n in needs or ()
    )
