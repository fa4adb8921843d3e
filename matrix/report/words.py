"""Figures and findings in words. Every rendering takes its sentences from here."""

from matrix.compare.summary import (
    Comparison,
    HeapState,
    HeapStates,
    LayerGap,
    PartGap,
    SampleComparison,
    SideGap,
)
from matrix.metrics import METRICS

_MAIN_SHARE = 0.25
_NAMED_SETTINGS = 3


def number(value: float | None) -> str:
    """Three significant digits, without an exponent."""
    if value is None:
        return "-"
    decimals = next(
        (d for d, least in enumerate((99.95, 9.995, 0.9995, 0.09995)) if abs(value) >= least), 4
    )
    return f"{value:,.{decimals}f}" if value else "0"


def quantity(value: float | None, unit: str) -> str:
    return "-" if value is None else f"{number(value)} {unit}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{round(share * 100)}%"


def _factor(ratio: float) -> str:
    return f"{ratio:.2f}" if 0.1 <= ratio < 100 else number(ratio)


def span(ratio: float, low: float | None, high: float | None, word: str = "") -> str:
    bounds = f" [{_factor(low)}, {_factor(high)}]" if low and high else ""
    return f"{_factor(ratio)}×{f' {word}' if word else ''}{bounds}"


def _direction(metric: str, verdict: str) -> str:
    return (
        verdict
        if METRICS[metric].is_warm_time
        else {"slower": "higher", "faster": "lower"}[verdict]
    )


def directed_span(ratio: float, low: float, high: float, verdict: str, metric: str) -> str:
    """A speed-up reads as `2.00× faster`, not as 0.50."""
    if verdict == "faster":
        ratio, low, high = 1 / ratio, 1 / high, 1 / low
    return span(ratio, low, high, _direction(metric, verdict))


def standing(found: Comparison) -> str:
    """The verdict, or what is known in place of one."""
    if found.verdict == "inconclusive" and found.not_slower:
        return f"not {_direction(found.metric, 'slower')}"
    return "depends on the heap" if found.heap and found.heap.decides else found.verdict


def verdict_words(found: Comparison | SideGap) -> str:
    if isinstance(found, SampleComparison):
        return f"{span(found.ratio, None, None)}, no verdict" if found.ratio else "no verdict"
    if not (found.ratio and found.low and found.high):
        return found.verdict
    if found.verdict in ("slower", "faster"):
        return directed_span(found.ratio, found.low, found.high, found.verdict, found.metric)
    word = standing(found) if isinstance(found, Comparison) else found.verdict
    return f"{word}, {span(found.ratio, found.low, found.high)}"


def layer_label(layer: LayerGap) -> str:
    return f"{layer.name} ({layer.op})" if layer.op and layer.op not in layer.name else layer.name


def is_clear(layer: LayerGap) -> bool:
    """Whether its interval leaves out no change. One sample has none, and is taken as it is."""
    return layer.low_ms is None or layer.high_ms is None or layer.low_ms * layer.high_ms > 0


def _amount(share: float) -> str:
    return "almost all" if share >= 0.9 else "most" if share > 0.5 else percent(share)


def where(layers: list[LayerGap]) -> str:
    """The layer that carries the gap, or failing that the operator. Nothing if neither does."""
    clear = [layer for layer in layers if layer.share and is_clear(layer)]
    if not clear:
        return ""
    first = clear[0]
    alike = [layer for layer in layers if layer.op == first.op and layer.share is not None]
    together = sum(layer.share or 0 for layer in alike)
    if (first.share or 0) <= 0.5 and first.op and len(alike) > 1 and together >= _MAIN_SHARE:
        return f", {_amount(together)} of it in {len(alike)} {first.op} layers"
    if (first.share or 0) >= _MAIN_SHARE:
        return f", {_amount(first.share or 0)} of it in {layer_label(first)}"
    return ""


def part_label(part: PartGap) -> str:
    return part.model or "between models"


def layers_within(part: PartGap, layers: list[LayerGap]) -> str:
    """As `where`, for the layers of one of a program's models."""
    prefix = f"{part.model}: "
    own = [layer for layer in layers if layer.name.startswith(prefix) and layer.share is not None]
    whole = sum(layer.share or 0 for layer in own)
    # Layers that account for little of their model's gap do not say where it is.
    if not own or whole < _MAIN_SHARE * (part.share or 0):
        return ""
    whole = max(whole, part.share or 0)
    return where(
        [
            layer.model_copy(
                update={
                    "name": layer.name.removeprefix(prefix),
                    "share": (layer.share or 0) / whole,
                }
            )
            for layer in own
        ]
    )


def _where_in_frame(parts: list[PartGap]) -> str:
    if (parts[0].share or 0) < _MAIN_SHARE:
        return ""
    place = f"in {parts[0].model}" if parts[0].model else "between its models"
    return f", {_amount(parts[0].share or 0)} of it {place}"


def side_gap(gap: SideGap) -> str:
    metric = METRICS[gap.metric]
    change = f"{number(gap.baseline)} → {quantity(gap.candidate, metric.unit)}"
    return f"{metric.title} {change}, {verdict_words(gap)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def _sample_finding(found: SampleComparison) -> str:
    if not found.layers:
        differences = counted(len(found.differences), "difference")
        return f"{found.candidate} has {differences} from {found.baseline}. No times, no verdict."
    text = f"{found.candidate} against {found.baseline}"
    if found.ratio:
        text = (
            f"{found.candidate} totals {quantity(found.candidate_ms, 'ms')} against "
            f"{quantity(found.baseline_ms, 'ms')} in {found.baseline}"
        )
    for first in found.operators[:1]:
        if first.op and (first.share or 0) >= _MAIN_SHARE:
            layers = counted(first.layers, f"{first.op} layer")
            text += f", with {percent(first.share)} of the difference in {layers}"
    return f"{text}. One sample gives no verdict."


