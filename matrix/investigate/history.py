"""Defines the interface of what a bisection searches: releases, commits or image tags."""

import itertools
from abc import ABC, abstractmethod

from matrix.compare.summary import FunctionGap
from matrix.investigate.findings.bisection import Bisection, VersionKind
from matrix.spec.environment import Environment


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

    def add_details(self, result: Bisection, functions: list[FunctionGap]) -> None:  # noqa: B027
        """Adds what is known about the result's versions. `functions` hold the gap of the ends."""

    def set_sequence(self, versions: list[str]) -> None:
        """Sets a history without branches, from its good version to its bad version."""
        self.good, self.bad = versions[0], versions[-1]
        self.parents = {version: [parent] for parent, version in itertools.pairwise(versions)}
