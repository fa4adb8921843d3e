"""Runs the launches of a search: builds each combination's environment, measures and checks it."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import replace

from matrix.compare.series import ResultSeries, compare_series_outputs
from matrix.compare.verdict import INTERIM_ANALYSES
from matrix.engines.tuning import ChangeKind
from matrix.errors import EnvironmentFailure, MatrixError
from matrix.investigate.experimenter import Experimenter, ExperimentResult, largest_peak
from matrix.investigate.tuning.candidate import (
    Combination,
    Remedy,
    TuningCandidate,
    merge_remedies,
)
from matrix.investigate.tuning.changes import propose_changes
from matrix.investigate.tuning.observation import Observation
from matrix.investigate.tuning.remedies import with_remedy
from matrix.investigate.tuning.search import ChangesFailed
from matrix.measure import rounds
from matrix.measure.frame_windows import WHOLE_RUN
from matrix.measure.free_runs import TIME_MARGIN
from matrix.measure.options import MeasureOptions
from matrix.metrics import METRICS
from matrix.progress import Progress
from matrix.results.samples import ProgramPhase
from matrix.spec.environment import Environment
from matrix.work import work_kind

# How long each environment is timed in one launch. A shorter launch would measure saved-up quota.
_TIMED_SECONDS = 1.0
# After a slow start, longer timing reduces the noise more cheaply than another launch does.
_TIMED_SHARE_OF_START, _MAX_TIMED_SECONDS = 1 / 5, 3.0
# A program that is this many times slower than expected is stopped early.
_SLOW_FACTOR = 3
_MIN_FRAMES = 3
# A program that ends after fewer frames or milliseconds is timed as a whole.
_STEADY_FRAMES, _STEADY_MS = 5, 300
# The usual noise of one paired launch, with and without taking turns in blocks.
_BLOCK_NOISE, _FREE_RUN_NOISE = 0.03, 0.06
# A candidate that needs this many times the usual launch, and this many seconds, is hanging.
_HANG_FACTOR, _HANG_SECONDS = 5, 15
# A control is used in the confirmation if a launch takes less than this.
_CHEAP_LAUNCH_SECONDS = 1.5
# The confirmation gets this share of the budget, and at least its first interim analysis.
_CONFIRMATION_SHARE = 1 / 3
# An undecided confirmation may exceed the default budget until each side has this many launches.
# Every launch is analysed, so the maximum also limits the chance of a false gain.
_GUARANTEED_CONFIRMATION, _MAX_CONFIRMATION = 8, 16
# In the confirmation, the sustained load of both servers takes about as long as one more launch.
_SERVER_EXTRA_LAUNCHES = 1
# Including start-up and the report, `tune` then ends within two minutes.
_DEFAULT_SECONDS = 105
# If the work is slow to start, the essential steps get time for this many launches.
ESSENTIAL_LAUNCHES = 18
# The budget of a short search with its confirmation, and the launches that the confirmation gets.
_SHORT_SECONDS, _SHORT_CONFIRMATION_LAUNCHES = 20, 10


def first_launch(experimenter: Experimenter, target: Environment) -> ExperimentResult:
    """Launches the deployment once as it is. Raises EnvironmentFailure if it does not run."""
    options = MeasureOptions(
        layers=False,
        reads_models_back=True,
        control=False,
        screening=True,
        max_launches=1,
        rounds=rounds.MIN_ROUNDS,
        frames=WHOLE_RUN,
        steady_seconds=2 * _TIMED_SECONDS,
    )
    result = experimenter.run_trial([target], options)
    if target.name not in result.series:
        raise EnvironmentFailure(
            f"{target.name} failed: {result.failure(target.name)} "
            f"The log is in {result.run.folder}."
        )
    return result


def _failure(result: ExperimentResult, name: str) -> str:
    """Returns a failure's first sentence. The advice after it is for work that never ran."""
    return (result.failure(name) or "the launch did not finish").partition(". ")[0].rstrip(".")


def _failed_requests(series: ResultSeries) -> int:
    blocks = (block for launch in series.launches for block in launch.blocks)
    return sum(block.requests.errors for block in blocks if block.requests)


