"""Lists the commits that a bisection can try, and builds the environment for each commit."""

from collections.abc import Callable
from pathlib import Path

from matrix import secrets
from matrix.errors import MatrixError
from matrix.investigate.commit_diff import relevant_diff, safe_line
from matrix.investigate.findings.bisection import Bisection, ChangedRequirement, CommitDescription
from matrix.investigate.history import CommandLineHistory
from matrix.investigate.why import WrittenSettings
from matrix.investigate.why_arguments import COMMIT_PREFIX
from matrix.progress import Progress
from matrix.spec.environment import Environment
from matrix.spec.flat_settings import display_value
from matrix.spec.git.commit_settings import program_repository
from matrix.spec.git.repository import short_id

MAX_COMMITS = 20_000


def _split_range(text: str) -> tuple[str, str]:
    good, dots, bad = text.partition("..")
    if not (good and dots) or bad.startswith(".") or ".." in bad:
        raise MatrixError(f"--git takes GOOD..BAD, such as v1.4..main, but got '{text}'.")
    return good, bad or "HEAD"


def _changed_requirements(old: Environment, new: Environment) -> list[ChangedRequirement]:
    keys = (key for key in old.flat_settings | new.flat_settings if key.startswith("packages."))
    changed = []
    for key in keys:
        values = [side.flat_settings.get(key) for side in (old, new)]
        if values[0] != values[1]:
            before, after = (value and display_value(key, value) for value in values)
            name = secrets.redact(key.removeprefix("packages."))
            changed.append(ChangedRequirement(package=name, baseline=before, candidate=after))
    return changed


class CommitHistory(CommandLineHistory):
    """The commits of GOOD..BAD, including those of merged branches."""

    kind = "commit"

    def __init__(
        self,
        ends: str,
        shared: WrittenSettings,
        default_launcher: Callable[..., str],
        progress: Progress,
    ) -> None:
        good, bad = _split_range(ends)
        super().__init__(shared, default_launcher, progress)
        self._repository = program_repository(shared, Path.cwd())
        self.package = self._repository.root.name
        self.parents = self._repository.commits_between(good, bad)
        self.good, self.bad = self._repository.commit_of(good), next(reversed(self.parents))
        if len(self.parents) > MAX_COMMITS:
            raise MatrixError(
                f"{ends} has {len(self.parents):,} commits, and the limit is {MAX_COMMITS:,}. "
                "Name a shorter range."
            )

    def label(self, version: str) -> str:
        return short_id(version)

    def named_settings(self, version: str) -> tuple[str, WrittenSettings]:
        return COMMIT_PREFIX + short_id(version), {"git": version}

    def _describe(self, commit: str) -> CommitDescription:
        date, subject = self._repository.date_and_subject(commit)
        return CommitDescription(id=commit, date=date, subject=safe_line(subject))

    def add_details(self, result: Bisection) -> None:
        named = {result.last_good, result.first_bad, self.bad, *result.skipped_between}
        named.update(step.version for step in result.probes)
        # A parent of a merged branch may be older than the range.
        older = sorted(filter(None, named - {self.good, *self.parents}))
        listed = [*older, self.good, *(commit for commit in self.parents if commit in named)]
        result.commits = list(map(self._describe, listed))
        if result.last_good and result.first_bad:
            old, new = map(self.environment_at, (result.last_good, result.first_bad))
            assert new.commit
            result.changed_requirements = _changed_requirements(old, new)
            result.diff = relevant_diff(result.last_good, new.commit, result.functions)
