"""Writes the first screen of the report of `matrix tune`."""

from collections.abc import Iterator

from matrix.investigate.findings.tuning import CpuLimitFixes, SideEffect, Tuning, TuningResult
from matrix.metrics import METRICS
from matrix.report import words
from matrix.report.findings.base import ReportContext
from matrix.report.sections import (
    FirstScreen,
    ReportLine,
    ReportTable,
    SectionLabel,
    optional_section,
)

_EFFECT_TITLES = {
    "median": "median",
    "p99": "p99",
    "max": "slowest",
    "cpu": "CPU time",
    "memory": "peak memory",
    "startup": "start-up",
    "whole": "whole run",
}
# A figure that grows by this factor is marked as a cost of the changes.
_COST_FACTOR = 1.1


def _claim(tuning: Tuning) -> tuple[str, str]:
    """Returns the headline for a confirmed gain, and the figures that follow it."""
    assert tuning.speedup
    size, before, after = words.format_ratio(tuning.speedup), tuning.before, tuning.after
    unit = "run" if tuning.phase == "whole" else tuning.unit
    figures = f"{words.format_change(before, after, METRICS[tuning.metric].unit)} per {unit}"
    if tuning.metric == "throughput" and before and after and tuning.phase != "whole":
        claim = f"{size} more {unit}s a second are possible"
        figures = words.format_change(1e3 / before, 1e3 / after, "a second")
    elif METRICS[tuning.metric].is_warm_time:
        claim = f"{tuning.baseline} can be {size} faster"
    else:
        claim = f"{size} less {METRICS[tuning.metric].title} is possible"
    if tuning.outputs == "match":
        figures += f", same {'responses' if tuning.unit == 'request' else 'outputs'}"
    return f"{claim}  {words.interval(tuning.low, tuning.high)}", figures


def _no_gain(tuning: Tuning) -> list[str]:
    count = words.counted(len(tuning.tried), "change")
    nothing = (
        f"There is nothing to gain in {tuning.baseline}: of {count} tried, none improves it."
        if tuning.tried
        else f"There is nothing to gain in {tuning.baseline}: no change that matrix knows applies."
    )
    headline = {
        "noisy": f"The timings of {tuning.baseline} are too noisy to confirm or rule out a gain.",
        "out_of_budget": f"The budget ran out before a gain in {tuning.baseline} was confirmed.",
        "rejected": f"No change to {tuning.baseline} is recommended.",
    }.get(tuning.outcome, nothing)
    return [headline, *filter(None, [tuning.reason])]


def _is_higher(effect: SideEffect) -> bool:
    return effect.after > effect.before * _COST_FACTOR


def _effect_line(effect: SideEffect, work_unit: str) -> ReportLine:
    figures = words.format_change(effect.before, effect.after, "MiB")
    if effect.name != "memory":
        scale, unit = (1e3, "s") if effect.before >= 1e3 else (1, "ms")
        figures = words.format_change(effect.before / scale, effect.after / scale, unit)
    figures += f" per {work_unit}" * (effect.name == "cpu") + "  (higher)" * _is_higher(effect)
    return ReportLine(_EFFECT_TITLES[effect.name], (figures,))


def _cautions(tuning: Tuning) -> Iterator[str]:
    yield from tuning.notes
    if tuning.changes and tuning.outputs == "unchecked":
        yield "The outputs could not be compared. Check them after you make the changes."
    medians = (effect for effect in tuning.side_effects if effect.name == "median")
    if tuning.metric == "latency" and any(map(_is_higher, medians)):
        yield (
            "The mean time falls because there are fewer long pauses, but the median rises. The "
            f"changes help continuous work, and can slow down an occasional {tuning.unit}."
        )


def _apply_lines(result: TuningResult) -> Iterator[ReportLine]:
    """Yields the steps that put the recommended changes into effect."""
    if result.apply_with:
        yield ReportLine("Apply with:", code=result.apply_with)
    for step in result.by_hand:
        yield ReportLine(words.without_backticks(step.text), code=step.code)


def limit_fix_lines(fixes: CpuLimitFixes | None, metric: str, lead: str) -> Iterator[ReportLine]:
    """Yields the lines with which the Fix section of `why` starts. `lead` precedes the first."""
    if fixes and (threads := fixes.threads) and threads.speedup:
        text = " ".join(words.without_backticks(change.text) for change in threads.changes)
        figures = words.format_change(threads.before, threads.after, METRICS[metric].unit)
        size = words.format_ratio(threads.speedup, threads.low, threads.high, "faster")
        first, *steps = [*_apply_lines(threads)] or [ReportLine("")]
        yield ReportLine(f"{lead}{text} Measured: {figures}, {size}. {first.text}", code=first.code)
        yield from steps
        lead = "Or: "
    if fixes and (limit := fixes.limit):
        evidence = (
            f"Measured: {words.format_ratio(limit.ratio)} the time with the fast side's CPUs."
            if limit.ratio
            else "The fast side has this limit, and the next lower limit leaves a gap."
        )
        yield ReportLine(
            f"{lead}{limit.text}, the smallest limit tried that closes the gap. {evidence}"
        )


def _change_lines(tuning: Tuning) -> Iterator[ReportLine]:
    for number, change in enumerate(tuning.changes, start=1):
        # Only the speed-up of all changes together is confirmed.
        about = "about " * (len(tuning.changes) > 1)
        size = f"  {about}{words.format_ratio(change.speedup)}" if change.speedup else ""
        yield ReportLine(f"{number}  {words.without_backticks(change.text)}{size}")


def _tried_rows(tuning: Tuning) -> list[list[str]]:
    return [
        [
            tried.label,
            words.format_estimate(tried.speedup, None, None)
            if tried.speedup
            else f"dropped, because {tried.reason}",
        ]
        for tried in tuning.tried
    ]


def sections(tuning: Tuning, context: ReportContext) -> FirstScreen:
    claim, figures = _claim(tuning) if tuning.changes else ("", "")
    effects = [_effect_line(effect, tuning.unit) for effect in tuning.side_effects]
    # The run's warnings already say why a GPU is unused, unless the settings chose the CPU.
    gpu_lines = [] if context.summary.warnings else tuning.unused_gpu
    tried = [ReportLine(label, (result,)) for label, result in _tried_rows(tuning)]
    report_sections = [
        *optional_section(SectionLabel.FIX, [*_change_lines(tuning), *_apply_lines(tuning)]),
        *optional_section("Effects", effects),
        *optional_section("GPU", gpu_lines),
        *optional_section(SectionLabel.CAUTION, _cautions(tuning)),
        *optional_section("Tried", [] if tuning.changes else tried),
    ]
    longer = ReportLine(
        "To measure for longer, add:", code=f"--budget {tuning.advised_budget or 0:g}s"
    )
    diff = [ReportLine("The patch is:", code=tuning.diff.rstrip("\n"))] if tuning.diff else []
    rows = _tried_rows(tuning) if tuning.changes else []
    return FirstScreen(
        [claim] if claim else _no_gain(tuning),
        report_sections,
        [ReportTable("Other changes tried", ["change", "speed-up"], rows)],
        author_advice=[longer] if tuning.advised_budget else [],
        next_steps=diff,
        figures=figures,
    )
