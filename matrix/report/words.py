"""Figures and verdicts in words. Every rendering takes its sentences from here."""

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

_MAX_NAMES = 3
# The factor between the heap's two ratios from which either alone would mislead.
_LARGE_HEAP_FACTOR = 1.25
_SIZE_UNITS = (("GB", 10**9), ("MB", 10**6), ("kB", 10**3), ("bytes", 1))
_QUOTED = re.compile(r"`([^`]+)`")
# In capitals, so that nobody takes it for `match` at a glance.
OUTPUTS_DIFFER = "DIFFER"


def number(value: float | None) -> str:
    """Three significant digits, without an exponent."""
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
    """Nothing where pasted text gives none."""
    return "" if isinstance(comparison, SampleComparison) and comparison.without_unit else "ms"


def format_change(before: float | None, after: float | None, unit: str) -> str:
    return f"{number(before)} → {quantity(after, unit)}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{round(share * 100)}%"


def precise_percent(share: float | None) -> str:
    """For errors and their bounds, which are often far below 1%."""
    if share is None:
        return "-"
    return "under 0.001%" if 0 < share < 1e-5 else f"{float(f'{share * 100:.2g}'):g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def abbreviated_list(names: Iterable[str]) -> str:
    listed = list(dict.fromkeys(names))
    if len(listed) > _MAX_NAMES:
        listed[_MAX_NAMES - 1 :] = [f"{len(listed) - _MAX_NAMES + 1} more"]
    return " and ".join(filter(None, (", ".join(listed[:-1]), *listed[-1:])))


def without_backticks(text: str) -> str:
    """Messages quote a command with backticks, which a page or a ticket would show as they are."""
    return _QUOTED.sub(r'"\1"', text)


def _factor(ratio: float) -> str:
    return f"{ratio:.2f}" if 0.1 <= ratio < 100 else number(ratio)


def interval(low: float | None, high: float | None) -> str:
    """Returns a ratio's confidence interval in brackets, or nothing if a bound is missing."""
    return f"[{_factor(low)}, {_factor(high)}]" if low and high else ""


def format_ratio(
    ratio: float, low: float | None = None, high: float | None = None, word: str = ""
) -> str:
    return " ".join(filter(None, [f"{_factor(ratio)}×", word, interval(low, high)]))


def direction(metric: str, verdict: str) -> str:
    """`slower` and `faster` are for times. Anything else is higher or lower."""
    size_words = {"slower": "higher", "faster": "lower"}
    return verdict if METRICS[metric].is_warm_time else size_words.get(verdict, verdict)


def format_gap_size(ratio: float, metric: str) -> str:
    """A speed-up reads as `2.00× faster`, never as 0.50."""
    return format_ratio(
        max(ratio, 1 / ratio), word=direction(metric, "slower" if ratio > 1 else "faster")
    )


def format_directed_ratio(ratio: float, low: float, high: float, verdict: str, metric: str) -> str:
    if verdict == "faster":
        ratio, low, high = 1 / ratio, 1 / high, 1 / low
    return format_ratio(ratio, low, high, direction(metric, verdict))


def has_gap(comparison: Comparison) -> bool:
    return comparison.verdict in ("slower", "faster")


def intervals_overlap(one: Comparison | Effect, other: Comparison | Effect) -> bool:
    return (one.low or 1) <= (other.high or 1) and (other.low or 1) <= (one.high or 1)


def urgency_key(comparison: Comparison) -> tuple[int, float]:
    """Sorts the comparison that most needs attention first."""
    rank = {"slower": 0, "faster": 2, "inconclusive": 3}.get(comparison.verdict, 4)
    # By the end of the interval nearest to 1: the gap that is certain.
    gap = (
        min(abs(math.log(end or 1)) for end in (comparison.low, comparison.high)) if rank < 3 else 0
    )
    return min(rank, 1) if comparison.outputs == "differ" else rank, -gap


def most_urgent_first(comparisons: Iterable[Comparison]) -> list[Comparison]:
    """By urgency. Of those that cannot be told from the worst, the earliest leads."""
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
    """The verdict in the words of its metric, or what is known in place of one."""
    if comparison.verdict == "inconclusive" and comparison.not_slower:
        return f"not {direction(comparison.metric, 'slower')}"
    if comparison.heap and comparison.heap.decides:
        return "depends on the heap"
    return direction(comparison.metric, comparison.verdict or "no verdict")


def count_labels(labels: Iterable[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(labels).items())


def verdict_words(comparison: Comparison | SideGap) -> str:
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
    return (
        format_gap_size(comparison.ratio, comparison.metric)
        if has_gap(comparison) and comparison.ratio
        else verdict_label(comparison)
    )


def other_metric_gap(gap: SideGap) -> str:
    metric, floor = METRICS[gap.metric], MIN_GROWTH_BYTES / 1024
    if gap.metric == "growth" and min(gap.baseline or 0, gap.candidate or 0) <= floor:
        # The floor is no measurement, so there is no ratio to it.
        sides = (
            quantity(value, metric.unit) if value and value > floor else "none seen"
            for value in (gap.baseline, gap.candidate)
        )
        return f"{metric.title} an inference: {' → '.join(sides)}"
    figures = format_change(gap.baseline, gap.candidate, metric.unit)
    return f"{metric.title} {figures}, {verdict_words(gap)}"


def _heap_state(state: HeapState) -> str:
    faults = (state.baseline_page_faults, state.candidate_page_faults)
    counts = " → ".join(f"{count or 0:,.0f}" for count in faults)
    with_faults = f", with {counts} page faults per inference" if counts != "0 → 0" else ""
    return format_ratio(state.ratio, state.low, state.high) + with_faults


def heap_states(states: HeapStates) -> str:
    return (
        f"Where the allocator keeps freed buffers the ratio is {_heap_state(states.kept)}. "
        f"Where it returns them to the kernel it is {_heap_state(states.returned)}."
    )


def heap_dependence(comparison: Comparison, is_large: bool) -> list[str]:
    """Where the heap's states share a verdict but not a ratio, by much or by little."""
    states = comparison.heap
    if not states or (states.decides and not comparison.not_slower):
        return []
    smaller, larger = sorted((states.kept.ratio, states.returned.ratio))
    sentence = f"The size of the gap depends on how the heap is managed. {heap_states(states)}"
    return [sentence] if (larger / smaller >= _LARGE_HEAP_FACTOR) == is_large else []


def cautions(comparison: Comparison) -> list[str]:
    sentences = []
    if comparison.twins_differ:
        sentences.append(
            "Two copies of the baseline differed, so the interval is widened by their gap."
        )
    sentences += heap_dependence(comparison, is_large=False)
    if not comparison.paired and not isinstance(comparison, SampleComparison):
        drift = ", so the interval allows for drift" if METRICS[comparison.metric].drifts else ""
        sentences.append(f"Not paired: the two did not take turns{drift}.")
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


def mechanism_lines(comparison: Comparison, advises: bool = True) -> list[str]:
    lines = [
        mechanism.text + (f". Try {mechanism.advice}" if advises and mechanism.advice else "")
        for mechanism in comparison.mechanisms
    ]
    return lines + comparison.mechanism_notes


def hints(comparison: Comparison) -> list[str]:
    """They are all about speed, and so say nothing of a gap in memory or energy."""
    is_a_time = METRICS[comparison.metric].unit == "ms"
    return [f"Suspicion about the slower one: {hint}." for hint in comparison.hints if is_a_time]
