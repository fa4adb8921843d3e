"""A whole run: check, build, measure, and keep what was measured whatever happens."""

import contextlib
import functools
from dataclasses import dataclass
from pathlib import Path

from matrix.errors import EnvironmentFailure
from matrix.launch.archive import runner_archive
from matrix.launch.connection import Target
from matrix.launch.launchers import starter_of
from matrix.launch.supervisors import Supervisors
from matrix.machine.base import Machine
from matrix.machine.lookup import locked, machine_of
from matrix.measure.effort import Effort
from matrix.measure.group import fail
from matrix.measure.schedule import Schedule
from matrix.measure.shards import assign, parse_shard
from matrix.progress import Progress
from matrix.provision.build import provision
from matrix.provision.builds.base import Provisioned
from matrix.provision.plan import Planned, runnable
from matrix.results.begin import (
    Contents,
    folder_for,
    is_empty,
    new_run,
    require_empty,
    require_room,
    resumed_run,
)
from matrix.results.folder_lock import held_folder
from matrix.results.run import Run
from matrix.secrets import HIDDEN, variable_for
from matrix.spec.load import Spec
from matrix.spec.names import require_utf8
from matrix.work import open_work, work_kind
from matrix.work.member import Subject
from matrix.workload.work import WorkFiles, WorkMaker

Built = dict[str, Provisioned | EnvironmentFailure]


@dataclass(frozen=True)
class Prepared:
    """A spec whose models and inputs have been read, so that their faults come before any build."""

    spec: Spec
    planned: list[Planned]
    work: dict[tuple[str, str], WorkFiles]

    @property
    def contents(self) -> Contents:
        inputs = {lane.inputs.files for work in self.work.values() for lane in work.lanes}
        return [
            ("an input" if file_set in inputs else file_set.path.name, file_set.digest)
            for work in self.work.values()
            # A program may write to its folder, and is still the same program.
            for file_set in work.file_sets
            if file_set is not work.folder
        ]

    def open_run(self, folder: Path, resume: bool = False) -> Run:
        # A run that was killed early has written nothing, and is resumed by starting it.
        if resume and not is_empty(folder):
            return resumed_run(folder, self.spec, self.contents)
        require_empty(folder, "Name another folder with --out, or add --resume.")
        return new_run(folder, self.spec, self.contents)


def _warn_of_hidden_values(spec: Spec, progress: Progress) -> None:
    settings = [environment.settings for environment in spec.environments]
    hidden = ((name, own.env[name]) for own in settings for name in own.env.keys() - own.variables)
    if unset := sorted({variable_for(name, value) for name, value in hidden}):
        progress.note(
            f"Left unset, since the spec hides their values: {', '.join(unset)}. Export any that "
            "the work needs."
        )
    if any(HIDDEN in repr(own.own_work) for own in settings):
        progress.note(
            f"An argument in {spec.path} is {HIDDEN}. Write the credential in its place, or pass "
            "it in a variable under `env`."
        )


def prepare(spec: Spec, progress: Progress) -> Prepared:
    """Plans the builds, and reads the models and makes the inputs."""
    require_utf8(spec.path.absolute())
    planned = runnable(spec)
    _warn_of_hidden_values(spec, progress)
    progress.status("Reading the model and making its inputs")
    maker = WorkMaker.of(spec)
    work = {
        (workload, environment.name): maker.make(spec.working_on(environment, workload))
        for workload in spec.workloads
        for environment in spec.environments
    }
    # It goes into the cache now, so that a cache that cannot take it is known before any build.
    runner_archive()
    return Prepared(spec, planned, work)


def warn_of_reruns(spec: Spec, progress: Progress) -> None:
    own = list(filter(None, (item.settings.own_work for item in spec.environments)))
    effects = [
        *(["change your real files"] if any(work.allow_writes for work in own) else []),
        *(["reach the network"] if any(work.allow_network for work in own) else []),
    ]
    if effects:
        progress.note(
            f"{next(iter(spec.workloads))} will be started many times, and may be stopped midway. "
            f"It can {' and '.join(effects)} each time."
        )


def _refusal(item: Planned, progress: Progress) -> EnvironmentFailure | None:
    try:
        starter_of(item.environment.settings).check(item, progress)
    except EnvironmentFailure as failure:
        return failure
    return None


