"""How much measuring is asked for, and the clock that its budget runs on."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from matrix.compare.verdict import INTERIM_ANALYSES
from matrix.metrics import METRICS
from matrix.results.run_folder import RunFolder


@dataclass(frozen=True)
class MeasureOptions:
    # Seconds for the whole run, less the starting and loading of a model's workers.
    # None is the schedule's SECONDS_EACH for each environment and workload.
    budget: float | None = None
    seed: int = 0
    # Also the sampling pass, where there is a gap.
    layers: bool = True
    control: bool = True
    # It steers a search, and concludes nothing.
    screening: bool = False
    # Also settle each upgrade whose old side is not the baseline.
    upgrades: bool = False
    most_launches: int = INTERIM_ANALYSES[-1]
    # None sizes each launch by the gap and the noise.
    rounds: int | None = None
    # What is left of a budget that the user has set. Launches of a program never go past it.
    limit: float | None = None
    # How far a program runs. None has a pilot launch find that out.
    frames: int | None = None
    # It also stops once no gap can be larger than this, as a logarithm.
    small_enough_gap: float = 0
    clock: Callable[[], float] = time.monotonic


def budget_clock(run: RunFolder, options: MeasureOptions) -> float:
    return options.clock() - run.manifest.starting_seconds


@contextlib.contextmanager
def excluded_from_budget(run: RunFolder, options: MeasureOptions) -> Iterator[None]:
    """A GPU's worker takes seconds to load, and would use up the budget without a timing."""
    began = options.clock()
    try:
        yield
    finally:
        if not METRICS[run.manifest.metric].is_startup_metric:
            run.manifest.starting_seconds += options.clock() - began
