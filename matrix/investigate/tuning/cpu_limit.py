"""Measures two fixes for a gap that a CPU limit causes: fewer threads, and a higher limit."""

import contextlib
import math

from matrix.compare.series import ResultSeries
from matrix.errors import EnvironmentFailure
from matrix.investigate.experimenter import Experimenter, OutOfBudget
from matrix.investigate.findings.tuning import CpuLimitFixes, MeasuredLimit, TuningResult
from matrix.investigate.setting_origins import SettingOrigins
from matrix.investigate.tuning.confirmation import Confirmation
from matrix.investigate.tuning.search import HalvingSearch
from matrix.investigate.tuning.trials import MeasuredTrials, first_launch
from matrix.progress import Progress
from matrix.spec.environment import Environment

_LIMITS = (0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_MAX_LIMITS_TRIED = 3
_LAUNCHES_PER_LIMIT = 2
# A limit closes the gap if it leaves no more than this share of the gap, or the tolerance.
_REMAINING_SHARE = 0.15
# The search for a thread count gets this many launches.
_SEARCH_LAUNCHES = 4


def _best_threads(
    trials: MeasuredTrials, tolerance: float, progress: Progress
) -> TuningResult | None:
    trials.limit_to_launches(_SEARCH_LAUNCHES)
    search, result = HalvingSearch(trials, tolerance).run(), TuningResult()
    # A search that is cut short is intended here, and `matrix tune` does the full search.
    search.ran_out = False
    Confirmation(trials, result, progress).conclude(search)
    return result if result.changes else None


def _limit_fix(slow: Environment, cpus: float, ratio: float | None) -> MeasuredLimit:
    text = SettingOrigins(slow).fix("cpus", f"{cpus:g}") or f"Set cpus to {cpus:g}"
    return MeasuredLimit(cpus=cpus, ratio=ratio, text=text)


def _smallest_limit(
    trials: MeasuredTrials, fast: Environment, busy_cores: float, log_gap: float, tolerance: float
) -> MeasuredLimit | None:
    """Tries limits near `busy_cores`, the number of cores that the fast side keeps busy."""
    allowed_gap = max(math.log1p(tolerance), _REMAINING_SHARE * log_gap)
    slow, highest = trials.target, fast.settings.cpus or trials.observation(()).allowed_cores
    limits = sorted(
        limit for limit in {*_LIMITS, highest} if (slow.settings.cpus or 0) < limit <= highest
    )
    # The fast side's own limit is the reference, so a trial of that limit would only measure noise.
    limits = [limit for limit in limits if limit != fast.settings.cpus]
    # Only the limit differs from the slow side, so another cause does not affect the result.
    reference = slow.with_changes("without the limit", {"cpus": fast.flat_settings.get("cpus")})
    position = min(range(len(limits)), key=lambda n: abs(limits[n] - busy_cores), default=0)
    tried: set[int] = set()
    smallest = None
    with contextlib.suppress(OutOfBudget):
        while (
            0 <= position < len(limits) and position not in tried and len(tried) < _MAX_LIMITS_TRIED
        ):
            tried.add(position)
            value = f"{limits[position]:g}"
            raised = slow.with_changes(f"cpus={value}", {"cpus": value})
            if not trials.can_afford(2 * _LAUNCHES_PER_LIMIT):
                break
            # The slow side's few frames would end within one quota period, and so escape the limit.
            result = trials.screen(
                [reference, raised], launches=_LAUNCHES_PER_LIMIT, speedup=math.exp(log_gap)
            )
            gap = result.estimate(raised.name)
            if (
                gap is None
                or result.series[raised.name].fingerprint.facts.get("cgroup.cpus") != value
            ):
                break
            if closes := gap <= allowed_gap and not result.outputs_differ(raised.name):
                smallest = _limit_fix(slow, limits[position], math.exp(gap))
            position += -1 if closes else 1
    if limits and position == len(limits) and fast.settings.cpus:
        return _limit_fix(slow, fast.settings.cpus, None)
    return smallest


def measure_limit_fixes(
    experimenter: Experimenter,
    fast: tuple[Environment, ResultSeries],
    slow: tuple[Environment, ResultSeries],
    log_gap: float,
    progress: Progress,
) -> CpuLimitFixes:
    """Returns the fixes that could be measured within the budget. Each side has its launches."""
    tolerance, figures = slow[1].run.manifest.tolerance, fast[1].measurement
    trials = MeasuredTrials(experimenter, *slow, ["threads"], progress)
    fixes = CpuLimitFixes()
    with contextlib.suppress(OutOfBudget, EnvironmentFailure):
        # The earlier launches of a server do not show where its models are opened.
        if (target := slow[0]).settings.server:
            series = first_launch(experimenter, target).series[target.name]
            trials = MeasuredTrials(experimenter, target, series, ["threads"], progress)
        fixes.threads = _best_threads(trials, tolerance, progress)
    progress.note("Looking for the smallest CPU limit that closes the gap")
    busy_cores = (figures.cpu_ms or 0) * figures.fps / 1e3
    fixes.limit = _smallest_limit(trials, fast[0], busy_cores, log_gap, tolerance)
    return fixes
