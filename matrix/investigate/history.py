"""Defines the interface of what a bisection searches: releases, commits or image tags."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matrix.investigate.findings.bisection import Bisection, VersionKind
from matrix.measure.server_commands import with_server_commands
from matrix.progress import Progress
from matrix.spec.document import as_document
from matrix.spec.environment import Environment
from matrix.spec.load import Spec, parse_spec


class History(ABC):
    """The versions from a good one to a bad one, and the environment that runs each version."""

    kind: VersionKind
    # What has the versions: a package, a repository or an image.
    package: str
    good: str
    bad: str
    # The parents of each version after `good`. A version is listed after its parents, and only a
    # merge commit has more than one parent.
    parents: dict[str, list[str]]
    # The latest version, which shows whether the change is still there.
    newest: str | None = None
    # The distribution whose version is varied, so that its change is no news.
    distribution: str | None = None

    @abstractmethod
    def environment_at(self, version: str) -> Environment:
        """Returns a version's environment, or raises a MatrixError if the version has none."""

    def label(self, version: str) -> str:
        """Returns the version as a message shows it."""
        return version

    def add_details(self, result: Bisection) -> None:  # noqa: B027
        """Adds what only this kind of history knows about the versions in a result."""

    def set_sequence(self, versions: list[str]) -> None:
        """Sets a history without branches, from its good version to its bad version."""
        self.good, self.bad = versions[0], versions[-1]
        self.parents = {version: [parent] for parent, version in itertools.pairwise(versions)}


class CommandLineHistory(History):
    """A history that is given on the command line, together with the work, and not in a spec."""

    def __init__(
        self, shared: dict[str, Any], default_launcher: Callable[..., str], progress: Progress
    ) -> None:
        """`shared` holds the work, and the settings that every version gets."""
        self._shared, self._default_launcher = shared, default_launcher
        self._progress = progress
        self._environments: dict[str, Environment] = {}

    @abstractmethod
    def named_settings(self, version: str) -> tuple[str, dict[str, Any]]:
        """Returns the name of a version's environment, and the settings that select the version."""

    def spec_at(self, version: str) -> Spec:
        """Returns a spec whose only environment runs this version."""
        name, settings = self.named_settings(version)
        document = as_document({**self._shared, "environments": {name: settings}}, "")
        return parse_spec(document, Path(f"{self.kind}s.yaml"), self._default_launcher)

    def environment_at(self, version: str) -> Environment:
        if version not in self._environments:
            spec = with_server_commands(self.spec_at(version), self._progress)
            self._environments[version] = spec.environments[0]
        return self._environments[version]
