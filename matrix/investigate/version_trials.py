"""Decides with few launches whether a version is nearer to the good version or to the bad one.

Such a trial only guides the search. The bisection confirms its answer with a full verdict.
"""

import math
import statistics
from dataclasses import replace

from matrix.errors import MatrixError, UnwritablePathError
from matrix.investigate.cause_search import TargetGap
from matrix.investigate.experimenter import Experimenter, ExperimentResult
from matrix.investigate.findings.bisection import BisectionStep, StepResult
from matrix.investigate.history import History

# A trial ends once one answer is fifty times as likely as the other.
_LOG_ODDS = math.log(50)
# The noise is estimated from only a few launches, so it is never assumed to be below this.
_MIN_DEVIATION = 0.03
# The machine's speed also drifts between experiments, which their own launches do not show.
# This share of a launch's variance is added for the drift, and more launches do not reduce it.
_DRIFT_SHARE = 0.5
# These limits are fractions of the gap, measured from the time of the nearer end.
_MAX_INSIDE, _MAX_OUTSIDE = 0.25, 0.5
_MAX_LAUNCHES_ALONE = 3
_MIN_LAUNCHES_WHEN_UNSURE, _MIN_LAUNCHES_OF_A_RETRY = 2, 3


class VersionTrials:
    """Tries the versions of one history."""

    def __init__(
        self,
        experimenter: Experimenter,
        history: History,
        ends: ExperimentResult,
        gap: TargetGap | None,
    ) -> None:
        """`ends` compares the good and the bad version. Without `gap`, the outputs decide."""
        self._experimenter, self._history = experimenter, history
        self._gap = gap and replace(gap, deviation=max(gap.deviation, _MIN_DEVIATION))
        # The logarithm of each launch's time at the good and the bad end, for a program.
        self._end_times = [experimenter.log_times(ends, name) for name in self._names_of_ends]
        self._may_run_alone = (
            bool(gap)
            and all(times[1:] for times in self._end_times)
            and self._odds_at_an_end(_MAX_LAUNCHES_ALONE) >= _LOG_ODDS
        )
        # The versions whose result rests on their own launches, with no launch of the ends between.
        self._tried_alone: list[BisectionStep] = []

    @property
    def _names_of_ends(self) -> list[str]:
        history = self._history
        return [history.environment_at(end).name for end in (history.good, history.bad)]

    def _odds_at_an_end(self, launches: int) -> float:
        """Returns the log odds that launches give for an end, if they take that end's time."""
        good, bad = map(statistics.median, self._end_times)
        variance = max(
            statistics.fmean(map(statistics.variance, self._end_times)), _MIN_DEVIATION**2
        )
        return (bad - good) ** 2 / (2 * variance * (1 / launches + _DRIFT_SHARE))

    def _result_from_times(self, log_times: list[float]) -> StepResult | None:
        """Compares launches with the earlier launches of the ends. None means unclear."""
        good, bad = map(statistics.median, self._end_times)
        position = (statistics.median(log_times) - good) / (bad - good)
        log_odds = abs(2 * position - 1) * self._odds_at_an_end(len(log_times))
        if log_odds < _LOG_ODDS or not -_MAX_OUTSIDE <= min(position, 1 - position) <= _MAX_INSIDE:
            return None
        return "bad" if position > 0.5 else "good"

    def _try_alone(self, version: str) -> BisectionStep | None:
        """Launches only this version. A program starts slowly, so the ends are not run again."""
        environment = self._history.environment_at(version)
        for launches in range(1, _MAX_LAUNCHES_ALONE + 1):
            experiment = self._experimenter.launch_alone(environment, launches)
            times = self._experimenter.log_times(experiment, environment.name) if experiment else []
            if not times:
                return self._skipped(version, experiment)
            if result := self._result_from_times(times[:launches]):
                self._tried_alone.append(step := BisectionStep(version=version, result=result))
                return step
        return None

    def _skipped(self, version: str, experiment: ExperimentResult | None) -> BisectionStep:
        reason = (
            experiment.failure(experiment.run.manifest.baseline)
            if experiment
            else f"the {self._history.kind} conflicts with the spec"
        )
        return BisectionStep(version=version, result="skipped", reason=reason)

    def _try_between(self, version: str, good: str, bad: str, launches: int) -> BisectionStep:
        """Launches a version in turns with two others, at least `launches` times."""
        environments = list(map(self._history.environment_at, (version, good, bad)))
        before, after = (environment.name for environment in environments[1:])
        while experiment := self._experimenter.screen(environments, launches):
            if not (gap := self._gap):
                if (differ := experiment.outputs_differ(before)) is None:
                    break
                return BisectionStep(version=version, result="bad" if differ else "good")
            if not all(logs := [experiment.log_ratios(before), experiment.log_ratios(after)]):
                break
            # The change is in the half with the larger step. A small step in the other half is
            # ignored. The difference of the two steps has three times the variance of one.
            difference = -sum(map(statistics.median, logs))
            log_odds = 2 * launches * difference * gap.size / (3 * gap.deviation**2)
            is_last = launches >= max(gap.launches, _MIN_LAUNCHES_WHEN_UNSURE)
            if abs(log_odds) >= _LOG_ODDS or is_last:
                return BisectionStep(version=version, result="bad" if log_odds > 0 else "good")
            launches += 1
        return self._skipped(version, experiment)

    def _try(self, version: str, good: str, bad: str, launches: int) -> BisectionStep:
        try:
            step = self._try_alone(version) if self._may_run_alone and launches == 1 else None
            return step or self._try_between(version, good, bad, launches)
        except UnwritablePathError:
            raise
        except MatrixError as error:
            # For example, the commit lacks the script, or its requirements cannot be read.
            return BisectionStep(version=version, result="skipped", reason=str(error))

    def try_version(self, version: str, good: str, bad: str) -> BisectionStep:
        """Tries a version that lies between two versions with known results."""
        return self._try(version, good, bad, 1)

    def try_again(self, version: str) -> BisectionStep:
        """Tries a version with more launches, against the two ends, whose results are certain."""
        launches = max(self._gap.launches if self._gap else 0, _MIN_LAUNCHES_OF_A_RETRY)
        return self._try(version, self._history.good, self._history.bad, launches)

    def distrust_lone_launches(self, result: StepResult) -> list[str]:
        """Stops launching versions alone, and returns the versions that got `result` that way.

        If one such result was wrong, the machine's speed may have changed for the others too.
        """
        doubtful = [step.version for step in self._tried_alone if step.result == result]
        self._may_run_alone, self._tried_alone = False, []
        return doubtful
