"""Runs the planned builds, which give each environment an image or a Python to launch.

A run calls `provision`, and `matrix build` calls `build_all_environments`.
"""

import dataclasses
import time
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool

from matrix.errors import EnvironmentFailure, MatrixError
from matrix.machine.lookup import lock_machines, machine_of
from matrix.progress import Progress
from matrix.provision.building import registry
from matrix.provision.building.build_log import BuildLog
from matrix.provision.builds.base import BuildResult
from matrix.provision.builds.docker import dependency_image
from matrix.provision.plan import ResolvedEnvironment, is_built, resolve_spec
from matrix.provision.versions.hashes import hashes_for
from matrix.provision.versions.install_plan import InstallStep
from matrix.requirements import format_requirements
from matrix.spec.load import Spec

_LOG_LINES = 30
_PARALLEL_BUILDS = 3


def _for_environment(
    resolved: ResolvedEnvironment, shared: BuildResult, log: BuildLog
) -> BuildResult:
    """Returns the shared build result with one environment's changes, such as its `overlay`."""
    build, settings = resolved.build, resolved.environment.settings
    built = build.for_environment(shared, settings, log)
    dependencies = resolved.environment.dependencies
    images = tuple((service.name, dependency_image(service, log)) for service in dependencies)
    built = dataclasses.replace(built, dependency_images=images)
    requirements = [
        line
        for name, constraint in sorted(settings.overlay.items())
        for line in format_requirements(name, constraint)
    ]
    if not requirements:
        return built
    hashes = hashes_for(settings, None, requirements)
    # An overlay has no particular module to import as a check, so the step names "sys".
    install = InstallStep("sys", tuple(requirements)).with_hashes(hashes.write_constraints_file())
    built = dataclasses.replace(built, notes=(*built.notes, *hashes.notes))
    return build.add_overlay(built, install, settings, log)


def provision(
    environments: list[ResolvedEnvironment], progress: Progress, repository: str | None = None
) -> dict[str, BuildResult | EnvironmentFailure]:
    """Runs each distinct build once, and returns the result for each environment by name.

    A failed build is returned as an EnvironmentFailure for every environment that needs the build.
    """
    first_by_build = {
        resolved.build: resolved
        for resolved in reversed(environments)
        if not resolved.build.conflict
    }

    def try_build(resolved: ResolvedEnvironment) -> BuildResult | EnvironmentFailure:
        name, start_time = resolved.environment.name, time.monotonic()
        settings, log = resolved.environment.settings, BuildLog(name, progress)
        try:
            needs_build = not is_built(resolved)
            if needs_build:
                progress.status(f"Building {name}")
            if (
                needs_build
                and repository
                and (pulled := resolved.build.pull(settings, repository, log))
            ):
                progress.note(f"Pulled {name} from {repository}")
                return dataclasses.replace(pulled, log=log.text)
            built = resolved.build.run(settings, log)
        except EnvironmentFailure as failure:
            return failure
        except OSError as error:
            return log.failure(str(error))
        seconds = round(time.monotonic() - start_time)
        # A user's Dockerfile is built on every run, so report the build only if it took time.
        if needs_build and (seconds or not settings.dockerfile):
            progress.note(f"Built {name} in {seconds} s")
        return dataclasses.replace(built, log=log.text)

    with ThreadPool(_PARALLEL_BUILDS) as pool:
        ordered = [
            resolved for resolved in environments if first_by_build.get(resolved.build) is resolved
        ]
        pending = pool.map_async(try_build, ordered, 1)
        # Poll, because Ctrl-C does not interrupt an unlimited wait on Windows.
        while not pending.ready():
            pending.wait(0.2)
        built = dict(zip((resolved.build for resolved in ordered), pending.get(), strict=True))
    results: dict[str, BuildResult | EnvironmentFailure] = {}
    for resolved in environments:
        name, conflict = resolved.environment.name, resolved.build.conflict
        result = EnvironmentFailure(conflict) if conflict else built[resolved.build]
        try:
            if isinstance(result, BuildResult):
                result = _for_environment(resolved, result, BuildLog(name, progress))
        except EnvironmentFailure as failure:
            result = failure
        except OSError as error:
            result = EnvironmentFailure(f"the build failed: {error}")
        results[name] = result
    return results


@dataclass(frozen=True)
class BuildOutcome:
    """The result of `matrix build` for one environment. `status` is ok, failed or skipped."""

    name: str
    status: str
    launcher: str
    error: str | None = None
    image: str | None = None


def _outcome(
    resolved: ResolvedEnvironment, result: BuildResult | EnvironmentFailure | None
) -> BuildOutcome:
    name, launcher = resolved.environment.name, resolved.environment.settings.launcher
    if isinstance(result, BuildResult):
        return BuildOutcome(name, "ok", launcher, image=result.image)
    if result:
        return BuildOutcome(name, "failed", launcher, str(result))
    return BuildOutcome(name, "skipped", launcher, resolved.build.conflict)


def build_all_environments(spec: Spec, push: bool, progress: Progress) -> list[BuildOutcome]:
    """Builds every environment that is not cached.

    With `push`, also pushes the images to the spec's registry.
    """
    repository = spec.run.registry
    if push and not repository:
        raise MatrixError(f"{spec.path}:1: --push needs `registry: HOST/REPOSITORY` in the spec.")
    environments = resolve_spec(spec)
    with lock_machines(
        (machine_of(resolved.environment.settings) for resolved in environments), progress
    ):
        buildable = [resolved for resolved in environments if not resolved.build.conflict]
        built = provision(buildable, progress, repository)
    for resolved in {resolved.build: resolved for resolved in buildable}.values():
        result, context = built[resolved.environment.name], resolved.build.context
        if isinstance(result, EnvironmentFailure):
            progress.note("\n".join(result.log.splitlines()[-_LOG_LINES:]))
        elif push and repository and context:
            daemon = machine_of(resolved.environment.settings).daemon
            progress.note(f"Pushed {registry.push(daemon, repository, context.tag)}")
    return [_outcome(resolved, built.get(resolved.environment.name)) for resolved in environments]