def _some(names: list[str]) -> str:
    more = len(names) - _NAMED_SETTINGS
    return ", ".join(names[:_NAMED_SETTINGS]) + (f" and {more} more" if more > 0 else "")


def _heap_state(state: HeapState) -> str:
    faults = (state.baseline_page_faults, state.candidate_page_faults)
    counts = " → ".join(f"{count or 0:,.0f}" for count in faults)
    return f"{span(state.ratio, state.low, state.high)}, with {counts} page faults an inference"


def _heap(states: HeapStates) -> str:
    return (
        f"Where the allocator keeps freed buffers the ratio is {_heap_state(states.kept)}. "
        f"Where it returns them to the kernel it is {_heap_state(states.returned)}."
    )


def finding(comparison: Comparison, tolerance: float, name_workload: bool = False) -> str:
    if isinstance(comparison, SampleComparison):
        return _sample_finding(comparison)
    name = comparison.candidate + (f" on {comparison.workload}" if name_workload else "")
    title = METRICS[comparison.metric].title
    if comparison.nothing_varied and comparison.verdict in ("same", "inconclusive"):
        text = (
            f"{name}: nothing was varied. Its worker and the baseline's found the same, so this "
            f"says nothing about {_some(comparison.unwitnessed)}."
        )
    elif comparison.verdict == "inconclusive" and comparison.not_slower:
        worse = _direction(comparison.metric, "slower")
        text = f"{name} is not {worse} by more than {tolerance * 100:g}% ({comparison.scope})."
    elif comparison.heap and comparison.heap.decides:
        text = f"{name}: it depends on the heap. {_heap(comparison.heap)} {comparison.to_settle}"
    elif comparison.verdict == "inconclusive":
        text = f"{name}: inconclusive. {comparison.to_settle}"
    elif comparison.verdict == "same":
        text = f"{name} has the same {title}, within {tolerance * 100:g}% ({comparison.scope})."
    else:
        size = verdict_words(comparison).partition(" [")[0]
        claim = f"is {size}" if METRICS[comparison.metric].is_warm_time else f"has {size} {title}"
        stalls = " in total time, from occasional stalls" if comparison.by_totals else ""
        place = _where_in_frame(comparison.parts) if comparison.parts else where(comparison.layers)
        text = f"{name} {claim}{stalls or place}."
    passes = comparison.verdict == "same" or standing(comparison).startswith("not ")
    if passes and comparison.unwitnessed and not comparison.nothing_varied:
        text += f" Nothing read back shows that {_some(comparison.unwitnessed)} took effect."
    if ratio := comparison.contradicting_layers_ratio:
        text += f" Doubt this: timed apart, its layers take {span(ratio, None, None)} the time."
    return text + (" Its outputs differ." if comparison.outputs == "differ" else "")


def cautions(comparison: Comparison) -> list[str]:
    found = []
    if comparison.twins_differ:
        found.append(
            "Two copies of the baseline differed, so the interval is widened by their gap."
        )
    if comparison.heap and (comparison.not_slower or not comparison.heap.decides):
        found.append(f"The size of the gap depends on the heap. {_heap(comparison.heap)}")
    if not comparison.paired and not isinstance(comparison, SampleComparison):
        found.append("Not paired: the two did not take turns, so the interval allows for drift.")
    if comparison.agreement and comparison.agreement.detail:
        verb = "differ" if comparison.outputs == "differ" else "are unchecked"
        found.append(f"Outputs {verb}: {comparison.agreement.detail}.")
    return found


def outputs(comparison: Comparison) -> str:
    agreed = comparison.agreement
    text = f"Outputs {'are unchecked' if comparison.outputs == 'unchecked' else comparison.outputs}"
    if agreed and agreed.detail:
        text += f": {agreed.detail}"
    if agreed and agreed.max_error is not None:
        cosine = "" if agreed.cosine is None else f", cosine similarity {agreed.cosine:.6f}"
        text += f" (largest error {agreed.max_error:.3g}{cosine})"
    return f"{text}."


def how(comparison: Comparison, advises: bool = True) -> list[str]:
    lines = [
        mechanism.text + (f". Try {mechanism.advice}" if advises and mechanism.advice else "")
        for mechanism in comparison.mechanisms
    ]
    return lines + comparison.mechanism_notes


def hints(comparison: Comparison) -> list[str]:
    return [f"Suspicion about the slower one: {hint}." for hint in comparison.hints]


def layer_remarks(comparison: Comparison) -> list[str]:
    left = comparison.unexplained_share
    remarks = []
    if comparison.contradicting_layers_ratio:
        remarks.append("The layers contradict the timed gap, so none is given a share of it.")
    elif left is None and comparison.layers:
        remarks.append("No gap was shared out among the layers, so their changes may be noise.")
    elif left and left >= 0.01:
        remarks.append(f"{percent(left)} of the gap is in no layer with a time on both sides.")
    return [*remarks, *comparison.layer_notes]
