from dataclasses import dataclass


@dataclass(frozen=True)
class DoctorCheck:
    """One line of `doctor`. It is a warning if it has a fix."""

    check: str
    found: str
    fix: str | None = None
