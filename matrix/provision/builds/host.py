"""Defines the build of `launcher: host`, which only finds an existing Python."""

from dataclasses import replace

from matrix.machine.lookup import machine_of
from matrix.provision.building.build_log import BuildLog
from matrix.provision.builds.base import Build, BuildResult, InstallPlanner
from matrix.spec.settings import Settings


class ExistingPython(Build):
    key = "host"
    is_needed = False

    def is_cached(self, settings: Settings) -> bool:
        return True

    def run(self, settings: Settings, log: BuildLog) -> BuildResult:
        return BuildResult((machine_of(settings).python,))

    def for_environment(self, built: BuildResult, settings: Settings, log: BuildLog) -> BuildResult:
        return replace(built, python=settings.python_command or built.python)


def plan_build(settings: Settings, plan_install: InstallPlanner) -> Build:
    return ExistingPython()
