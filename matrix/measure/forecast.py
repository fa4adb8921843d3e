"""Tells the user how long the first launches will take, and whether they fit the budget."""

from dataclasses import dataclass

from matrix.compare.verdict import INTERIM_ANALYSES
from matrix.progress import Progress
from matrix.results.samples import WorkerStart

_MIN_ANNOUNCED_SECONDS = 20
_CORRECTION_FACTOR = 1.3


@dataclass(frozen=True)
class LaunchCost:
    """The time that each part of a launch round (one launch per environment) takes, in seconds."""

    starting: float = 0
    # The timed rounds. In each, every environment runs one block of inferences.
    rounds: float = 0
    layers: float = 0
    # Any other time that counts against the budget.
    other: float = 0


def loading_seconds(start: WorkerStart) -> float:
    return ((start.load_ms or 0) + sum(start.first_pass_ms)) / 1e3


class DurationForecast:
    """Estimates the time up to the first interim analysis, and prints a note if that is long."""

    def __init__(
        self, budget: float, counts_starts: bool, progress: Progress, is_strict: bool = False
    ) -> None:
        """With `is_strict`, the budget counts everything and can stop the first launches too."""
        self._is_strict = is_strict
        self._budget = budget
        self._counts_starts = counts_starts or is_strict
        self._progress = progress
        self._announced_seconds = 0.0
        self._has_warned = False

    def announce(self, launch: LaunchCost, groups: float) -> None:
        """Prints the forecast. A later call prints again only if the forecast was far off.

        A group is the environments that are measured together, and `launch` is the cost of one
        launch of the current group. `groups` is the size of the whole run, counted in such groups.
        The number is fractional if the groups differ in size.
        """
        launches = INTERIM_ANALYSES[0] * groups
        total = launches * (launch.starting + launch.rounds + launch.layers + launch.other)
        counted = total - (0 if self._counts_starts else launches * launch.starting)
        overruns = counted > self._budget * 1.1
        has_changed = (
            not self._announced_seconds / _CORRECTION_FACTOR
            <= total
            <= self._announced_seconds * _CORRECTION_FACTOR
        )
        is_long = max(total, self._announced_seconds) > min(_MIN_ANNOUNCED_SECONDS, self._budget)
        if not (has_changed and is_long) and not (overruns and not self._has_warned):
            return
        text = f"The first {INTERIM_ANALYSES[0]} launches will take about {total:.0f} s"
        text += ", by a new estimate." if self._announced_seconds else "."
        if overruns and self._is_strict:
            text += (
                f" The budget of {self._budget:g} s may end before them, and fewer launches give "
                "no verdict."
            )
        elif overruns and counted - launches * launch.layers < self._budget:
            text += (
                f" This time cannot fit the budget of {self._budget:g} s, so layers are timed "
                "more than once only if there is a gap to explain."
            )
        elif overruns:
            text += (
                f" Of this time, {counted:.0f} s count and cannot fit the budget of "
                f"{self._budget:g} s. These launches still run, because fewer give no verdict."
            )
        elif total > self._budget:
            text += f" The budget leaves out the {total - counted:.0f} s of starting and loading."
        self._announced_seconds, self._has_warned = total, self._has_warned or overruns
        self._progress.note(text)
