"""Defines the fields and methods that the results of all investigations share."""

import math
from dataclasses import dataclass
from typing import ClassVar

from matrix.compare.verdict import Judgement, Verdict
from matrix.errors import ExitCode
from matrix.results.manifest import FORMAT_VERSION
from matrix.results.samples import StoredModel


class MeasuredRatio(StoredModel):
    """A verdict with its ratio and the bounds of the confidence interval."""

    verdict: Verdict = "inconclusive"
    ratio: float | None = None
    low: float | None = None
    high: float | None = None


def measured_ratio(judgement: Judgement | None) -> MeasuredRatio:
    if not judgement or not judgement.interval:
        return MeasuredRatio()
    interval = judgement.interval
    if not math.isfinite(interval.half_width):
        return MeasuredRatio(ratio=interval.ratio)
    return MeasuredRatio(
        verdict=judgement.verdict, ratio=interval.ratio, low=interval.low, high=interval.high
    )


@dataclass(frozen=True)
class Attachment:
    """A file that an investigation made for other people. A bundle of the run includes the file."""

    # The path inside the run folder.
    name: str
    # A bundle removes private values from a script, and copies any other file unchanged.
    is_script: bool = False
    # The warning to give if the user did not ask to share the model.
    weights_warning: str | None = None


class InvestigationResult(StoredModel):
    """The object that an investigation prints with `--json` and stores in its run folder."""

    file_name: ClassVar[str]

    format: int = FORMAT_VERSION
    workload: str
    metric: str
    folder: str
    measurements: int = 0
    seconds: float = 0
    interrupted: bool = False

    def exit_code(self, check: bool) -> ExitCode:
        return ExitCode.INTERRUPTED if self.interrupted else ExitCode.DONE

    @property
    def confirmed_commits(self) -> list[str]:
        """The last good and the first bad commit, if the result names them."""
        return []

    @property
    def followed_speed(self) -> bool:
        """Whether the investigation was about a gap in speed.

        If so, `matrix extract` chooses a gap in speed before a difference in outputs.
        """
        return False

    def attachments(self, with_inputs: bool) -> list[Attachment]:
        """Returns the files for a bundle. `with_inputs` allows files made from the user's data."""
        return []
