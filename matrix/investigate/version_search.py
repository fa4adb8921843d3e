"""Chooses the versions that a bisection tries, and keeps track of where the change can be.

A history may have branches and merges. As in `git bisect`, the change is in an ancestor of the bad
version that is not an ancestor of any good version. A version counts as its own ancestor.
"""

import functools
import operator

from matrix.investigate.findings.bisection import StepResult


class VersionSearch:
    """The results so far, and the versions that may still be the first with the change."""

    def __init__(self, good: str, parents: dict[str, list[str]]) -> None:
        """`parents` lists each version after its parents, and ends with the bad version."""
        self._good, self._parents = good, parents
        self._positions = {version: position for position, version in enumerate(parents)}
        # A set of versions is an integer with one bit for each position.
        self._ancestors: dict[str, int] = {}
        for version, position in self._positions.items():
            inherited = (self._ancestors.get(parent, 0) for parent in parents[version])
            self._ancestors[version] = functools.reduce(operator.or_, inherited, 1 << position)
        self.results: dict[str, StepResult] = {next(reversed(parents)): "bad"}

    def _with_result(self, result: StepResult) -> list[str]:
        return [version for version in self._parents if self.results.get(version) == result]

    @property
    def bad(self) -> str:
        """The oldest version that is known to have the change."""
        return self._with_result("bad")[0]

    @property
    def good(self) -> str:
        """The newest version that is known to lack the change."""
        return [self._good, *self._with_result("good")][-1]

    @property
    def _suspect_bits(self) -> int:
        cleared = (self._ancestors[version] for version in self._with_result("good"))
        return self._ancestors[self.bad] & ~functools.reduce(operator.or_, cleared, 0)

    @property
    def suspects(self) -> list[str]:
        """The versions that may be the first with the change. The last of them is `bad`."""
        bits = self._suspect_bits
        return [version for version, position in self._positions.items() if bits >> position & 1]

    def next_version(self) -> str | None:
        """Returns the version that best halves the suspects, or None if none is left to try."""
        suspects, bits = self.suspects, self._suspect_bits
        skipped = [self._positions[v] for v in suspects if self.results.get(v) == "skipped"]

        def merit(version: str) -> tuple[bool, int]:
            # Broken versions come in runs, so each failure moves the search further away.
            distances = (abs(self._positions[version] - position) for position in skipped)
            is_far = all(distance >= len(skipped) for distance in distances)
            earlier = (self._ancestors[version] & bits).bit_count()
            return is_far, min(earlier, len(suspects) - earlier)

        untried = [version for version in reversed(suspects) if version not in self.results]
        return max(untried, key=merit, default=None)

    @property
    def last_good(self) -> str:
        """The version to compare `bad` with: its nearest good ancestor along first parents."""
        suspects, version = set(self.suspects), self.bad
        while version in suspects or self.results.get(version) == "skipped":
            if not self._parents.get(version):
                return self._good
            version = self._parents[version][0]
        return version

    def record(self, version: str, result: StepResult) -> None:
        """Records a result, and forgets the earlier results that contradict it."""
        for other, earlier in list(self.results.items()):
            if {result, earlier} == {"good", "bad"}:
                good, bad = (version, other) if result == "good" else (other, version)
                if (
                    bad in self._positions
                    and self._ancestors.get(good, 0) >> self._positions[bad] & 1
                ):
                    del self.results[other]
        self.results[version] = result
