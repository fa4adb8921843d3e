"""Formats numbers, ratios and verdicts. All report formats share these functions."""

import math
import re
from collections import Counter
from collections.abc import Iterable

from matrix.compare.summary import (
    Agreement,
    Comparison,
    Effect,
    HeapState,
    HeapStates,
    SampleComparison,
    SideGap,
)
from matrix.metrics import METRICS, MIN_GROWTH_BYTES

_MAX_NAMES, _MAX_FIELDS = 3, 12
# The largest ratio of an interval's upper bound to its lower bound that is worth showing.
_MAX_INTERVAL_SPAN = 100
# If the ratios with and without heap trimming differ by this factor, either alone would mislead.
_LARGE_HEAP_FACTOR = 1.25
_SIZE_UNITS = (("GB", 10**9), ("MB", 10**6), ("kB", 10**3), ("bytes", 1))
_QUOTED = re.compile(r"`([^`]+)`")
# The word is in capitals, so that a reader cannot mistake it for `match`.
OUTPUTS_DIFFER = "DIFFER"


def number(value: float | None) -> str:
    """Formats a number with three significant digits and no exponent."""
    if value is None:
        return "-"
    decimals = next(
        (d for d, least in enumerate((99.95, 9.995, 0.9995, 0.09995)) if abs(value) >= least), 4
    )
    return f"{value:,.{decimals}f}" if round(value, decimals) else "0"


def signed(value: float) -> str:
    text = number(value)
    return f"+{text}" if value > 0 and text != "0" else text


def file_size(size: int | None) -> str:
    if not size:
        return "-"
    unit, scale = next(entry for entry in _SIZE_UNITS if size >= entry[1])
    return f"{size} {unit}" if scale == 1 else quantity(size / scale, unit)


def whole_percents(shares: list[float]) -> list[int]:
    """Rounds the shares of a whole so that they add up to 100."""
    exact = [100 * max(0, share) / sum(max(0, other) for other in shares) for share in shares]
    rounded = list(map(math.floor, exact))
    by_remainder = sorted(range(len(exact)), key=lambda n: rounded[n] - exact[n])
    for position in by_remainder[: 100 - sum(rounded)]:
        rounded[position] += 1
    return rounded


def quantity(value: float | None, unit: str) -> str:
    return "-" if value is None else f"{number(value)} {unit}".rstrip()


def time_unit(comparison: Comparison) -> str:
    """Returns `ms`, or an empty string for pasted text that gives no unit."""
    return "" if isinstance(comparison, SampleComparison) and comparison.without_unit else "ms"


def format_change(before: float | None, after: float | None, unit: str) -> str:
    return f"{number(before)} → {quantity(after, unit)}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{round(share * 100)}%"


def precise_percent(share: float | None) -> str:
    """Formats a share with two significant digits, for errors that are often far below 1%."""
    if share is None:
        return "-"
    return "under 0.001%" if 0 < share < 1e-5 else f"{float(f'{share * 100:.2g}'):g}%"


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, in the plural if needed."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def abbreviated_list(names: Iterable[str]) -> str:
    """Joins the distinct names with commas and `and`. A long list ends with `and N more`."""
    listed = list(dict.fromkeys(names))
    if len(listed) > _MAX_NAMES:
        listed[_MAX_NAMES - 1 :] = [f"{len(listed) - _MAX_NAMES + 1} more"]
    return " and ".join(filter(None, (", ".join(listed[:-1]), *listed[-1:])))


def without_backticks(text: str) -> str:
    """Replaces backticks with quotes, because a page or a ticket would show the backticks."""
    return _QUOTED.sub(r'"\1"', text)


def _factor(ratio: float) -> str:
    return f"{ratio:.2f}" if 0.1 <= ratio < 100 else number(ratio)


def interval(low: float | None, high: float | None) -> str:
    """Returns a ratio's confidence interval in brackets, or nothing if a bound is missing.

    An interval that shows neither the direction nor the size of a gap is replaced with a remark.
    """
    if not (low and high):
        return ""
    if low < 1 < high and high / low > _MAX_INTERVAL_SPAN:
        return "(too few launches for an interval)"
    return f"[{_factor(low)}, {_factor(high)}]"


def format_ratio(
    ratio: float, low: float | None = None, high: float | None = None, word: str = ""
) -> str:
    return " ".join(filter(None, [f"{_factor(ratio)}×", word, interval(low, high)]))