class MeasuredTrials:
    """Implements `Trials` with real launches, and keeps track of the time that they take."""

    def __init__(
        self,
        experimenter: Experimenter,
        target: Environment,
        series: ResultSeries,
        kinds: Iterable[ChangeKind],
        progress: Progress,
    ) -> None:
        """`series` holds the earlier launches of `target`, the deployment as it is."""
        self._experimenter = experimenter
        self.target = target
        self.folder = experimenter.folder
        self._kinds = list(kinds)
        self._progress = progress
        self._series: dict[frozenset[TuningCandidate], ResultSeries] = {frozenset(): series}
        # The position of the remedy in use, for each candidate whose first remedy had no effect.
        self._remedy_positions: dict[TuningCandidate, int] = {}
        self._outputs_repeat = series.fingerprint.repeatable
        # Why a candidate cannot be used.
        self.reasons: dict[TuningCandidate, str] = {}
        self._search_launches: int | None = None
        self._spent_seconds = 0.0
        self._launch_seconds: list[float] = []
        settings = target.settings
        self._start_together = work_kind(settings).starts_in_parallel and not settings.uses_gpu
        self._record_cost(series)
        self.budget = experimenter.budget or max(
            _DEFAULT_SECONDS, ESSENTIAL_LAUNCHES * self.launch_seconds
        )
        launch = series.launches[-1]
        start_ms = launch.start.free.startup_ms if launch.start.free else launch.start.load_ms
        self._timed_seconds = min(
            _MAX_TIMED_SECONDS, max(_TIMED_SECONDS, (start_ms or 0) / 1e3 * _TIMED_SHARE_OF_START)
        )
        is_brief = launch.frames < _STEADY_FRAMES or launch.steady_ms < _STEADY_MS
        self._runs_freely = bool(launch.start.free)
        # Every launch of such a program runs to its end.
        self._ends = launch.has_ended and (is_brief or launch.steady_ms < 2e3 * _TIMED_SECONDS)
        is_whole = self._ends and is_brief and METRICS[series.run.manifest.metric].is_warm_time
        self.phase: ProgramPhase | None = None
        if self._runs_freely:
            self.phase = "whole" if is_whole else "steady"

    def _record_cost(self, series: ResultSeries) -> None:
        manifest = series.run.manifest
        experimenter = self._experimenter
        seconds = (
            experimenter.counted_seconds(manifest) if experimenter.budget else manifest.seconds
        )
        self._spent_seconds += seconds
        # The scheduler's own budget never counts the loading, so it gets only the other share.
        self._timed_share = (manifest.seconds - manifest.starting_seconds) / (seconds or 1)
        if self._start_together and len(manifest.environments) == 1:
            # In any comparison, at least two servers share the wait for a start.
            seconds -= manifest.starting_seconds / 2
        self._launch_seconds.append(seconds / len(manifest.environments) / len(series.launches))

    @property
    def launch_seconds(self) -> float:
        """The usual cost of one launch of one environment."""
        return statistics.median(self._launch_seconds[-3:])

    @property
    def _confirmation_launch_seconds(self) -> float:
        """The cost of one launch in the confirmation, where only two servers start together."""
        return max(self.launch_seconds, self._launch_seconds[0] * self._start_together)

    @property
    def seconds_left(self) -> float:
        return min(self.budget - self._spent_seconds, self._experimenter.seconds_left)

    def limit_to_launches(self, count: int) -> None:
        """Gives the search this many launches, and the confirmation only a short time."""
        self._search_launches = count
        self.budget = self._spent_seconds + max(
            _SHORT_SECONDS, (count + _SHORT_CONFIRMATION_LAUNCHES) * self.launch_seconds
        )

    def can_afford(self, launches: int) -> bool:
        """Returns whether the launches fit into the budget that the user has set."""
        return launches * self.launch_seconds <= self._experimenter.seconds_left

    @property
    def expected_noise(self) -> float:
        return _FREE_RUN_NOISE if self._runs_freely else _BLOCK_NOISE

    def launches_left(self, is_essential: bool) -> int:
        launches = 2 * INTERIM_ANALYSES[0]
        if self._search_launches is not None:
            affordable = math.floor(self.seconds_left / self.launch_seconds) - launches
            return min(affordable, self._search_launches)
        launches += _SERVER_EXTRA_LAUNCHES * self._start_together
        budget = self.budget if is_essential or self._experimenter.budget else _DEFAULT_SECONDS
        reserved = max(launches * self._confirmation_launch_seconds, budget * _CONFIRMATION_SHARE)
        return math.floor((budget - self._spent_seconds - reserved) / self.launch_seconds)

    def _series_of(self, combination: Combination) -> ResultSeries:
        return self._series.get(frozenset(combination)) or self._series[frozenset()]

    def observation(self, combination: Combination) -> Observation:
        series = self._series_of(combination)
        return Observation(self.environment(combination).settings, series)

    def candidates(self, base: Combination) -> list[TuningCandidate]:
        return propose_changes(self.observation(base), self._kinds)

    def remedy(self, candidate: TuningCandidate) -> Remedy:
        # A later race proposes the candidate again, and may give it fewer remedies.
        return candidate.remedies[: self._remedy_positions.get(candidate, 0) + 1][-1]

    def environment(self, combination: Combination) -> Environment:
        name = " + ".join(candidate.label for candidate in combination) or self.target.name
        remedy = merge_remedies(map(self.remedy, combination))
        return with_remedy(self.target, name, remedy, self.folder)

    def _frame_seconds(self, combination: Combination) -> float:
        return max(1e-6, self._series_of(combination).measurement.mean_ms / 1e3)

    def _frames(self, seconds_per_frame: float) -> int:
        frames = max(_MIN_FRAMES, math.ceil(self._timed_seconds / seconds_per_frame)) + 1
        return WHOLE_RUN if self._ends else frames

    def _rounds(self) -> int:
        blocks = self._series_of(()).launches[-1].blocks
        block_seconds = statistics.fmean(block.lanes[0].wall_ns for block in blocks) / 1e9
        affordable = round(self._timed_seconds / block_seconds)
        return max(rounds.MIN_ROUNDS_OVER_BUDGET, min(rounds.DEFAULT_ROUNDS, affordable))

    def _run(self, environments: list[Environment], options: MeasureOptions) -> ExperimentResult:
        result = self._experimenter.run_trial(
            environments, options, self.phase, self._timeout(len(environments))
        )
        if not (baseline := result.series.get(environments[0].name)):
            self._spent_seconds += result.run.manifest.seconds
        else:
            self._record_cost(baseline)
        return result

    def _timeout(self, environments: int) -> float:
        first = self._series_of(())
        factor: float = _HANG_FACTOR
        if self._start_together:
            # Servers that start together share the cores.
            factor = max(factor, 2 * environments / self.observation(()).allowed_cores)
        return max(_HANG_SECONDS, factor * first.run.manifest.seconds / len(first.launches))

    def screen(
        self,
        environments: list[Environment],
        like: Combination = (),
        launches: int = 1,
        speedup: float = 1,
    ) -> ExperimentResult:
        """Runs short launches, whose length suits `speedup` times the speed of `like`."""
        frame_seconds = self._frame_seconds(like) / speedup
        options = MeasureOptions(
            len(environments) * launches * self._timeout(len(environments)),
            layers=False,
            reads_models_back=True,
            known_peak=largest_peak(self._series.values()),
            control=False,
            screening=True,
            max_launches=launches,
            # Faster work has shorter blocks.
            rounds=max(self._rounds(), rounds.MIN_ROUNDS if speedup > 1 else 0),
            frames=self._frames(frame_seconds),
            steady_seconds=None
            if self._ends
            else _SLOW_FACTOR * max(self._timed_seconds, _MIN_FRAMES * frame_seconds),
        )
        return self._run(environments, options)

    def confirm(self, tuned: Environment, chosen: Combination) -> ExperimentResult:
        """Measures `tuned` against the deployment to a verdict, in launches that are all new."""
        # The faster side needs a full window, unless that makes the slower side's launch too long.
        frame_seconds = max(self._frame_seconds(chosen), self._frame_seconds(()) / _SLOW_FACTOR)
        launch_seconds = self._confirmation_launch_seconds
        has_control = launch_seconds < _CHEAP_LAUNCH_SECONDS
        round_seconds = launch_seconds * (2 + has_control)
        guaranteed = INTERIM_ANALYSES[0] if self._experimenter.budget else _GUARANTEED_CONFIRMATION
        seconds = max(self.seconds_left, guaranteed * round_seconds * TIME_MARGIN)
        options = MeasureOptions(
            seconds * self._timed_share,
            layers=False,
            reads_models_back=True,
            known_peak=largest_peak(self._series.values()),
            control=has_control,
            confirms_gain=True,
            max_launches=min(math.floor(seconds / round_seconds), _MAX_CONFIRMATION),
            frames=self._frames(frame_seconds),
        )
        if not has_control:
            # If a start is cheap, more and shorter launches give a verdict sooner.
            least = rounds.MIN_ROUNDS if self.target.settings.server else 0
            options = replace(options, rounds=max(least, self._rounds()))
        return self._run([self.target, tuned], options)

    def missing_changes(self, series: ResultSeries, combination: Combination) -> Combination:
        """Returns the changes that were not read back from these launches."""
        after = Observation(self.target.settings, series)
        return tuple(candidate for candidate in combination if not candidate.is_read_back(after))

    def _reason_to_drop(
        self, result: ExperimentResult, name: str, combination: Combination
    ) -> str | None:
        if name not in result.series or result.estimate(name) is None:
            return f"it failed: {_failure(result, name)}"
        # A failure can take less time than a response, so such a candidate could win the race.
        if _failed_requests(result.series[name]) and not _failed_requests(self._series_of(())):
            return "some requests failed"
        if self._outputs_repeat and result.outputs_differ(name):
            return "the outputs differ"
        missing = self.missing_changes(result.series[name], combination)
        return "the setting was not read back" if missing else None

    def _check_that_outputs_repeat(self, base: Combination, series: ResultSeries) -> None:
        """Notes if two launches of one combination gave different outputs, as a sampler does."""
        earlier = self._series.get(frozenset(base))
        if earlier and compare_series_outputs(earlier, series).outputs == "differ":
            self._outputs_repeat = False

    def _has_another_remedy(self, result: ExperimentResult, name: str, new: Combination) -> bool:
        """Switches to the next remedy of a new change that was not read back, if there is one."""
        missing = self.missing_changes(result.series[name], new) if name in result.series else ()
        for candidate in missing:
            position = self._remedy_positions.get(candidate, 0) + 1
            if position < len(candidate.remedies):
                self._remedy_positions[candidate] = position
                return True
        return False

    def _valid_environments(
        self, combinations: list[Combination]
    ) -> dict[Combination, Environment]:
        environments = {}
        for combination in combinations:
            try:
                environments[combination] = self.environment(combination)
            except MatrixError as error:
                self.reasons[combination[-1]] = f"it cannot be set: {str(error).rstrip('.')}"
        return environments

    def run_round(self, base: Combination, others: list[Combination]) -> list[float | None]:
        added = {other: tuple(c for c in other if c not in base) for other in others}
        labels = ", ".join(candidate.label for new in added.values() for candidate in new)
        self._progress.note(f"Trying {labels}" if labels else "Measuring each change's own effect")
        reference, environments = self.environment(base), self._valid_environments(others)
        result = self.screen([reference, *environments.values()], like=base)
        if base and reference.name not in result.series:
            failure = _failure(result, reference.name)
            self.reasons[base[-1]] = f"it failed in a later launch: {failure}"
            raise ChangesFailed
        if reference.name not in result.series:
            raise EnvironmentFailure(
                f"{reference.name} failed: {result.failure(reference.name)} "
                f"The log is in {result.run.folder}."
            )
        if self._search_launches is not None:
            self._search_launches -= 1 + len(environments)
        self._check_that_outputs_repeat(base, result.series[reference.name])
        gains: dict[Combination, float | None] = {}
        repeated = []
        for other, environment in environments.items():
            name = environment.name
            if not (reason := self._reason_to_drop(result, name, other)):
                self._series[frozenset(other)] = result.series[name]
                gains[other] = -(result.estimate(name) or 0)
            elif self._has_another_remedy(result, name, added[other]):
                repeated.append(other)
            else:
                self.reasons.update(dict.fromkeys(added[other], reason))
        if repeated:
            gains.update(zip(repeated, self.run_round(base, repeated), strict=True))
        return [gains.get(other) for other in others]
