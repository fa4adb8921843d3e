"""The rules of `launcher: host`, which runs an environment in an existing Python."""

from collections.abc import Collection

from matrix.spec.launchers.process import ProcessLauncher
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import SettingTrait


class HostLauncher(ProcessLauncher):
    name = title = "host"
    ignored = (*SETTINGS.having(SettingTrait.INSTALLS), *SETTINGS.having(SettingTrait.CONTAINER))
    why_ignored = "a host environment is used as it is. Use launcher: venv or docker"
    ready_status = "none needed"

    def builds_from(self, keys: Collection[str]) -> bool:
        return False
