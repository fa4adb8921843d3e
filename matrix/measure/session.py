"""Carries out a whole run: checks the spec, builds the environments and measures them.

The run folder keeps whatever was measured, even after an error or Ctrl-C.
"""

import contextlib
import functools
from dataclasses import dataclass
from pathlib import Path

from matrix.errors import EnvironmentFailure
from matrix.launch.archive import runner_archive
from matrix.launch.connection import LaunchTarget
from matrix.launch.launchers import supervisor_starter_of
from matrix.launch.supervisor_pool import SupervisorPool
from matrix.machine.base import Machine
from matrix.machine.lookup import lock_machines, machine_of
from matrix.measure.group import record_failure
from matrix.measure.options import MeasureOptions
from matrix.measure.schedule import Scheduler
from matrix.measure.server_commands import with_server_commands
from matrix.measure.shards import assign_shards, parse_shard
from matrix.progress import Progress
from matrix.provision.build import provision
from matrix.provision.builds.base import BuildResult
from matrix.provision.plan import ResolvedEnvironment, resolve_spec
from matrix.results.folder_lock import lock_run_folder
from matrix.results.run_folder import RunFolder
from matrix.results.run_setup import (
    FileDigests,
    choose_run_folder,
    create_run,
    is_empty_folder,
    require_empty_folder,
    require_writable_results_folder,
    resume_run,
)
from matrix.secrets import HIDDEN, variable_for
from matrix.spec.file_names import require_utf8
from matrix.spec.load import Spec
from matrix.work import open_work
from matrix.workload.work_files import WorkFiles, WorkFilesBuilder

BuildResults = dict[str, BuildResult | EnvironmentFailure]


@dataclass(frozen=True)
class PreparedSpec:
    """A spec whose models and inputs have been read, so that errors in them come before a build."""

    spec: Spec
    resolved: list[ResolvedEnvironment]
    work: dict[tuple[str, str], WorkFiles]

    @property
    def file_digests(self) -> FileDigests:
        """The name and digest of each file that the work reads."""
        inputs = {
            stream.inputs.files
            for work_files in self.work.values()
            for stream in work_files.streams
        }
        return [
            ("an input" if file_set in inputs else file_set.path.name, file_set.digest)
            for work_files in self.work.values()
            # A program may write to its folder and still be the same program.
            for file_set in work_files.file_sets
            if file_set is not work_files.folder and file_set is not work_files.stack_sampler
        ]

    def open_run(self, folder: Path, resume: bool = False) -> RunFolder:
        """Creates the run folder, or with `resume` continues the run in that folder."""
        # A run that was killed early has written nothing, so resuming means starting again.
        if resume and not is_empty_folder(folder):
            return resume_run(folder, self.spec, self.file_digests)
        require_empty_folder(folder, "Name another folder with --out, or add --resume.")
        return create_run(folder, self.spec, self.file_digests)


def _warn_of_hidden_values(spec: Spec, progress: Progress) -> None:
    services = [service for each in spec.environments for service in each.dependencies]
    all_settings = [each.settings for each in spec.environments]
    hidden = (
        (name, value)
        for settings in (*all_settings, *(service.settings for service in services))
        for name, value in (settings.env | settings.files).items()
        if name not in settings.variables | settings.file_contents
    )
    if unset := sorted({variable_for(name, value) for name, value in hidden}):
        progress.note(
            "These variables are unset, because the spec hides their values: "
            f"{', '.join(unset)}. Export any that the work needs."
        )
    # The hidden values of a server's requests are restored when the requests are read.
    configs = filter(None, (settings.user_work for settings in all_settings))
    lines = [config.model_dump(include={"run", "build"}) for config in configs]
    if HIDDEN in repr([lines, [service.start for service in services]]):
        progress.note(
            f"An argument in {spec.path} is {HIDDEN}. Write the credential in the spec, or "
            "pass the credential in a variable under `env`."
        )


def _warn_of_missing_services(spec: Spec, progress: Progress) -> None:
    """Warns about environments that lack the services which another environment starts."""
    names = dict.fromkeys(
        service.name for each in spec.environments for service in each.dependencies
    )
    lacking = [each.name for each in spec.environments if not each.dependencies]
    if names and lacking:
        progress.note(
            f"The services {', '.join(names)} do not start for {', '.join(lacking)}. Only a "
            "container whose deployment depends on them gets them. If the work needs them, "
            "compare the deployment with a change to it, such as `image=OTHER` or `cpus=null`."
        )


def prepare(spec: Spec, progress: Progress) -> PreparedSpec:
    """Plans the builds, reads the models and generates the inputs."""
    require_utf8(spec.path.absolute())
    planned = resolve_spec(spec)
    _warn_of_hidden_values(spec, progress)
    _warn_of_missing_services(spec, progress)
    is_application = any(each.settings.application for each in spec.environments)
    progress.status(
        "Preparing the files" if is_application else "Reading the model and making its inputs"
    )
    files_builder = WorkFilesBuilder.files_for(spec)
    work = {
        (workload, environment.name): files_builder.make(
            spec.environment_for_workload(environment, workload)
        )
        for workload in spec.workloads
        for environment in spec.environments
    }
    # Cache the runner now, so that an unwritable cache is reported before any build.
    runner_archive()
    return PreparedSpec(spec, planned, work)


