"""Decides how a run can save time on a model that loads slowly. See docs/method.md."""

import math
import statistics

from matrix.measure.rounds import RoundsEstimate
from matrix.metrics import Metric
from matrix.work.recorder import WorkerRecorder

_SLOW_LOAD_MS = 250
# If the first launch's load times differ by more than this, later loads are timed too.
_LOAD_GAP = math.log(1.25)
# Loading can take more memory than the loaded model.
_MEMORY_HEADROOM = 2
# A gap of this many times the tolerance is clear at the first interim analysis. The control, a
# second copy of the baseline that shows the noise, is then not worth its loading time.
_LARGE_GAP = 8


def is_slow_to_load(first_load_ms: list[float]) -> bool:
    return statistics.fmean(first_load_ms or [0]) >= _SLOW_LOAD_MS


def can_load_together(recorders: list[WorkerRecorder]) -> bool:
    """Returns whether the workers can load in parallel without any effect on the results."""
    all_settings = [recorder.target.settings for recorder in recorders]
    # A compiler may choose kernels by timing them. The GPU memory of each worker can be measured
    # only if the workers load one at a time.
    if any(
        settings.user_work or settings.in_browser or settings.uses_gpu for settings in all_settings
    ):
        return False
    if any(settings.runtime.compiles_at_load(settings) for settings in all_settings):
        return False
    needed = _MEMORY_HEADROOM * sum(recorder.start.peak or math.inf for recorder in recorders)
    return all((recorder.status["free"] or 0) > needed for recorder in recorders)


def have_memory_to_start_together(recorders: list[WorkerRecorder], peaks: list[int | None]) -> bool:
    """Returns whether all workers fit in memory, if none needs more than the largest peak."""
    # A GPU's memory is measured only while the workers load one at a time.
    if any(recorder.target.settings.uses_gpu for recorder in recorders):
        return False
    largest = max((peak or math.inf for peak in peaks), default=math.inf)
    needed = _MEMORY_HEADROOM * largest * len(recorders)
    return any((recorder.status["free"] or 0) > needed for recorder in recorders)


def needs_load_times(first_load_ms: list[float], metric: Metric) -> bool:
    """Returns whether every load must be timed, and so must run alone."""
    if metric.is_startup_metric or not all(first_load_ms):
        return True
    return math.log(max(first_load_ms) / min(first_load_ms)) > _LOAD_GAP


def gaps_are_large(estimates: list[RoundsEstimate] | None) -> bool:
    return bool(estimates) and all(
        estimate.has_gap and abs(estimate.gap_in_tolerances) >= _LARGE_GAP
        for estimate in estimates or ()
    )
