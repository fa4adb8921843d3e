"""The rules of `launcher: venv`, which runs an environment in a virtualenv that matrix builds."""

from collections.abc import Collection

from matrix.engines.base import Fault
from matrix.spec.launchers.process import ProcessLauncher
from matrix.spec.leaves import Leaves, setting_of
from matrix.spec.settings import SETTINGS, Settings
from matrix.spec.traits import Trait


class VenvLauncher(ProcessLauncher):
    name = "venv"
    title = "virtualenv"
    ignored = ("base",)
    why_ignored = "it needs Docker. Use launcher: docker"

    def fault(self, settings: Settings, leaves: Leaves) -> Fault:
        given = set(map(setting_of, leaves))
        for setting in sorted(given.intersection(SETTINGS.having(Trait.NEEDS_CONTAINER))):
            return setting, (
                "this needs Docker, and the environment runs in a virtualenv. Start a Docker "
                f"daemon and use launcher: docker, or set '{setting}: null' on it."
            )
        return super().fault(settings, leaves)

    def fallback_note(self, machine: str | None) -> str:
        where = f" on {machine}" if machine else ""
        return f"No Docker daemon answers{where}, so environments run in virtualenvs."

    def builds_from(self, keys: Collection[str]) -> bool:
        return True
