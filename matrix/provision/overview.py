"""What `matrix plan` finds out. Nothing is built, downloaded or converted for it."""

import os
from dataclasses import dataclass
from pathlib import Path

from matrix.machine.lookup import machine_of
from matrix.machine.shell import ShellMachine
from matrix.provision.plan import (
    ResolvedEnvironment,
    has_package_file,
    is_built,
    machine_gpus,
    resolve_spec,
)
from matrix.provision.preflight import (
    missing_release_notes,
    unreadable_model_notes,
    wrong_platform_notes,
)
from matrix.spec.file_names import safe_file_name
from matrix.spec.flat_settings import display_value, without_verification_keys
from matrix.spec.load import Spec
from matrix.workload.model import is_local


@dataclass(frozen=True)
class CompileEstimate:
    name: str
    minutes: int | None
    cores: int


@dataclass(frozen=True)
class PlannedEnvironment:
    name: str
    status: str
    launcher: str
    error: str | None
    cached: bool | None
    compiles: bool
    to_compile: list[CompileEstimate]
    image: str | None
    settings: dict[str, str]
    notes: list[str]


@dataclass(frozen=True)
class PlanOverview:
    baseline: str
    environments: list[PlannedEnvironment]
    builds_to_do: int


def _described(
    item: ResolvedEnvironment, cached: bool | None, foreseen: list[str]
) -> PlannedEnvironment:
    environment, build, cores = item.environment, item.build, os.cpu_count() or 1
    compiles = build.recipe.compiles if build.recipe else ()
    notes = [*foreseen, *item.notes]
    if build.recipe and build.recipe.excluded and has_package_file(environment):
        names = ", ".join(build.recipe.excluded)
        notes.append(f"Left out even where a package asks for it: {names}.")
    if environment.settings.wants_cuda and not machine_gpus(environment.settings):
        notes.append("It needs a GPU, and nvidia-smi finds none.")
    return PlannedEnvironment(
        name=environment.name,
        status="skipped" if build.conflict else "ok",
        launcher=environment.settings.launcher,
        error=build.conflict,
        cached=cached,
        compiles=bool(compiles),
        to_compile=[CompileEstimate(one.title, one.minutes(cores), cores) for one in compiles],
        image=build.context.tag if build.context else environment.settings.image,
        settings={
            str(leaf): display_value(leaf, value)
            for leaf, value in without_verification_keys(environment.leaves).items()
        },
        notes=notes,
    )


def _out_of_reach(item: ResolvedEnvironment) -> list[str]:
    """What would fail its run here. A plan may be meant for another machine, so it is a note."""
    if item.build.conflict:
        return []
    settings = item.environment.settings
    machine = machine_of(settings)
    if isinstance(machine, ShellMachine) and machine.connection_error:
        return [machine.connection_error]
    return item.build.obstacles(settings)


def _check_local_files(spec: Spec) -> None:
    if spec.export and spec.export.startswith("hf:"):
        # The others may take their inputs from it.
        return
    local = [
        e
        for e in spec.workload_environments
        if is_local(e.settings.model) and not e.settings.precision
    ]
    if local:
        from matrix.workload.work_files import WorkFilesBuilder

        maker = WorkFilesBuilder.files_for(spec)
        for environment in local:
            maker.make(environment)


def make_plan_overview(spec: Spec, dockerfiles: Path | None) -> PlanOverview:
    """Also writes each environment's build context into the folder `dockerfiles`, if given."""
    planned = resolve_spec(spec)
    _check_local_files(spec)
    cached = {build: is_built(item) for build, item in {i.build: i for i in planned}.items()}
    for item in planned:
        if dockerfiles and item.build.context:
            item.build.context.write(dockerfiles / safe_file_name(item.environment.name))
    missing = missing_release_notes([item for item in planned if not cached[item.build]])

    def foreseen(item: ResolvedEnvironment) -> list[str]:
        environment, recipe = item.environment, item.build.recipe
        release = recipe.releases.get(environment.settings.engine) if recipe else None
        working = (spec.environment_for_workload(environment, name) for name in spec.workloads)
        too_new = (note for one in working for note in unreadable_model_notes(one, release))
        absent = [*wrong_platform_notes(item), *missing.get(environment.name, ())]
        return [*_out_of_reach(item), *absent, *too_new]

    return PlanOverview(
        spec.baseline,
        [_described(item, cached[item.build], foreseen(item)) for item in planned],
        sum(not done and not build.conflict for build, done in cached.items()),
    )
