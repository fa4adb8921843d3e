"""Carries out plans: from each environment to an image or a Python that can be launched."""

import dataclasses
import time
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool

from matrix.errors import EnvironmentFailure
from matrix.machine.lookup import machine_of
from matrix.progress import Progress
from matrix.provision.building import registry
from matrix.provision.building.build_log import BuildLog
from matrix.provision.building.context import overlay_context, portable_python_context
from matrix.provision.building.image import build_image, pull_if_missing
from matrix.provision.building.own_dockerfile import build_own
from matrix.provision.building.virtualenv import build_overlay
from matrix.provision.image_start import image_start
from matrix.provision.plan import Planned, is_built
from matrix.provision.versions.hashes import Hashes, hashes_for
from matrix.provision.versions.recipe import Install
from matrix.requirements import requirements as lines_of
from matrix.spec.settings import Settings

_AT_ONCE = 3
_IMAGE_PYTHON = "/opt/matrix/env/bin/python"


@dataclass(frozen=True)
class Provisioned:
    python: tuple[str, ...]
    image: str | None = None
    # An image that holds a Python to carry in, for a command in an image that may have none.
    python_carrier: str | None = None
    library_paths: tuple[str, ...] = ()
    python_paths: tuple[str, ...] = ()
    log: str = ""
    # The part of an image's entrypoint that is run, and the names of the image's own variables.
    entrypoint: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def _build(planned: Planned, log: BuildLog) -> Provisioned:
    build, settings = planned.build, planned.environment.settings
    machine = machine_of(settings)
    daemon = machine.daemon
    if build.context:
        return Provisioned((_IMAGE_PYTHON,), build_image(daemon, build.context, log))
    if build.virtualenv:
        build.virtualenv.build(log)
        paths = tuple(build.virtualenv.library_paths)
        return Provisioned((str(build.virtualenv.python),), library_paths=paths)
    if settings.dockerfile:
        return Provisioned(("python3",), build_own(daemon, settings.dockerfile, log))
    if settings.image:
        pull_if_missing(daemon, settings.image, log)
        return Provisioned(("python3",), settings.image)
    return Provisioned((machine.python,))


def _as_it_starts(shared: Provisioned, settings: Settings) -> Provisioned:
    if not shared.image:
        return shared
    found = image_start(machine_of(settings).daemon, shared.image, settings)
    return dataclasses.replace(
        shared,
        python=(found.python,) if found.python and settings.own_image else shared.python,
        entrypoint=found.entrypoint,
        variables=found.variables,
        notes=found.notes,
    )


def _finish(shared: Provisioned, settings: Settings, log: BuildLog) -> Provisioned:
    """What belongs to one environment rather than to its build."""
    result, machine = shared, machine_of(settings)
    if settings.interpreter and settings.launcher != "venv":
        result = dataclasses.replace(result, python=settings.python_command)
    elif settings.command and settings.own_image:
        carrier = build_image(machine.daemon, portable_python_context(), log)
        result = dataclasses.replace(result, python_carrier=carrier)
    requirements = [
        line for name, wanted in sorted(settings.overlay.items()) for line in lines_of(name, wanted)
    ]
    indexes = settings.indexes
    hashes = hashes_for(settings, None, requirements) if requirements else Hashes()
    install = Install("sys", tuple(requirements)).verified_by(hashes.file())
    result = dataclasses.replace(result, notes=(*result.notes, *hashes.notes))
    if requirements and result.image:
        image = build_image(
            machine.daemon,
            overlay_context(result.image, result.python[-1], install, indexes),
            log,
        )
        return dataclasses.replace(result, image=image, python_paths=("/opt/matrix/overlay",))
    if requirements:
        folder = build_overlay(machine, result.python, install, indexes, log)
        return dataclasses.replace(result, python_paths=(str(folder),))
    return result


def provision(
    planned: list[Planned], progress: Progress, repository: str | None = None
) -> dict[str, Provisioned | EnvironmentFailure]:
    """Builds each distinct thing once. A failure belongs to the environments that needed it."""
    firsts = {item.build: item for item in reversed(planned) if not item.build.conflict}

    def attempt(item: Planned) -> Provisioned | EnvironmentFailure:
        name, began = item.environment.name, time.monotonic()
        log = BuildLog(name, progress)
        try:
            fresh = not is_built(item)
            if fresh:
                progress.status(f"Building {name}")
            daemon, context = machine_of(item.environment.settings).daemon, item.build.context
            if (
                fresh
                and repository
                and context
                and registry.pull(daemon, repository, context.tag, log)
            ):
                progress.note(f"Pulled {name} from {repository}")
                return Provisioned((_IMAGE_PYTHON,), context.tag, log=log.text)
            built = _build(item, log)
        except EnvironmentFailure as failure:
            return failure
        except OSError as error:
            return log.failure(str(error))
        seconds = round(time.monotonic() - began)
        # Your own Dockerfile is always built, mostly from Docker's cache.
        if fresh and (seconds or not item.environment.settings.dockerfile):
            progress.note(f"Built {name} in {seconds} s")
        return dataclasses.replace(built, log=log.text)

    with ThreadPool(_AT_ONCE) as pool:
        ordered = [item for item in planned if firsts.get(item.build) is item]
        pending = pool.map_async(attempt, ordered, 1)
        # On Windows, Ctrl-C does not end a wait.
        while not pending.ready():
            pending.wait(0.2)
        built = dict(zip((item.build for item in ordered), pending.get(), strict=True))
    results: dict[str, Provisioned | EnvironmentFailure] = {}
    for item in planned:
        name, conflict = item.environment.name, item.build.conflict
        result = EnvironmentFailure(conflict) if conflict else built[item.build]
        try:
            if isinstance(result, Provisioned):
                settings = item.environment.settings
                result = _finish(
                    _as_it_starts(result, settings), settings, BuildLog(name, progress)
                )
        except EnvironmentFailure as failure:
            result = failure
        except OSError as error:
            result = EnvironmentFailure(f"the build failed: {error}")
        results[name] = result
    return results
