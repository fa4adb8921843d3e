"""Measures the environments that an investigation creates, with one run folder per experiment.

A launch round is one launch in every environment. Within a launch round, a round is one timed block
in every environment. A screening is a short experiment that gives an estimate, not a verdict.
"""

import contextlib
import dataclasses
import itertools
import math
import statistics
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

from matrix.compare import program_verdict
from matrix.compare.series import ResultSeries, compare_series_outputs, judge_series, thresholds_for
from matrix.compare.summary import Agreement
from matrix.compare.verdict import INTERIM_ANALYSES, Judgement, log_ratios, pair_launches
from matrix.errors import EnvironmentFailure, Interrupted, MatrixError, suggest_or_list_choices
from matrix.investigate.findings.base import InvestigationResult
from matrix.launch.connection import LaunchTarget
from matrix.launch.job import MIN_WINDOW_FRAMES
from matrix.launch.supervisor_pool import SupervisorPool
from matrix.machine.lookup import lock_machines, machine_of
from matrix.measure import frame_windows, rounds
from matrix.measure.options import MeasureOptions
from matrix.measure.schedule import DEFAULT_SECONDS_PER_ENVIRONMENT, MAX_GROUP_SIZE
from matrix.measure.session import PreparedSpec, build_and_measure, prepare, warn_about_side_effects
from matrix.metrics import METRICS
from matrix.progress import Progress
from matrix.provision.build import provision
from matrix.provision.plan import resolve_environments
from matrix.results.folder_lock import lock_run_folder
from matrix.results.manifest import RunManifest
from matrix.results.parsing import parse_json_file
from matrix.results.run_folder import MANIFEST_FILE, SAMPLES_FILE, RunFolder
from matrix.results.run_setup import (
    choose_run_folder,
    create_run,
    is_empty_folder,
    require_empty_folder,
    require_writable_results_folder,
    resume_run,
    run_identity_hash,
)
from matrix.results.samples import ProgramPhase
from matrix.spec.environment import Environment
from matrix.spec.load import Spec
from matrix.summarize.run_summary import measured_series
from matrix.work import open_work, work_kind
from matrix.work.base import Work
from matrix.workload.work_files import WorkFiles, WorkFilesBuilder

ResultT = TypeVar("ResultT", bound=InvestigationResult)
# Including start-up and the report, `why` then ends within two minutes if it finds no gap.
_PROGRAM_SECONDS = 113
# An experiment on a program gets time for this many launch rounds, however long they take.
_PROGRAM_LAUNCH_ROUNDS = 12
_SCREENING_NOTE = (
    "This is a short trial of a part of the model, with no control. The trial only guides "
    "the search and proves nothing. Add --resume to continue."
)


class OutOfBudget(Exception):
    """Raised when the investigation's budget does not allow another experiment."""


class InvestigationInterrupted(Interrupted):
    """Raised when an investigation is interrupted before it has a finding."""

    def __init__(self, result: InvestigationResult) -> None:
        super().__init__(f"interrupted with no finding. What was measured is in {result.folder}.")
        self.result = result

    def latest_run(self) -> RunFolder | None:
        """Returns the investigation's main run, or else its last experiment (as in `extract`)."""
        folder = Path(self.result.folder)
        if (folder / MANIFEST_FILE).is_file():
            return RunFolder.open(folder)
        steps = [path.parent for path in folder.glob(f"steps/*/{MANIFEST_FILE}")]
        if not steps:
            return None
        # The last experiment may have been stopped before its first sample.
        run = RunFolder.open(
            max(steps, key=lambda s: ((s / SAMPLES_FILE).exists(), len(s.name), s.name))
        )
        run.manifest.notes.append(_SCREENING_NOTE)
        return run


def choose_workload(names: Iterable[str], requested: str | None) -> str:
    names = list(names)
    if requested and requested not in names:
        raise MatrixError(
            f"there is no workload '{requested}'. {suggest_or_list_choices(requested, names)}"
        )
    return requested or names[0]


def largest_peak(sides: Iterable[ResultSeries]) -> int | None:
    """Returns the most bytes that any launch needed for its start, or None if that is unknown."""
    peaks = (launch.start.peak for side in sides for launch in side.launches)
    return max(filter(None, peaks), default=None)


