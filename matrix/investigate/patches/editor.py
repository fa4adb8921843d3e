"""Defines the interface of every place that can set a variable or a flag."""

from abc import ABC, abstractmethod
from pathlib import Path

from matrix.investigate.patches.changes import SetFlag


class SettingsEditor(ABC):
    """Edits the settings in one Compose service, manifest, Dockerfile, script or command line."""

    @abstractmethod
    def sets_variable(self, name: str) -> bool: ...

    @abstractmethod
    def set_variable(self, name: str, value: str) -> None: ...

    @abstractmethod
    def set_flag(self, change: SetFlag) -> bool:
        """Returns False, and changes nothing, if the command is not written here."""

    def add_python_folder(self, name: str) -> Path | None:
        """Puts a new folder of the project first on the container's PYTHONPATH.

        Returns where the folder must be created, or None if this format cannot add files.
        """
        return None
