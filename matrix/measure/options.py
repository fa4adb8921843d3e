"""Defines the options that control how much is measured, and the clock for the time budget."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from matrix.compare.verdict import INTERIM_ANALYSES
from matrix.metrics import METRICS
from matrix.results.run_folder import RunFolder


@dataclass(frozen=True)
class MeasureOptions:
    """Sets how much the scheduler measures. Investigations use cheaper values than a run."""

    # Seconds for the whole run, not counting the time to start and load a model's workers. None
    # means DEFAULT_SECONDS_PER_ENVIRONMENT for each environment and workload.
    budget: float | None = None
    seed: int = 0
    # Whether to time layers, and to sample native code when there is a gap.
    layers: bool = True
    # Whether probes also get their extra launches after the verdict `inconclusive`.
    probes_inconclusive: bool = True
    # Whether a server is started once more, untimed, to find its models and their options.
    inspects_models: bool = True
    # Whether the timed server itself runs with the hooks, which saves that second start.
    reads_models_back: bool = False
    # The bytes that a server needed in an earlier experiment. With this figure, the first launch
    # need not start one server before the others.
    known_peak: int | None = None
    # Whether to measure a second copy of the baseline, whose difference from the first shows noise.
    control: bool = True
    # Whether a server's blocks are checked against a sustained run, a long load without a pause.
    checks_sustained_load: bool = True
    # The measurement only guides a search, and no conclusion rests on the result.
    screening: bool = False
    # A search has predicted that the candidate is faster. Every launch after the first interim
    # analysis is then analysed too, and measuring stops once a large gain is ruled out.
    confirms_gain: bool = False
    # An upgrade is a pair of environments that differ only in older and newer versions. With this
    # option, measuring continues until each upgrade has a verdict, also between two candidates.
    upgrades: bool = False
    max_launches: int = INTERIM_ANALYSES[-1]
    # The rounds in each launch. With None, the gap and the noise decide the number.
    rounds: int | None = None
    # The seconds left of a budget that the user has set. The launches of a program or a server
    # stay within this, with their starts.
    limit: float | None = None
    # The frames that a program runs in each launch. With None, a pilot launch decides the number.
    frames: int | None = None
    # A launch of a program also stops this many seconds after its start-up.
    steady_seconds: float | None = None
    # The `FrameLead` of a program. With None, the first launch decides it.
    lead: str | None = None
    # Measuring also stops once the gap cannot be larger than this log ratio.
    small_enough_gap: float = 0
    clock: Callable[[], float] = time.monotonic


def budget_clock(run: RunFolder, options: MeasureOptions) -> float:
    """Returns the time on a clock that stands still while workers start and load."""
    return options.clock() - run.manifest.starting_seconds


@contextlib.contextmanager
def excluded_from_budget(run: RunFolder, options: MeasureOptions) -> Iterator[None]:
    """Keeps the time in this block out of the budget, unless the metric is about start-up.

    A GPU worker takes seconds to load, which could use up the budget before anything is timed.
    """
    began = options.clock()
    try:
        yield
    finally:
        if not METRICS[run.manifest.metric].is_startup_metric:
            run.manifest.starting_seconds += options.clock() - began
