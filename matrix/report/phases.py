"""Describes a program's start-up, steady rate and whole run, and when in the run its gap arises."""

from matrix.compare.summary import Comparison, GapPattern, PhaseGap
from matrix.report import words
from matrix.report.sections import ReportLine, ReportSection, optional_section

_TITLES = {"startup": "start-up", "steady": "steady rate", "whole": "whole run"}
_PART_TITLES = {
    "imports": "imports",
    "model_loading": "model loading",
    "first_inference": "first inference",
    "rest": "the rest of the run",
}
# With a share below this, one part gains what another loses, and percentages would mislead.
_OPPOSING_SHARE = -0.05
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


def run_part_lines(comparison: Comparison) -> list[ReportLine]:
    """Returns the parts of a whole run, whose shares add up to the gap."""
    parts = comparison.run_parts
    if len(parts) < 2 or any(part.share is None for part in parts):
        return []
    shares = [part.share or 0 for part in parts]
    sizes = (
        [f"{words.signed(part.candidate_ms - part.baseline_ms)} ms" for part in parts]
        if min(shares) < _OPPOSING_SHARE
        else [f"{size}% of the gap" for size in words.whole_percents(shares)]
    )
    return [
        ReportLine(
            _PART_TITLES[part.part],
            (words.format_change(part.baseline_ms, part.candidate_ms, "ms"), size),
        )
        for part, size in zip(parts, sizes, strict=True)
    ]


def phase_sections(comparison: Comparison | None) -> list[ReportSection]:
    if not comparison:
        return []
    lines = [
        ReportLine(
            _TITLES[gap.phase], (figures(gap), words.format_estimate(gap.ratio, gap.low, gap.high))
        )
        for gap in comparison.phases
    ]
    if comparison.frame and lines:
        lines.append(
            ReportLine(
                f"A frame lasts from one call of {comparison.frame} to the next, so it includes "
                "the code between the calls."
            )
        )
    return [
        *optional_section("Timing", lines),
        *optional_section("When", [_pattern(comparison.pattern)] if comparison.pattern else []),
    ]
