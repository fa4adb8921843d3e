"""Describes a program's start-up, steady rate and whole run, and when in the run its gap arises."""

from matrix.compare.summary import Comparison, GapPattern, PhaseGap
from matrix.report import words
from matrix.report.sections import ReportLine, ReportSection, optional_section

_TITLES = {"startup": "start-up", "steady": "steady rate", "whole": "whole run"}
# The words that follow a ratio for a phase other than the steady rate.
_RATIO_SUFFIXES = {"startup": " to start up", "whole": " for a whole run"}


def deciding_phase(comparison: Comparison) -> PhaseGap | None:
    """Returns the phase that the verdict is about, or None for the steady rate."""
    return next(
        (gap for gap in comparison.phases if gap.phase == comparison.phase != "steady"), None
    )


def phase_suffix(comparison: Comparison) -> str:
    return _RATIO_SUFFIXES[gap.phase] if (gap := deciding_phase(comparison)) else ""


def figures(gap: PhaseGap) -> str:
    if gap.phase == "steady":
        return words.format_change(gap.baseline_ms, gap.candidate_ms, "ms per frame")
    return words.format_change(gap.baseline_ms / 1e3, gap.candidate_ms / 1e3, "s")


def _pattern(pattern: GapPattern) -> str:
    size = words.quantity(pattern.stall_ms, "ms")
    if pattern.kind == "stalls" and pattern.every:
        return f"The gap comes from periodic stalls: {size} once in every {pattern.every:,} frames."
    if pattern.kind == "stalls":
        stalls = words.counted(pattern.stalls or 1, "stall")
        return f"The gap comes from {stalls} of about {size}, from frame {pattern.frame:,} on."
    return {
        "late": f"The gap begins late, at about frame {pattern.frame or 0:,}.",
        "early": f"The gap is in the first frames, and ends at about frame {pattern.frame or 0:,}.",
        "growing": "The gap grows as the program runs.",
        "end": f"The gap comes after the last inference: {size} before the program ends.",
    }[pattern.kind]


def phase_sections(comparison: Comparison | None) -> list[ReportSection]:
    if not comparison:
        return []
    lines = [
        ReportLine(
            _TITLES[gap.phase], (figures(gap), words.format_estimate(gap.ratio, gap.low, gap.high))
        )
        for gap in comparison.phases
    ]
    return [
        *optional_section("Timing", lines),
        *optional_section("When", [_pattern(comparison.pattern)] if comparison.pattern else []),
    ]