def warn_about_side_effects(spec: Spec, progress: Progress) -> None:
    """Warns if the spec lets a program or command write real files or use the network."""
    configs = list(filter(None, (resolved.settings.user_work for resolved in spec.environments)))
    effects = [
        *(["change your real files"] if any(config.allow_writes for config in configs) else []),
        *(["reach the network"] if any(config.allow_network for config in configs) else []),
    ]
    if effects:
        progress.note(
            f"{next(iter(spec.workloads))} will be started many times, and may be stopped midway. "
            f"Each launch can {' and '.join(effects)}."
        )


def _launcher_check_failure(
    resolved: ResolvedEnvironment, progress: Progress
) -> EnvironmentFailure | None:
    try:
        supervisor_starter_of(resolved.environment.settings).check(resolved, progress)
    except EnvironmentFailure as failure:
        return failure
    return None


def _build(
    planned: list[ResolvedEnvironment],
    unreachable: dict[Machine, EnvironmentFailure],
    run: RunFolder,
    registry: str | None,
    progress: Progress,
) -> BuildResults:
    """Builds the environments, and records each result, skip or failure in the run folder."""
    possible = [resolved for resolved in planned if not resolved.build.conflict]
    built: BuildResults = {
        resolved.environment.name: failure
        for resolved in possible
        if (
            failure := unreachable.get(machine_of(resolved.environment.settings))
            or _launcher_check_failure(resolved, progress)
        )
    }
    waiting = [resolved for resolved in possible if resolved.environment.name not in built]
    built |= provision(waiting, progress, registry)
    for resolved in planned:
        name = resolved.environment.name
        record, result = run.environment(name), built.get(name)
        record.skipped = resolved.build.conflict
        record.notes = list(dict.fromkeys([*resolved.notes, *record.notes]))
        run.write_environment_file(name, "Dockerfile", resolved.dockerfile or "")
        if isinstance(result, BuildResult):
            record.image = result.image
            record.notes = list(dict.fromkeys([*record.notes, *result.notes]))
            run.write_environment_file(name, "build.log", result.log)
        elif result:
            for workload in run.manifest.workloads:
                record_failure(run, workload, name, result, "build.log")
    run.save_manifest()
    return built


def _launch_targets(
    prepared: PreparedSpec, built: BuildResults, workload: str
) -> list[LaunchTarget]:
    spec = prepared.spec
    return [
        LaunchTarget(
            spec.environment_for_workload(environment, workload),
            build_result,
            prepared.work[workload, name],
        )
        for environment in spec.environments
        if isinstance(build_result := built.get(name := environment.name), BuildResult)
    ]


def build_and_measure(
    prepared: PreparedSpec,
    run: RunFolder,
    progress: Progress,
    options: MeasureOptions | None = None,
    supervisors: SupervisorPool | None = None,
) -> bool:
    """Builds and measures every environment into the run folder.

    Returns False if earlier launches had already decided every comparison. After Ctrl-C the
    function returns normally, with `interrupted` set in the manifest.
    """
    spec = prepared.spec
    shard_names = {record.name for record in run.manifest.shard_environments}
    planned = [
        resolved for resolved in prepared.resolved if resolved.environment.name in shard_names
    ]
    machines = (machine_of(resolved.environment.settings) for resolved in planned)
    run.manifest.interrupted = has_measured = True
    run.save_manifest()
    try:
        with (
            contextlib.suppress(KeyboardInterrupt),
            lock_machines(machines, progress) as unreachable,
        ):
            built = _build(planned, unreachable, run, spec.run.registry, progress)
            workloads = {name: _launch_targets(prepared, built, name) for name in spec.workloads}
            # `upgrades` asks for a verdict on each pair of an older and a newer version too.
            options = options or MeasureOptions(
                spec.run.budget, spec.run.seed, limit=spec.run.budget, upgrades=True
            )
            opener = functools.partial(open_work, timeout=spec.run.timeout, supervisors=supervisors)
            has_measured = Scheduler(run, options, progress, opener).measure(workloads)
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
) -> RunFolder:
    """Measures a spec, or one shard of the spec, into `out` or a new folder under runs/.

    With `not_slower`, the run only has to show that no candidate is slower, and can stop earlier.
    """
    number, count = parse_shard(shard) if shard else (None, None)
    require_writable_results_folder(out)
    prepared = prepare(with_server_commands(spec, progress), progress)
    warn_about_side_effects(spec, progress)
    folder = out or choose_run_folder(f"{name}-shard{number}" if shard else name, resume)
    with lock_run_folder(folder, progress):
        run = prepared.open_run(folder, resume)
        assign_shards(run, prepared.resolved, number, count)
        run.manifest.not_slower = not_slower
        if not build_and_measure(prepared, run, progress):
            progress.note("Nothing is left to measure. The results come from the earlier launches.")
    return run