def _build(
    planned: list[Planned],
    unreached: dict[Machine, EnvironmentFailure],
    run: Run,
    registry: str | None,
    progress: Progress,
) -> Built:
    possible = [item for item in planned if not item.build.conflict]
    built: Built = {
        item.environment.name: why
        for item in possible
        if (why := unreached.get(machine_of(item.environment.settings)) or _refusal(item, progress))
    }
    waiting = [item for item in possible if item.environment.name not in built]
    built |= provision(waiting, progress, registry)
    for item in planned:
        name = item.environment.name
        record, result = run.environment(name), built.get(name)
        record.skipped = item.build.conflict
        record.notes = list(dict.fromkeys([*item.notes, *record.notes]))
        run.attach(name, "Dockerfile", item.dockerfile or "")
        if isinstance(result, Provisioned):
            record.image = result.image
            record.notes = list(dict.fromkeys([*record.notes, *result.notes]))
            run.attach(name, "build.log", result.log)
        elif result:
            for workload in run.manifest.workloads:
                fail(run, workload, name, result, "build.log")
    run.save_manifest()
    return built


def _subject(target: Target, timeout: float, supervisors: Supervisors | None) -> Subject:
    lanes = target.work.lanes
    return Subject(
        target.environment.name,
        target.environment.settings,
        functools.partial(open_work, target, timeout, supervisors),
        models=tuple(lane.model.files.path.stem for lane in lanes)
        or (work_kind(target.environment.settings).name,) * len(target.work.replicas),
        inputs=lanes[0].inputs.descriptions if lanes else (),
        untested_dimensions=lanes[0].inputs.untested_dimensions if lanes else (),
        constant_inputs=lanes[0].inputs.constant if lanes else (),
        nodes=lanes[0].model.nodes if lanes else (),
        machine=machine_of(target.environment.settings).identity,
    )


def subjects_of(
    prepared: Prepared, built: Built, workload: str, supervisors: Supervisors | None = None
) -> list[Subject]:
    spec = prepared.spec
    return [
        _subject(
            Target(spec.working_on(environment, workload), ready, prepared.work[workload, name]),
            spec.run.timeout,
            supervisors,
        )
        for environment in spec.environments
        if isinstance(ready := built.get(name := environment.name), Provisioned)
    ]


def build_and_measure(
    prepared: Prepared,
    run: Run,
    progress: Progress,
    effort: Effort | None = None,
    supervisors: Supervisors | None = None,
) -> bool:
    """Builds and measures every environment into the run folder. False if all were settled already.

    On Ctrl-C it returns with `interrupted` set in the manifest.
    """
    spec = prepared.spec
    own = {record.name for record in run.manifest.own_environments}
    planned = [item for item in prepared.planned if item.environment.name in own]
    machines = (machine_of(item.environment.settings) for item in planned)
    run.manifest.interrupted = has_measured = True
    run.save_manifest()
    try:
        with contextlib.suppress(KeyboardInterrupt), locked(machines, progress) as unreached:
            built = _build(planned, unreached, run, spec.run.registry, progress)
            workloads = {
                name: subjects_of(prepared, built, name, supervisors) for name in spec.workloads
            }
            effort = effort or Effort(
                spec.run.budget, spec.run.seed, limit=spec.run.budget, upgrades=True
            )
            has_measured = Schedule(run, effort, progress).measure(workloads)
            run.manifest.interrupted = False
    finally:
        run.save_manifest()
    return has_measured


def run_spec(
    spec: Spec,
    name: str,
    out: Path | None,
    progress: Progress,
    resume: bool = False,
    shard: str | None = None,
    not_slower: bool = False,
) -> Run:
    """Measures a spec, or one shard of it, into `out` or else a new folder under runs/."""
    number, count = parse_shard(shard) if shard else (None, None)
    require_room(out)
    prepared = prepare(spec, progress)
    warn_of_reruns(spec, progress)
    folder = out or folder_for(f"{name}-shard{number}" if shard else name, resume)
    with held_folder(folder, progress):
        run = prepared.open_run(folder, resume)
        assign(run, prepared.planned, number, count)
        run.manifest.not_slower = not_slower
        if not build_and_measure(prepared, run, progress):
            progress.note("Nothing is left to measure. These are the earlier launches.")
    return run
