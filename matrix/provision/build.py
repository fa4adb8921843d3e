"""Carries out plans: from each environment to an image or a Python that can be launched.

`provision` does this for a run, and `build_ahead` for `matrix build`.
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
from matrix.provision.plan import ResolvedEnvironment, is_built, resolve_spec
from matrix.provision.versions.hashes import hashes_for
from matrix.provision.versions.install_plan import InstallStep
from matrix.requirements import format_requirements as lines_of
from matrix.spec.load import Spec

_LOG_LINES = 30
_AT_ONCE = 3


def _for_environment(
    planned: ResolvedEnvironment, shared: BuildResult, log: BuildLog
) -> BuildResult:
    """Adds what belongs to one environment rather than to the build that it shares."""
    build, settings = planned.build, planned.environment.settings
    built = build.for_environment(shared, settings, log)
    requirements = [
        line for name, wanted in sorted(settings.overlay.items()) for line in lines_of(name, wanted)
    ]
    if not requirements:
        return built
    hashes = hashes_for(settings, None, requirements)
    install = InstallStep("sys", tuple(requirements)).with_hashes(hashes.write_constraints_file())
    built = dataclasses.replace(built, notes=(*built.notes, *hashes.notes))
    return build.add_overlay(built, install, settings, log)


def provision(
    planned: list[ResolvedEnvironment], progress: Progress, repository: str | None = None
) -> dict[str, BuildResult | EnvironmentFailure]:
    """Builds each distinct thing once. A failure belongs to the environments that needed it."""
    firsts = {item.build: item for item in reversed(planned) if not item.build.conflict}

    def attempt(item: ResolvedEnvironment) -> BuildResult | EnvironmentFailure:
        name, began = item.environment.name, time.monotonic()
        settings, log = item.environment.settings, BuildLog(name, progress)
        try:
            fresh = not is_built(item)
            if fresh:
                progress.status(f"Building {name}")
            if fresh and repository and (pulled := item.build.pull(settings, repository, log)):
                progress.note(f"Pulled {name} from {repository}")
                return dataclasses.replace(pulled, log=log.text)
            built = item.build.run(settings, log)
        except EnvironmentFailure as failure:
            return failure
        except OSError as error:
            return log.failure(str(error))
        seconds = round(time.monotonic() - began)
        # Your own Dockerfile is always built, mostly from Docker's cache.
        if fresh and (seconds or not settings.dockerfile):
            progress.note(f"Built {name} in {seconds} s")
        return dataclasses.replace(built, log=log.text)

    with ThreadPool(_AT_ONCE) as pool:
        ordered = [item for item in planned if firsts.get(item.build) is item]
        pending = pool.map_async(attempt, ordered, 1)
        # On Windows, Ctrl-C does not end a wait.
        while not pending.ready():
            pending.wait(0.2)
        built = dict(zip((item.build for item in ordered), pending.get(), strict=True))
    results: dict[str, BuildResult | EnvironmentFailure] = {}
    for item in planned:
        name, conflict = item.environment.name, item.build.conflict
        result = EnvironmentFailure(conflict) if conflict else built[item.build]
        try:
            if isinstance(result, BuildResult):
                result = _for_environment(item, result, BuildLog(name, progress))
        except EnvironmentFailure as failure:
            result = failure
        except OSError as error:
            result = EnvironmentFailure(f"the build failed: {error}")
        results[name] = result
    return results


@dataclass(frozen=True)
class BuildOutcome:
    name: str
    status: str
    launcher: str
    error: str | None = None
    image: str | None = None


def _outcome(
    item: ResolvedEnvironment, result: BuildResult | EnvironmentFailure | None
) -> BuildOutcome:
    name, launcher = item.environment.name, item.environment.settings.launcher
    if isinstance(result, BuildResult):
        return BuildOutcome(name, "ok", launcher, image=result.image)
    if result:
        return BuildOutcome(name, "failed", launcher, str(result))
    return BuildOutcome(name, "skipped", launcher, item.build.conflict)


def build_all_environments(spec: Spec, push: bool, progress: Progress) -> list[BuildOutcome]:
    """Builds what is not cached. With `push`, the images then go to the spec's registry."""
    repository = spec.run.registry
    if push and not repository:
        raise MatrixError(f"{spec.path}:1: --push needs `registry: HOST/REPOSITORY` in the spec.")
    planned = resolve_spec(spec)
    with lock_machines((machine_of(item.environment.settings) for item in planned), progress):
        possible = [item for item in planned if not item.build.conflict]
        built = provision(possible, progress, repository)
    for item in {item.build: item for item in possible}.values():
        result, context = built[item.environment.name], item.build.context
        if isinstance(result, EnvironmentFailure):
            progress.note("\n".join(result.log.splitlines()[-_LOG_LINES:]))
        elif push and repository and context:
            daemon = machine_of(item.environment.settings).daemon
            progress.note(f"Pushed {registry.push(daemon, repository, context.tag)}")
    return [_outcome(item, built.get(item.environment.name)) for item in planned]
