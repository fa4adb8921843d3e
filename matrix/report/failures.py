"""Describes what went wrong in a run: warnings, and failed or skipped environments."""

import re

from matrix.compare.summary import EnvironmentStatus, Summary
from matrix.report import words
from matrix.report.sections import ReportSection, SectionLabel, optional_section

UNFINISHED_WARNING = "The run has not finished. The measurements so far are kept."


def readable_error(error: str | None) -> str:
    """Returns the error with an installer's chain of causes rewritten as sentences."""
    text = words.without_backticks(error or "no reason was recorded.")
    text = re.sub(r"\bthe build failed: (\w?)", lambda m: f"the build failed. {m[1].upper()}", text)
    return re.sub(r"[.:]? (?:cause|Caused by): (\w?)", lambda m: f". {m[1].upper()}", text)


def error_with_advice(environment: EnvironmentStatus) -> str | None:
    """Returns the error and any advice to resume, for a format that has no field for advice."""
    return f"{environment.error} Add --resume." if environment.can_resume else environment.error


def _without_result(summary: Summary, status: str) -> list[str]:
    names_by_cause: dict[str, list[str]] = {}
    for environment in summary.environments:
        if environment.status == status:
            names_by_cause.setdefault(readable_error(environment.error), []).append(
                environment.name
            )
    return [
        f"{environment_list(summary, names)}: {cause}" for cause, names in names_by_cause.items()
    ]


def environment_list(summary: Summary, names: list[str]) -> str:
    is_everyone = len(names) == len(summary.environments) > 2
    return f"All {len(names)} environments" if is_everyone else words.abbreviated_list(names)


def run_warnings(summary: Summary) -> list[ReportSection]:
    """Returns the reasons to doubt the whole run, which a reader must see before the verdict."""
    return [
        *optional_section("Stopped", [UNFINISHED_WARNING] if summary.interrupted else []),
        *optional_section("Warning", map(words.without_backticks, summary.warnings)),
    ]


def failure_sections(summary: Summary) -> list[ReportSection]:
    return [
        *optional_section(SectionLabel.FAILED, _without_result(summary, "failed")),
        *optional_section(SectionLabel.SKIPPED, _without_result(summary, "skipped")),
    ]
