"""Defines the builds of `launcher: docker`: a generated image, a user's image or a Dockerfile."""

from dataclasses import replace

from matrix.errors import EnvironmentFailure
from matrix.machine.daemon import daemon_errors
from matrix.machine.lookup import machine_of
from matrix.provision.building import registry
from matrix.provision.building.build_log import BuildLog
from matrix.provision.building.context import (
    BuildContext,
    environment_context,
    overlay_context,
    portable_python_context,
)
from matrix.provision.building.image import build_image, is_image_cached, pull_if_missing
from matrix.provision.building.user_dockerfile import build_user_dockerfile
from matrix.provision.builds.base import Build, BuildResult, InstallPlanner
from matrix.provision.builds.image_defaults import with_image_defaults
from matrix.provision.versions.install_plan import InstallPlan, InstallStep
from matrix.spec.container_settings import DEPENDS_ON
from matrix.spec.dependencies import Dependency
from matrix.spec.image_settings import DockerfileConfig
from matrix.spec.settings import Settings

_GENERATED_PYTHON = ("/opt/matrix/env/bin/python",)


class ImageBuild(Build):
    """A build whose result is a Docker image."""

    def obstacles(self, settings: Settings) -> list[str]:
        error = machine_of(settings).daemon.connection_error
        return [str(error)] if error else []

    def for_environment(self, built: BuildResult, settings: Settings, log: BuildLog) -> BuildResult:
        daemon = machine_of(settings).daemon
        built = with_image_defaults(daemon, built, settings)
        if settings.interpreter:
            built = replace(built, python=settings.python_command)
        may_lack_python = settings.command or (
            settings.program and not settings.program.line.needs_python
        )
        if settings.server or (
            may_lack_python and settings.uses_user_image and not settings.interpreter
        ):
            python_image = build_image(daemon, portable_python_context(), log)
            return replace(built, portable_python_image=python_image)
        return built

    def add_overlay(
        self, built: BuildResult, install: InstallStep, settings: Settings, log: BuildLog
    ) -> BuildResult:
        assert built.image
        context = overlay_context(built.image, built.python[-1], install, settings.indexes)
        image = build_image(machine_of(settings).daemon, context, log)
        return replace(built, image=image, python_paths=("/opt/matrix/overlay",))


class GeneratedImage(ImageBuild):
    """An image that is built from a Dockerfile that matrix writes."""

    context: BuildContext

    def __init__(self, install_plan: InstallPlan) -> None:
        self.install_plan = install_plan
        self.context = environment_context(install_plan)
        self.key = self.context.tag

    def is_cached(self, settings: Settings) -> bool | None:
        daemon = machine_of(settings).daemon
        return is_image_cached(daemon, self.context) if daemon.is_reachable else None

    def run(self, settings: Settings, log: BuildLog) -> BuildResult:
        image = build_image(machine_of(settings).daemon, self.context, log)
        return BuildResult(_GENERATED_PYTHON, image)

    def pull(self, settings: Settings, repository: str, log: BuildLog) -> BuildResult | None:
        was_pulled = registry.pull(machine_of(settings).daemon, repository, self.key, log)
        return BuildResult(_GENERATED_PYTHON, self.key) if was_pulled else None


class UserImage(ImageBuild):
    """The image that the `image` setting names."""

    def __init__(self, image: str) -> None:
        self.key = image

    def is_cached(self, settings: Settings) -> bool | None:
        daemon = machine_of(settings).daemon
        if not daemon.is_reachable:
            return None
        with daemon_errors("look for an image"):
            return bool(daemon.find_image(self.key))

    def run(self, settings: Settings, log: BuildLog) -> BuildResult:
        pull_if_missing(machine_of(settings).daemon, self.key, log)
        return BuildResult(("python3",), self.key)


class UserDockerfile(ImageBuild):
    """An image that is built from the file that the `dockerfile` setting names."""

    def __init__(self, dockerfile: DockerfileConfig) -> None:
        self._dockerfile = dockerfile
        self.key = repr(dockerfile)

    def is_cached(self, settings: Settings) -> None:
        return None

    def run(self, settings: Settings, log: BuildLog) -> BuildResult:
        image = build_user_dockerfile(machine_of(settings).daemon, self._dockerfile, log)
        return BuildResult(("python3",), image)


def dependency_image(dependency: Dependency, log: BuildLog) -> str:
    """Builds or pulls the image of a service in `depends_on`, and returns the image's name."""
    settings = dependency.settings
    build = (
        UserDockerfile(settings.dockerfile)
        if settings.dockerfile
        else UserImage(str(settings.image))
    )
    try:
        return str(build.run(settings, log).image)
    except EnvironmentFailure as failure:
        raise EnvironmentFailure(
            f"the service {dependency.name} has no image: {str(failure).rstrip('.')}. "
            f"`{DEPENDS_ON}: null` leaves the services out.",
            failure.log,
        ) from failure


def plan_build(settings: Settings, plan_install: InstallPlanner) -> Build:
    if settings.dockerfile:
        return UserDockerfile(settings.dockerfile)
    if settings.image:
        return UserImage(settings.image)
    return GeneratedImage(plan_install(settings))
