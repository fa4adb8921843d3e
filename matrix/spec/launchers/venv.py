"""The rules of `launcher: venv`, which runs an environment in a virtualenv that matrix builds."""

from collections.abc import Collection

from matrix.engines.base import SettingProblem
from matrix.spec.flat_settings import FlatSettings, top_level_setting
from matrix.spec.launchers.process import ProcessLauncher
from matrix.spec.settings import SETTINGS, Settings
from matrix.spec.traits import SettingTrait


class VenvLauncher(ProcessLauncher):
    name = "venv"
    title = "virtualenv"
    ignored = ("base",)
    why_ignored = "this setting needs Docker. Use launcher: docker"

    def find_problem(self, settings: Settings, flat_settings: FlatSettings) -> SettingProblem:
        setting_names = set(map(top_level_setting, flat_settings))
        for setting in sorted(
            setting_names.intersection(SETTINGS.having(SettingTrait.NEEDS_CONTAINER))
        ):
            return setting, (
                "this needs Docker, and the environment runs in a virtualenv. Start a Docker "
                f"daemon and use launcher: docker, or set '{setting}: null' on the environment."
            )
        return super().find_problem(settings, flat_settings)

    def fallback_note(self, machine: str | None) -> str:
        where = f" on {machine}" if machine else ""
        return f"No Docker daemon answers{where}, so environments run in virtualenvs."

    def builds_from(self, keys: Collection[str]) -> bool:
        return True
