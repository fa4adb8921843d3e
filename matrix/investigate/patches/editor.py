"""Defines the interface of every place that can set a variable, a flag or a limit."""

from abc import ABC, abstractmethod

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
