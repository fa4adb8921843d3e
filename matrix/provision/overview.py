"""Collects what `matrix plan` prints, without building, downloading or converting."""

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
    """The expected time to compile one runtime from source on `cores` cores."""

    name: str
    minutes: int | None
    cores: int


@dataclass(frozen=True)
class PlanRow:
    """What `matrix plan` reports about one environment."""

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
    """What `matrix plan` reports about a whole spec."""

    baseline: str
    environments: list[PlanRow]
    builds_to_do: int


def _describe(resolved: ResolvedEnvironment, cached: bool | None, warnings: list[str]) -> PlanRow:
    environment, build, cores = resolved.environment, resolved.build, os.cpu_count() or 1
    compiles = build.install_plan.compiles if build.install_plan else ()
    notes = [*warnings, *resolved.notes]
    if build.install_plan and build.install_plan.excluded and has_package_file(environment):
        names = ", ".join(build.install_plan.excluded)
        notes.append(
            f"These packages are not installed, even if another package requires them: {names}. "
            "They would overwrite the chosen runtime's files."
        )
    if environment.settings.wants_cuda and not machine_gpus(environment.settings):
        notes.append("A GPU is required, but nvidia-smi finds none.")
    return PlanRow(
        name=environment.name,
        status="skipped" if build.conflict else "ok",
        launcher=environment.settings.launcher,
        error=build.conflict,
        cached=cached,
        compiles=bool(compiles),
        to_compile=[
            CompileEstimate(source_build.title, source_build.minutes(cores), cores)
            for source_build in compiles
        ],
        image=build.context.tag if build.context else environment.settings.image,
        settings={
            str(key): display_value(key, value)
            for key, value in without_verification_keys(environment.flat_settings).items()
        },
        notes=notes,
    )


def _obstacle_notes(resolved: ResolvedEnvironment) -> list[str]:
    """Returns what would make this environment fail if it ran now.

    These are notes and not errors, because the spec may be meant to run on another machine.
    """
    if resolved.build.conflict:
        return []
    settings = resolved.environment.settings
    machine = machine_of(settings)
    if isinstance(machine, ShellMachine) and machine.connection_error:
        return [machine.connection_error]
    return resolved.build.obstacles(settings)


def _check_local_files(spec: Spec) -> None:
    """Prepares the work files of local models, so that `plan` reports a bad model or input."""
    if spec.export and spec.export.startswith("hf:"):
        # Other models may take their inputs from the exported model, which needs a download.
        return
    with_local_model = [
        e
        for e in spec.workload_environments
        if is_local(e.settings.model) and not e.settings.precision
    ]
    if with_local_model:
        from matrix.workload.work_files import WorkFilesBuilder

        builder = WorkFilesBuilder.files_for(spec)
        for environment in with_local_model:
            builder.make(environment)


def make_plan_overview(spec: Spec, dockerfiles: Path | None) -> PlanOverview:
    """Returns the overview of a spec.

    If `dockerfiles` is given, each environment's build context is also written into that folder.
    """
    environments = resolve_spec(spec)
    _check_local_files(spec)
    cached = {
        build: is_built(resolved)
        for build, resolved in {resolved.build: resolved for resolved in environments}.items()
    }
    for resolved in environments:
        if dockerfiles and resolved.build.context:
            resolved.build.context.write(dockerfiles / safe_file_name(resolved.environment.name))
    missing = missing_release_notes(
        [resolved for resolved in environments if not cached[resolved.build]]
    )

    def warnings_for(resolved: ResolvedEnvironment) -> list[str]:
        environment, install_plan = resolved.environment, resolved.build.install_plan
        release = install_plan.releases.get(environment.settings.engine) if install_plan else None
        per_workload = (spec.environment_for_workload(environment, name) for name in spec.workloads)
        too_new = (
            note for variant in per_workload for note in unreadable_model_notes(variant, release)
        )
        not_installable = [*wrong_platform_notes(resolved), *missing.get(environment.name, ())]
        return [*_obstacle_notes(resolved), *not_installable, *too_new]

    return PlanOverview(
        spec.baseline,
        [
            _describe(resolved, cached[resolved.build], warnings_for(resolved))
            for resolved in environments
        ],
        sum(not is_cached and not build.conflict for build, is_cached in cached.items()),
    )
