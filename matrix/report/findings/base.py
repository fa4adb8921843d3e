"""Defines the interface between a kind of finding and the code that reports findings."""

import shlex
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeVar

from matrix.compare.summary import Summary
from matrix.errors import ExitCode
from matrix.report.sections import FirstScreen
from matrix.report.short_names import ShortNames


class Finding(Protocol):
    """The result of a command, such as a comparison, a cause or the first slow release."""

    # The file in the run folder that holds the finding. It is empty if the finding is not stored.
    file_name: ClassVar[str]

    def exit_code(self, check: bool) -> ExitCode:
        """Returns the command's exit code. `check` is true if the user gave `--check`."""

    def model_dump(self, *, mode: str) -> dict[str, Any]:
        """Returns the object that `--json` prints."""


@dataclass(frozen=True)
class ReportContext:
    """What a kind of finding may use to write its sections, besides the finding itself."""

    # The run's measurements. Environments and workloads have their short names here.
    summary: Summary
    names: ShortNames
    # The spec file that the reader can give to another command, if there is such a file.
    spec: str | None

    def explain_command(self, spec: str, baseline: str, candidate: str, *options: str) -> str:
        """Returns the `matrix explain` command for two environments, given their short names."""
        environments = map(self.names.full_name, (baseline, candidate))
        return shlex.join(["matrix", "explain", spec, *environments, *options])


FindingT = TypeVar("FindingT", bound=Finding, contravariant=True)


class SectionWriter(Protocol[FindingT]):
    """The function that turns one kind of finding into the first screen of a report."""

    def __call__(self, finding: FindingT, context: ReportContext, /) -> FirstScreen: ...