def format_estimate(ratio: float, low: float | None, high: float | None) -> str:
    """Returns a ratio with its interval. One launch gives no interval, and the text says so."""
    return format_ratio(ratio, low, high, "" if low and high else "(unconfirmed)")


def direction(metric: str, verdict: str) -> str:
    """Returns the verdict's word: `slower` or `faster` for warm times, else `higher` or `lower`."""
    size_words = {"slower": "higher", "faster": "lower"}
    return verdict if METRICS[metric].is_warm_time else size_words.get(verdict, verdict)


def format_gap_size(ratio: float, metric: str) -> str:
    """Formats a ratio with its direction. A speed-up reads as `2.00× faster`, never as 0.50."""
    return format_ratio(
        max(ratio, 1 / ratio), word=direction(metric, "slower" if ratio > 1 else "faster")
    )


def format_directed_ratio(ratio: float, low: float, high: float, verdict: str, metric: str) -> str:
    """Formats a ratio with its direction and interval. A speed-up is inverted."""
    if verdict == "faster":
        ratio, low, high = 1 / ratio, 1 / high, 1 / low
    return format_ratio(ratio, low, high, direction(metric, verdict))


def has_gap(comparison: Comparison) -> bool:
    return comparison.verdict in ("slower", "faster")


def intervals_overlap(one: Comparison | Effect, other: Comparison | Effect) -> bool:
    return (one.low or 1) <= (other.high or 1) and (other.low or 1) <= (one.high or 1)


def urgency_key(comparison: Comparison) -> tuple[int, float]:
    """Returns a sort key that puts the comparison that most needs attention first."""
    rank = {"slower": 0, "faster": 2, "inconclusive": 3}.get(comparison.verdict, 4)
    # The end of the interval that is nearest to 1 gives the part of the gap that is certain.
    gap = (
        min(abs(math.log(end or 1)) for end in (comparison.low, comparison.high)) if rank < 3 else 0
    )
    return min(rank, 1) if comparison.outputs == "differ" else rank, -gap


def most_urgent_first(comparisons: Iterable[Comparison]) -> list[Comparison]:
    """Sorts comparisons by urgency.

    If several confidence intervals overlap that of the most urgent comparison, the earliest of
    these comparisons comes first.
    """
    listed = list(comparisons)
    order = sorted(listed, key=urgency_key)
    if not order:
        return []
    kind = order[0].verdict, order[0].outputs
    lead = next(
        comparison
        for comparison in listed
        if (comparison.verdict, comparison.outputs) == kind
        and intervals_overlap(comparison, order[0])
    )
    return [lead, *(comparison for comparison in order if comparison is not lead)]


def verdict_label(comparison: Comparison) -> str:
    """Returns the verdict's word for the metric, or a more exact label for an inconclusive one."""
    if comparison.verdict == "inconclusive" and comparison.not_slower:
        return f"not {direction(comparison.metric, 'slower')}"
    if comparison.heap and comparison.heap.decides:
        return "depends on the heap"
    return direction(comparison.metric, comparison.verdict or "no verdict")