@dataclasses.dataclass(frozen=True)
class ExperimentResult:
    """The result of one experiment. `series` lacks the environments that failed to build or run."""

    run: RunFolder
    series: dict[str, ResultSeries]
    by_totals: bool = False

    def _pair(self, name: str) -> tuple[ResultSeries, ResultSeries] | None:
        baseline = self.series.get(self.run.manifest.baseline)
        return (baseline, self.series[name]) if baseline and name in self.series else None

    def judgement(self, name: str) -> Judgement | None:
        pair = self._pair(name)
        return (
            judge_series(*pair, self.run.manifest.metric, thresholds_for(self.run))
            if pair
            else None
        )

    def log_ratios(self, name: str) -> list[float]:
        """Returns the log ratio of each launch. Total times are used if the gap is in stalls."""
        pair = self._pair(name)
        launches = pair_launches(pair[0].launches, pair[1].launches) if pair else []
        metric = METRICS[self.run.manifest.metric]
        if phase := self.run.manifest.phase:
            return program_verdict.phase_log_ratios(
                program_verdict.phase_value(phase, metric), launches
            )
        typical, totals = log_ratios(metric, launches)
        return totals if self.by_totals and totals else typical

    def estimate(self, name: str) -> float | None:
        """Returns the mean log ratio of an environment to the baseline, or None without samples."""
        logs = self.log_ratios(name)
        return math.fsum(logs) / len(logs) if logs else None

    def is_nearly_decided(self, name: str) -> bool:
        """Returns whether every launch shows a large gap, although there is no verdict yet."""
        judgement, logs = self.judgement(name), self.log_ratios(name)
        if not (judgement and logs) or judgement.verdict != "inconclusive" or judgement.is_final:
            return False
        return min(logs) > program_verdict.LARGE_GAP or max(logs) < -program_verdict.LARGE_GAP

    def agreement(self, name: str) -> Agreement:
        pair = self._pair(name)
        return compare_series_outputs(*pair) if pair else Agreement(outputs="unchecked")

    def outputs_differ(self, name: str) -> bool | None:
        outcome = self.agreement(name).outputs
        return None if outcome == "unchecked" else outcome == "differ"

    def outputs(self, name: str) -> dict[str, Any]:
        return self.run.outputs(self.series[name].fingerprint) or {}

    def failure(self, name: str) -> str | None:
        record = self.run.environment(name)
        return record.skipped or next(iter(record.failures.values()), None)


