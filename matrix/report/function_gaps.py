"""Describes which Python functions hold a gap."""

from matrix.compare.summary import Comparison, FunctionGap
from matrix.report.fit import shorten_start
from matrix.report.sections import ReportLine, ReportTable
from matrix.report.words import format_change, has_gap, number, percent, signed, whole_percents

_MAX_LISTED = 3
_MAX_NAME_LENGTH, _MAX_FILE_LENGTH = 40, 44
# Other code may seem this much of the gap faster only because of sampling noise.
_NOISE = 0.05
_TITLES = {
    "steady": "By Python function, per frame:",
    "startup": "By Python function, in the start-up:",
    "whole": "By Python function, in a whole run:",
}


def _interval(function: FunctionGap) -> str:
    return f"[{number(function.low)}, {number(function.high)}]"


def _caller(function: FunctionGap) -> str:
    return f"{function.caller.file}:{function.caller.line}" if function.caller else ""


def _direct_caller(function: FunctionGap, shorten: bool = False) -> str:
    if not (site := function.direct_caller):
        return ""
    name = shorten_start(site.name, _MAX_NAME_LENGTH) if shorten else site.name
    file = shorten_start(site.file, _MAX_FILE_LENGTH) if shorten else site.file
    return f"{name} at {file}:{site.line}"


def _line(function: FunctionGap, share: str) -> ReportLine:
    has_other_caller = function.direct_caller not in (None, function.caller)
    phrases = [
        share,
        f"at {shorten_start(function.file, _MAX_FILE_LENGTH)}:{function.line}",
        f"{signed(function.candidate - function.baseline)} ms {_interval(function)}",
        "with its callees" if function.includes_calls else "",
        f"called by {_direct_caller(function, shorten=True)}" if has_other_caller else "",
        f"reached from {_caller(function)}" if function.caller else "",
    ]
    return ReportLine(
        shorten_start(function.name, _MAX_NAME_LENGTH),
        (
            format_change(function.baseline, function.candidate, "ms"),
            ", ".join(filter(None, phrases)),
        ),
    )


def function_lines(comparison: Comparison) -> list[ReportLine]:
    """Returns a title and lines that add up to the gap, or no lines if no function is named."""
    listed, sampled = comparison.functions[:_MAX_LISTED], comparison.sampled
    if not (listed and sampled):
        return []
    if not has_gap(comparison):
        # Without a verdict there is no gap to divide.
        title = "These Python functions are slower, although the total is not certain:"
        return [ReportLine(title), *(_line(function, "") for function in listed)]
    old = sampled.baseline - sum(function.baseline for function in listed)
    new = sampled.candidate - sum(function.candidate for function in listed)
    gaps = [*(function.candidate - function.baseline for function in listed), new - old]
    shares = [gap / (sampled.candidate - sampled.baseline) for gap in gaps]
    # Percentages would mislead if the other code has changed in the opposite direction.
    sizes = (
        [f"{size}% of the gap" for size in whole_percents(shares)]
        if shares[-1] > -_NOISE
        else [*[""] * len(listed), f"{signed(new - old)} ms"]
    )
    return [
        ReportLine(_TITLES.get(sampled.phase or "", "By Python function:")),
        *map(_line, listed, sizes),
        ReportLine("all other code", (format_change(max(0, old), max(0, new), "ms"), sizes[-1])),
    ]


def function_table(comparison: Comparison) -> ReportTable:
    """Returns every named function, with no name shortened."""
    headers = ["function", "line", "baseline ms", "candidate ms", "interval", "share"]
    rows = [
        [
            function.name + (" with its callees" if function.includes_calls else ""),
            f"{function.file}:{function.line}",
            number(function.baseline),
            number(function.candidate),
            _interval(function),
            percent(function.share),
            _direct_caller(function) or "-",
            _caller(function) or "-",
        ]
        for function in comparison.functions
    ]
    return ReportTable("Python functions", [*headers, "called by", "reached from"], rows)
