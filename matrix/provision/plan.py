"""Decides which build each environment needs, or why the environment cannot be built."""

from dataclasses import dataclass

from matrix.errors import EnvironmentFailure, MatrixError, SettingsConflict
from matrix.machine.gpu import Gpu
from matrix.machine.lookup import machine_of
from matrix.provision.building.user_dockerfile import dockerfile_path
from matrix.provision.builds import BUILD_PLANNERS
from matrix.provision.builds.base import Build, ImpossibleBuild
from matrix.provision.versions.conflict_fixes import explain_conflict
from matrix.provision.versions.gpu_support import visible_gpus
from matrix.provision.versions.install_plan import InstallPlan, plan_installation, system_packages
from matrix.spec.annotated_string import is_from_a_file, notes_of
from matrix.spec.deployments.base import deployment_of
from matrix.spec.environment import Environment
from matrix.spec.ineffective import ineffective_settings
from matrix.spec.load import Spec
from matrix.spec.settings import SETTINGS, Settings
from matrix.spec.traits import SettingTrait


def _dependency_notes(environment: Environment) -> list[str]:
    if not (names := [dependency.name for dependency in environment.dependencies]):
        return []
    deployment = deployment_of(environment.flat_settings)
    services = deployment.dependencies if deployment else {}
    return [
        f"Fresh copies of these services are started too: {', '.join(names)}.",
        *(note for name in names if name in services for note in services[name].notes),
    ]


@dataclass(frozen=True)
class ResolvedEnvironment:
    """An environment with the build that its settings resolve to."""

    environment: Environment
    build: Build
    # These notes are not stored on the build, because two environments can arrive at the same build
    # through different choices.
    install_notes: tuple[str, ...] = ()

    @property
    def notes(self) -> list[str]:
        ignored = ", ".join(self.environment.ignored)
        setting_notes = [f"These inherited settings are ignored: {ignored}."] if ignored else []
        settings = self.environment.settings
        has_engine = not (settings.user_work)
        if settings.cuda and settings.device.lower() == "cpu" and has_engine:
            setting_notes.append(
                "CUDA is installed, but the model is timed on the CPU. Add `device: cuda` to use "
                "the GPU."
            )
        if settings.tensorrt and not settings.wants_tensorrt and has_engine:
            setting_notes.append("TensorRT is installed but not used. Add `device: tensorrt`.")
        ineffective_notes = (
            f"The version listed for {key.removeprefix('packages.')} is replaced by the spec's."
            if key.startswith("packages.")
            else f"{key} has no effect: {reason}."
            for key, reason in ineffective_settings(self.environment).items()
        )
        deployment = deployment_of(self.environment.flat_settings)
        import_notes = [
            *(deployment.notes if deployment else ()),
            *_dependency_notes(self.environment),
            *notes_of(self.environment.flat_settings.values()),
        ]
        return [*import_notes, *setting_notes, *ineffective_notes, *self.install_notes]

    @property
    def dockerfile(self) -> str | None:
        if config := self.environment.settings.dockerfile:
            path = dockerfile_path(config)
            return path.read_text("utf-8-sig", errors="replace") if path.is_file() else None
        return self.build.context.dockerfile if self.build.context else None


def machine_gpus(settings: Settings) -> tuple[Gpu, ...]:
    """Returns the GPUs of the machine if the environment has CUDA.

    An unreachable machine counts as having no GPUs here. The run reports the connection error.
    """
    try:
        return machine_of(settings).gpus if settings.has_cuda else ()
    except EnvironmentFailure:
        return ()


def _plan_install(settings: Settings) -> InstallPlan:
    return plan_installation(settings, visible_gpus(settings, machine_gpus(settings)))


def _plan_build(settings: Settings) -> Build:
    try:
        return BUILD_PLANNERS[settings.launcher](settings, _plan_install)
    except SettingsConflict as conflict:
        return ImpossibleBuild(explain_conflict(conflict, settings, _plan_install))


def has_package_file(environment: Environment) -> bool:
    """Returns whether the packages come from a user's file, so that any change needs a note."""
    flat_settings = environment.flat_settings.items()
    return any(
        key.startswith("packages.") and is_from_a_file(value) for key, value in flat_settings
    )


def _install_notes(install_plan: InstallPlan | None, from_file: bool) -> tuple[str, ...]:
    if install_plan and from_file and install_plan.added:
        return (
            *install_plan.notes,
            "These packages are installed in addition to the listed ones: "
            f"{', '.join(install_plan.added)}.",
        )
    return install_plan.notes if install_plan else ()


def resolve_environments(environments: list[Environment]) -> list[ResolvedEnvironment]:
    """Returns each environment with its build. Environments with equal builds share one object."""
    build_settings = set(SETTINGS.having(SettingTrait.BUILD))
    by_inputs: dict[str, tuple[Build, tuple[str, ...]]] = {}
    by_key: dict[tuple[str | None, type[Build], str], Build] = {}
    resolved = []
    for environment in environments:
        settings = environment.settings
        identity = settings.model_dump_json(include=build_settings) + repr(
            system_packages(settings)
        )
        identity += repr(visible_gpus(settings, machine_gpus(settings)))
        from_file = has_package_file(environment)
        identity += repr(from_file)
        if identity not in by_inputs:
            build = _plan_build(settings)
            key = (settings.machine, type(build), build.key)
            shared = build if build.conflict else by_key.setdefault(key, build)
            by_inputs[identity] = shared, _install_notes(build.install_plan, from_file)
        resolved.append(ResolvedEnvironment(environment, *by_inputs[identity]))
    return resolved


def resolve_spec(spec: Spec) -> list[ResolvedEnvironment]:
    """Resolves the environments of a spec, and raises a MatrixError if none can be built."""
    environments = resolve_environments(spec.environments)
    if all(resolved.build.conflict for resolved in environments):
        reasons = [
            f"{resolved.environment.name}: {resolved.build.conflict}"
            for resolved in environments[:10]
        ]
        raise MatrixError("\n".join([f"{spec.path}: no environment is possible.", *reasons]))
    return environments


def is_built(resolved: ResolvedEnvironment) -> bool | None:
    """Returns whether the build is cached.

    Returns None if only building can tell, or if no daemon answers.
    """
    try:
        return resolved.build.is_cached(resolved.environment.settings)
    except EnvironmentFailure:
        return None
