"""Maps each launcher to the function that chooses the build of an environment."""

from collections.abc import Callable

from matrix.provision.builds import docker, host, venv
from matrix.provision.builds.base import Build, InstallPlanner
from matrix.spec.settings import Settings

BUILD_PLANNERS: dict[str, Callable[[Settings, InstallPlanner], Build]] = {
    "docker": docker.plan_build,
    "venv": venv.plan_build,
    "host": host.plan_build,
}