def count_labels(labels: Iterable[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(labels).items())


def verdict_words(comparison: Comparison | SideGap) -> str:
    """Returns the verdict with its ratio and confidence interval."""
    if isinstance(comparison, SampleComparison):
        return f"{format_ratio(comparison.ratio)}, no verdict" if comparison.ratio else "no verdict"
    if not (comparison.ratio and comparison.low and comparison.high):
        return direction(comparison.metric, comparison.verdict)
    if comparison.verdict in ("slower", "faster"):
        return format_directed_ratio(
            comparison.ratio, comparison.low, comparison.high, comparison.verdict, comparison.metric
        )
    word = verdict_label(comparison) if isinstance(comparison, Comparison) else comparison.verdict
    return f"{word}, {format_ratio(comparison.ratio, comparison.low, comparison.high)}"


def brief_verdict(comparison: Comparison) -> str:
    """Returns the verdict with the size of a gap, but without a confidence interval."""
    return (
        format_gap_size(comparison.ratio, comparison.metric)
        if has_gap(comparison) and comparison.ratio
        else verdict_label(comparison)
    )


def other_metric_gap(gap: SideGap, per: str = "inference") -> str:
    """Describes a gap in a metric other than the run's main metric."""
    metric, floor = METRICS[gap.metric], MIN_GROWTH_BYTES / 1024
    if gap.metric == "growth" and min(gap.baseline or 0, gap.candidate or 0) <= floor:
        # The floor is not a measured value, so a ratio to the floor would mean nothing.
        sides = (
            quantity(value, metric.unit) if value and value > floor else "none seen"
            for value in (gap.baseline, gap.candidate)
        )
        return f"{metric.title} per {per}: {' → '.join(sides)}"
    figures = format_change(gap.baseline, gap.candidate, metric.unit)
    return f"{metric.title_for(per)} {figures}, {verdict_words(gap)}"


def _heap_state(state: HeapState) -> str:
    faults = (state.baseline_page_faults, state.candidate_page_faults)
    counts = " → ".join(f"{count or 0:,.0f}" for count in faults)
    with_faults = f", with {counts} page faults per inference" if counts != "0 → 0" else ""
    return format_ratio(state.ratio, state.low, state.high) + with_faults


def heap_states(states: HeapStates) -> str:
    return (
        f"If the allocator keeps freed memory, the ratio is {_heap_state(states.kept)}. "
        f"If freed memory goes back to the kernel, the ratio is {_heap_state(states.returned)}."
    )


def heap_dependence(comparison: Comparison, is_large: bool) -> list[str]:
    """Returns a caveat if heap trimming changes the size of the gap but not the verdict.

    `is_large` selects whether to report only a large change or only a small change.
    """
    states = comparison.heap
    if not states or (states.decides and not comparison.not_slower):
        return []
    smaller, larger = sorted((states.kept.ratio, states.returned.ratio))
    sentence = f"The size of the gap depends on how the heap is managed. {heap_states(states)}"
    return [sentence] if (larger / smaller >= _LARGE_HEAP_FACTOR) == is_large else []


def cautions(comparison: Comparison) -> list[str]:
    """Returns the minor caveats of a comparison, for the Caution section."""
    sentences = []
    if comparison.twins_differ:
        sentences.append(
            "Two copies of the baseline differed, so the interval is widened by their gap."
        )
    sentences += heap_dependence(comparison, is_large=False)
    if not comparison.paired and not isinstance(comparison, SampleComparison):
        drift = ", so the interval allows for drift" if METRICS[comparison.metric].drifts else ""
        sentences.append(f"Not paired: the two environments did not take turns{drift}.")
    if comparison.outputs == "unchecked" and comparison.agreement and comparison.agreement.detail:
        sentences.append(f"Outputs are unchecked: {comparison.agreement.detail}.")
    if comparison.outputs == "match" and (names := comparison.constant_inputs):
        sentences.append(
            f"The output check is weak: {abbreviated_list(names)} "
            f"{'were' if names[1:] else 'was'} constant. "
            f"Give real values, as in `inputs: {{{names[0]}: {{values: [...]}}}}` or "
            "`inputs: real.npz`."
        )
    return sentences


def error_and_limit(agreement: Agreement) -> str:
    return (
        f"off by {precise_percent(agreement.error)}, where {precise_percent(agreement.allowed)} is "
        "allowed"
    )


def outputs_sentence(comparison: Comparison, noun: str = "Outputs") -> str:
    agreement = comparison.agreement
    text = f"{noun} {'are unchecked' if comparison.outputs == 'unchecked' else comparison.outputs}"
    if agreement and agreement.detail:
        text += f": {agreement.detail}"
    elif agreement and agreement.allowed:
        text += f": {error_and_limit(agreement)}"
    if agreement and agreement.max_error is not None and not agreement.detail:
        text += f" (largest error {agreement.max_error:.3g})"
    return f"{text}."


def ignored_fields(agreement: Agreement | None) -> list[str]:
    """Returns a sentence that lists the fields of a server's responses that were not compared."""
    if not (agreement and agreement.ignored):
        return []
    names = ", ".join(agreement.ignored[:_MAX_FIELDS])
    more = len(agreement.ignored) - _MAX_FIELDS
    return [
        "Ignored, because they vary between launches or describe the server: "
        f"{names}{f' and {more} more' if more > 0 else ''}."
    ]


def mechanism_lines(comparison: Comparison, advises: bool = True) -> list[str]:
    """Returns the lines of the How section. With `advises`, each line ends with what to try."""
    lines = [
        mechanism.text + (f". Try {mechanism.advice}" if advises and mechanism.advice else "")
        for mechanism in comparison.mechanisms
    ]
    return lines + comparison.mechanism_notes


def hints(comparison: Comparison) -> list[str]:
    """Returns the possible causes. All hints are about speed, so other metrics get no hints."""
    is_a_time = METRICS[comparison.metric].unit == "ms"
    return [
        f"Possible cause in the slower environment: {hint}."
        for hint in comparison.hints
        if is_a_time
    ]