class Experimenter:
    """Runs the experiments of one investigation within its budget, and stores the result."""

    def __init__(
        self,
        spec: Spec,
        workload: str,
        name: str,
        out: Path | None,
        progress: Progress,
        resume: bool = False,
    ) -> None:
        """`name` is the investigation's name, which names the folder if `out` is not given."""
        require_writable_results_folder(out)
        self.folder = out or choose_run_folder(f"{spec.path.stem}-{name}", resume)
        self._exit_stack = contextlib.ExitStack()
        self._exit_stack.enter_context(lock_run_folder(self.folder, progress))
        if not (resume and any(self.folder.glob(f"**/{MANIFEST_FILE}"))):
            require_empty_folder(self.folder)
        warn_about_side_effects(spec, progress)
        self._spec = dataclasses.replace(spec, workloads={workload: {}})
        self._workload = workload
        self._progress = progress
        self._supervisors = SupervisorPool(max_idle=MAX_GROUP_SIZE)
        self._began = time.monotonic()
        self._spent_seconds = 0.0
        self._by_totals = False
        self._follows_outputs = False
        # Whether the experiments on a server repeat the sustained runs of the first comparison.
        self.checks_sustained_load = True
        self._lead: str | None = None
        # Until a gap is established, each screening chooses its own number of rounds.
        self._screening_rounds: int | None = None
        # For a program: the phase that has the gap, and the frames that a launch needs to show it.
        self._phase: ProgramPhase | None = None
        self._frames: int | None = None
        self._rule_out_frames = 0
        self._launch_round_seconds = 0.0
        # An experiment that is requested again continues from its stored samples.
        self._steps: dict[tuple[str, bool], Path] = {}
        for path in self.folder.glob(f"steps/*/{MANIFEST_FILE}"):
            manifest = parse_json_file(RunManifest, path)
            self._steps[manifest.identity, manifest.screening] = path.parent
        self.budget = spec.run.budget
        self._starts_use_budget = any(
            work_kind(environment.settings).start_uses_budget for environment in spec.environments
        )
        # The time that the starts of one launch round took from the budget, in the last experiment.
        self._round_start_seconds = 0.0
        # What the first comparison of two servers has shown, which saves starts in later ones.
        self._known_peak: int | None = None
        self._needs_control = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        with self._exit_stack:
            self._supervisors.close()
        if isinstance(error, KeyboardInterrupt) and self.measurement_count:
            seconds = time.monotonic() - self._began
            cost: dict[str, Any] = {"measurements": self.measurement_count, "seconds": seconds}
            raise InvestigationInterrupted(
                InvestigationResult(**self.common_fields(), **cost, interrupted=True)
            ) from error

    @property
    def measurement_count(self) -> int:
        return len(self._steps) + (self.folder / MANIFEST_FILE).is_file()

    def store_result(self, result: ResultT) -> ResultT:
        """Adds the measurement count and the duration to a result, and writes it to the folder."""
        result.measurements, result.seconds = self.measurement_count, time.monotonic() - self._began
        RunFolder.open(self.folder).write(result.file_name, result.model_dump_json(indent=1))
        return result

    def common_fields(self) -> dict[str, Any]:
        """Returns the fields that every `InvestigationResult` has."""
        return {
            "workload": self._workload,
            "metric": self._spec.run.metric,
            "folder": str(self.folder),
        }

    @property
    def seconds_left(self) -> float:
        """What is left of the budget that the user has set, or infinity without one."""
        return (self.budget or math.inf) - self._spent_seconds

    def counted_seconds(self, manifest: RunManifest) -> float:
        """Returns the part of a run's time that counts against a budget that the user has set."""
        return manifest.seconds - (0 if self._starts_use_budget else manifest.starting_seconds)

    def _prepare(self, environments: list[Environment], launches: int = 1) -> PreparedSpec:
        """`launches` is the smallest number of launch rounds that gives a result."""
        needed = max(self._launch_round_seconds, launches * self._round_start_seconds)
        if needed >= self.seconds_left:
            raise OutOfBudget
        spec = dataclasses.replace(
            self._spec, environments=environments, baseline=environments[0].name
        )
        return prepare(spec, self._progress)

    def _measure(
        self,
        prepared: PreparedSpec,
        folder: Path,
        options: MeasureOptions,
        phase: ProgramPhase | None = None,
    ) -> ExperimentResult:
        # The investigation's folder may already hold the folders of its experiments.
        begin = resume_run if (folder / MANIFEST_FILE).is_file() else create_run
        run = begin(folder, prepared.spec, prepared.file_digests)
        run.manifest.screening, run.manifest.phase = options.screening, phase or self._phase
        run.manifest.confirms_gain = options.confirms_gain
        budget_left = self.budget and self.budget - self._spent_seconds
        seconds_before = self.counted_seconds(run.manifest)
        options = dataclasses.replace(
            options,
            budget=min(budget_left or math.inf, options.budget or self._step_seconds),
            # `budget` is this experiment's target. A program or a server stays within `limit`.
            limit=budget_left,
            frames=options.frames or self._frames,
            lead=self._lead,
            seed=self._spec.run.seed + self.measurement_count,
        )
        build_and_measure(prepared, run, self._progress, options, self._supervisors)
        if run.manifest.interrupted:
            raise KeyboardInterrupt
        self._spent_seconds += self.counted_seconds(run.manifest) - seconds_before
        series = measured_series(run, self._workload)
        if self._starts_use_budget and series:
            launches = max(1, *(len(side.launches) for side in series.values()))
            self._round_start_seconds = run.manifest.starting_seconds / launches
        return ExperimentResult(run, series, self._by_totals)

    def work_of(self, environment: Environment) -> WorkFiles:
        return WorkFilesBuilder.files_for(self._spec).make(environment)

    @contextlib.contextmanager
    def start_supervisors(self, environments: list[Environment]) -> Iterator[list[Work]]:
        """Starts a supervisor in each environment, and yields a `Work` that sends it requests.

        A supervisor is the long-lived process that starts workers. The work is not timed, but the
        machines are locked as for a measurement.
        """
        prepared, supervisors = self._prepare(environments), []
        machines = (machine_of(environment.settings) for environment in environments)
        with lock_machines(machines, self._progress) as unreached, contextlib.ExitStack() as stack:
            for failure in unreached.values():
                raise failure
            built = provision(prepared.resolved, self._progress, self._spec.run.registry)
            for environment in environments:
                if isinstance(ready := built[environment.name], EnvironmentFailure):
                    raise ready
                target = LaunchTarget(
                    environment, ready, prepared.work[self._workload, environment.name]
                )
                supervisors.append(open_work(target, self._spec.run.timeout, self._supervisors))
                stack.callback(supervisors[-1].close)
                supervisors[-1].status()
            yield supervisors

    def follow_outputs(self) -> None:
        """Makes later screenings time as little as possible, since only their outputs matter."""
        self._follows_outputs = True
        self._screening_rounds, self._frames, self._phase = (
            rounds.MIN_ROUNDS_OVER_BUDGET,
            MIN_WINDOW_FRAMES,
            None,
        )

    def measure_gap(
        self,
        baseline: Environment,
        candidate: Environment,
        only_outputs: bool = False,
        seconds: float | None = None,
        probes_inconclusive: bool = True,
    ) -> ExperimentResult:
        """Measures the gap itself, with layers. The investigation's reports describe this run."""
        prepared = self._prepare([baseline, candidate])
        default_budget = (
            _PROGRAM_SECONDS if baseline.settings.program else 2 * DEFAULT_SECONDS_PER_ENVIRONMENT
        )
        options = MeasureOptions(
            seconds or self.budget or default_budget, probes_inconclusive=probes_inconclusive
        )
        if only_outputs:
            options = dataclasses.replace(
                options,
                max_launches=INTERIM_ANALYSES[0],
                rounds=rounds.MIN_ROUNDS,
                frames=MIN_WINDOW_FRAMES,
            )
        experiment = self._measure(prepared, self.folder, options)
        if not (only_outputs or self.budget) and experiment.is_nearly_decided(candidate.name):
            self._progress.note("Every launch shows a large gap. Measuring on, for a verdict")
            experiment = self._measure(prepared, self.folder, options)
        for environment in (baseline, candidate):
            if cause := experiment.failure(environment.name):
                can_resume = experiment.run.environment(environment.name).can_resume
                advice = " Add --resume." if can_resume else ""
                raise EnvironmentFailure(
                    f"{environment.name} failed: {cause}{advice} The log is in {self.folder}."
                )
        judgement = experiment.judgement(candidate.name)
        self._by_totals = bool(judgement and judgement.by_totals)
        if self._starts_use_budget:
            self._known_peak = largest_peak(experiment.series.values())
            # The comparison drops its control after one launch if the gap is far above the noise.
            self._needs_control = len(experiment.series[baseline.name].control_launches) != 1
        # Screenings use as many rounds as these launches. Stalls are rare, and need the longest
        # launches.
        counts = [len(launch.blocks) for launch in experiment.series[candidate.name].launches]
        typical = min(rounds.DEFAULT_ROUNDS, statistics.median_high(counts))
        self._screening_rounds = max(counts) if self._by_totals else typical
        pairs = pair_launches(
            *(experiment.series[side.name].launches for side in (baseline, candidate))
        )
        # `start.free` describes how a program ran, and is None for other work. Its `window` is the
        # frame count at which a launch stops.
        if judgement and judgement.phase and (free := pairs[0][0].start.free):
            self._follow_phase(judgement.phase, pairs, free.window)
            # An experiment may change the models, but must divide the run in the same way.
            self._lead = None if free.frame_lead.kind == "model" else free.lead
        return dataclasses.replace(experiment, by_totals=self._by_totals)

    def _follow_phase(
        self, phase: ProgramPhase, pairs: program_verdict.LaunchPairs, window: int
    ) -> None:
        """Makes later launches of a program run only as long as needed to show this phase's gap."""
        is_a_time = METRICS[self._spec.run.metric].is_warm_time
        if phase == "startup":
            window = MIN_WINDOW_FRAMES
        elif phase == "steady" and is_a_time:
            window = frame_windows.window_for_experiments(pairs)
        self._phase, self._frames = phase, window
        self._rule_out_frames = (
            frame_windows.window_for_ruling_out(pairs, window) if phase == "steady" else window
        )
        launch_round_ms = sum(
            launch.elapsed_ms - sum(launch.frame_times_ns[window:]) / 1e6 for launch in pairs[0]
        )
        self._launch_round_seconds = launch_round_ms / 1e3

    @property
    def _step_seconds(self) -> float:
        return max(
            DEFAULT_SECONDS_PER_ENVIRONMENT, _PROGRAM_LAUNCH_ROUNDS * self._launch_round_seconds
        )

    def _step(
        self, environments: list[Environment], options: MeasureOptions, min_environments: int = 2
    ) -> ExperimentResult | None:
        conflict = resolve_environments(environments[:1])[0].build.conflict
        if conflict or len(environments) < min_environments:
            return None
        prepared = self._prepare(environments, min(options.max_launches, INTERIM_ANALYSES[0]))
        identity = run_identity_hash(prepared.spec, prepared.file_digests), options.screening
        folder = self._steps.setdefault(identity, self._new_step_folder())
        options = dataclasses.replace(
            options, checks_sustained_load=self.checks_sustained_load, known_peak=self._known_peak
        )
        return self._measure(prepared, folder, options)

    def _new_step_folder(self) -> Path:
        numbers = itertools.count(self.measurement_count)
        return next(filter(is_empty_folder, (self.folder / "steps" / str(n) for n in numbers)))

    def run_trial(
        self,
        environments: list[Environment],
        options: MeasureOptions,
        phase: ProgramPhase | None = None,
        timeout: float = math.inf,
    ) -> ExperimentResult:
        """Measures in new launches, and never continues from the samples of an earlier experiment.

        `timeout` can shorten the spec's timeout.
        """
        prepared = self._prepare(environments)
        spec = prepared.spec.with_run_settings(timeout=min(timeout, self._spec.run.timeout))
        folder = self._new_step_folder()
        self._steps[str(folder), options.screening] = folder
        return self._measure(dataclasses.replace(prepared, spec=spec), folder, options, phase)

    def make_main(self, trial: ExperimentResult) -> None:
        """Moves a trial's results to the investigation's folder, for the reports to describe."""
        step = trial.run.folder
        self._steps = {key: folder for key, folder in self._steps.items() if folder != step}
        for entry in list(step.iterdir()):
            entry.rename(self.folder / entry.name)
        step.rmdir()

    def screen(self, environments: list[Environment], launches: int) -> ExperimentResult | None:
        """Runs a few launches without a control. The result guides a search but proves nothing."""
        if self._follows_outputs and environments[0].settings.server:
            # Only a second launch shows which fields of a response vary between launches.
            launches = max(launches, 2)
        options = MeasureOptions(
            len(environments) * self._step_seconds,
            layers=False,
            inspects_models=False,
            control=False,
            screening=True,
            max_launches=launches,
            rounds=self._screening_rounds,
        )
        return self._step(environments, options)

    def launch_alone(self, environment: Environment, launches: int) -> ExperimentResult | None:
        """Runs a few launches, whose `log_times` can be compared with those of earlier launches."""
        options = MeasureOptions(layers=False, control=False, screening=True, max_launches=launches)
        return self._step([environment], options, min_environments=1)

    def log_times(self, experiment: ExperimentResult, name: str) -> list[float]:
        """Returns the logarithm of each launch's value, in the phase and frames that show the gap.

        The list is empty except for a program, whose launches never take turns with others.
        """
        if not (self._phase and self._frames and name in experiment.series):
            return []
        metric, launches = METRICS[self._spec.run.metric], experiment.series[name].launches
        values = list(map(program_verdict.phase_value(self._phase, metric), launches))
        if self._phase == "steady" and metric.is_warm_time:
            windows = (launch.frame_times_ns[: self._frames - 1] for launch in launches)
            values = [statistics.fmean(times or [0]) for times in windows]
        return [math.log(value) for value in values if value]

    def confirm(
        self, environments: list[Environment], enough: float = 0
    ) -> ExperimentResult | None:
        """Measures to a full verdict against the first environment.

        Measuring also stops once a gap larger than `enough`, a log ratio, is ruled out.
        """
        options = MeasureOptions(
            layers=False,
            inspects_models=False,
            control=self._needs_control,
            small_enough_gap=enough,
        )
        result = self._step(environments, options)
        if result and any(result.is_nearly_decided(other.name) for other in environments[1:]):
            # A few more launches cost far less than the new search that would follow.
            with contextlib.suppress(OutOfBudget):
                return self._step(environments, options)
        return result

    def rule_out(self, enough: float, environments: list[Environment]) -> ExperimentResult | None:
        """Measures until a gap larger than `enough` is ruled out.

        `enough` is a log ratio. With 0, measuring continues to an ordinary verdict.

        No control is needed. A control guards against a false gap, and this experiment never names
        a cause.
        """
        count = self._screening_rounds if enough else None
        options = MeasureOptions(
            layers=False,
            inspects_models=False,
            control=False,
            rounds=count,
            small_enough_gap=enough,
        )
        if self._frames and self._phase:
            longer = self._rule_out_frames / self._frames
            options = dataclasses.replace(
                options, frames=self._rule_out_frames, budget=self._step_seconds * math.sqrt(longer)
            )
        return self._step(environments, options)
