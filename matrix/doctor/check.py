"""Defines the result of one check of `matrix doctor`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DoctorCheck:
    """One line of the output of `matrix doctor`. A check that has a fix is shown as a warning."""

    # The name of the check.
    check: str
    # What the check observed.
    found: str
    fix: str | None = None
