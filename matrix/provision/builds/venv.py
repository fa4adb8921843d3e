"""Defines the build of `launcher: venv`, which creates a cached virtualenv."""

from matrix.machine.lookup import machine_of
from matrix.provision.building.build_log import BuildLog
from matrix.provision.building.virtualenv import Virtualenv
from matrix.provision.builds.base import Build, BuildResult, InstallPlanner
from matrix.provision.versions.install_plan import InstallPlan
from matrix.spec.settings import Settings


class VirtualenvBuild(Build):
    def __init__(self, install_plan: InstallPlan, settings: Settings) -> None:
        interpreter = settings.interpreter[0] if settings.interpreter else None
        self.install_plan = install_plan
        self.virtualenv = Virtualenv(install_plan, interpreter, machine_of(settings))
        self.key = f"venv:{self.virtualenv.digest}"

    def is_cached(self, settings: Settings) -> bool:
        return self.virtualenv.is_cached

    def run(self, settings: Settings, log: BuildLog) -> BuildResult:
        self.virtualenv.build(log)
        paths = tuple(self.virtualenv.library_paths)
        return BuildResult((str(self.virtualenv.python),), library_paths=paths)


def plan_build(settings: Settings, plan_install: InstallPlanner) -> Build:
    return VirtualenvBuild(plan_install(settings), settings)
