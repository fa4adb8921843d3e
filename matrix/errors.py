"""Defines the errors that a user can see, and the exit codes."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum


class ExitCode(IntEnum):
    DONE = 0
    REGRESSION = 1
    USAGE = 2
    ENVIRONMENT_FAILED = 3
    UNDECIDED = 4
    INTERNAL = 70
    INTERRUPTED = 130


class MatrixError(Exception):
    """An error caused by bad input. The message says where the error is and how to fix it."""

    exit_code = ExitCode.USAGE


class EnvironmentFailure(MatrixError):
    """One environment cannot be built or run. The other environments are still measured."""

    exit_code = ExitCode.ENVIRONMENT_FAILED

    def __init__(self, cause: str, log: str = "") -> None:
        super().__init__(cause)
        self.log = log
        # True if the cause lies outside the environment, so --resume may succeed.
        self.is_transient = False


class LayerFailure(Exception):
    """Timing the individual layers failed. The timed blocks and their verdict remain valid."""


class UnwritablePathError(MatrixError):
    """A folder or file cannot be written. The error is not caused by any line of the spec."""


class Interrupted(MatrixError):
    exit_code = ExitCode.INTERRUPTED


def did_you_mean(word: str, valid: Iterable[str], prefix: str = "") -> str | None:
    """Returns a sentence that offers the closest valid word, or None if no word is close."""
    choices_by_lowercase = {choice.lower(): choice for choice in valid}
    matches = difflib.get_close_matches(word.lower(), choices_by_lowercase, n=1, cutoff=0.6)
    return f"Did you mean '{prefix}{choices_by_lowercase[matches[0]]}'?" if matches else None


def suggest_or_list_choices(word: str, valid: Iterable[str]) -> str:
    """Returns a sentence that offers the closest valid word, or lists the choices if none
    is close.
    """
    choices = list({choice.lower(): choice for choice in valid}.values())
    if question := did_you_mean(word, choices):
        return question
    return f"Use one of: {', '.join(choices[:50])}{', ...' if len(choices) > 50 else ''}."


# Maps each setting that could resolve a conflict to the values to try, nearest value first.
ConflictFixes = Mapping[str, Sequence[str]]


class SettingsConflict(MatrixError):
    """Some settings cannot work together.

    `remedies` lists the changes to try. `otherwise` is the advice to give if no remedy works.
    """

    def __init__(
        self, reason: str, remedies: ConflictFixes | None = None, otherwise: str = ""
    ) -> None:
        super().__init__(reason)
        self.remedies = remedies or {}
        self.alternative = otherwise


class NoGpuError(EnvironmentFailure):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"no GPU, so nothing was built or timed: {reason}. `matrix doctor --gpu` names the fix."
        )
