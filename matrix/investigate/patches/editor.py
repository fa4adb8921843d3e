"""Defines the interface of every place that can set a variable, a flag or a limit."""

from abc import ABC, abstractmethod
from pathlib import Path

from matrix.investigate.patches.changes import SetFlag, SetLimit


class SettingsEditor(ABC):
    """Edits the settings in one Compose service, manifest, Dockerfile, script or command line."""

    @abstractmethod
    def sets_variable(self, name: str) -> bool: ...

    @abstractmethod
    def set_variable(self, name: str, value: str) -> None: ...

    @abstractmethod
    def remove_variable(self, name: str) -> None:
        """Removes a variable for which `sets_variable` is true."""

    @abstractmethod
    def set_flag(self, change: SetFlag) -> bool:
        """Returns False, and changes nothing, if the command is not written here."""

    def set_limit(self, change: SetLimit) -> bool:
        """Returns False, and changes nothing, if this format has no such limit."""
        return False

    def add_python_folder(self, name: str) -> Path | None:
        """Puts a new folder of the project first on the container's PYTHONPATH.

        Returns where the folder must be created, or None if this format cannot add files.
        """
        return None
