"""One comparison in a sentence: the verdict against its baseline, and the reasons to doubt it."""

from matrix.compare.summary import Comparison, SampleComparison
from matrix.compare.verdict import INTERIM_ANALYSES
from matrix.metrics import METRICS
from matrix.report import gap_breakdown, phases, words


def _single_sample_sentence(comparison: SampleComparison) -> str:
    if not comparison.layers and not (comparison.baseline_ms and comparison.candidate_ms):
        differences = words.counted(len(comparison.differences), "difference")
        return f"{comparison.candidate} has {differences} from {comparison.baseline}. No times, no verdict."
    text = f"{comparison.candidate} against {comparison.baseline}"
    if comparison.ratio:
        verb = (
            "totals" if comparison.measure in (None, "total") else f"has a {comparison.measure} of"
        )
        unit = words.time_unit(comparison)
        text = (
            f"{comparison.candidate} {verb} {words.quantity(comparison.candidate_ms, unit)} against "
            f"{words.quantity(comparison.baseline_ms, unit)} in {comparison.baseline}"
        )
    if comparison.without_unit:
        holds = ", so this holds only if both use the same one" if comparison.ratio else ""
        text = (
            f"The unit of time in {words.abbreviated_list(comparison.without_unit)} is unknown{holds}. "
            f"{text}"
        )
    return f"{text}{gap_breakdown.single_sample_clause(comparison)}. One sample gives no verdict."


def is_same_or_not_slower(comparison: Comparison) -> bool:
    """Whether it is called the same, or at least not slower."""
    return comparison.verdict == "same" or (
        comparison.verdict == "inconclusive" and bool(comparison.not_slower)
    )


def _nothing_varied(comparison: Comparison) -> bool:
    return comparison.nothing_varied and comparison.verdict in ("same", "inconclusive")


def verdict_sentence(
    comparison: Comparison,
    tolerance: float,
    name_workload: bool,
    figures: str = "",
    names_place: bool = True,
) -> str:
    """`figures` are those of the two sides, in the metric's unit."""
    if isinstance(comparison, SampleComparison):
        return _single_sample_sentence(comparison)
    metric = METRICS[comparison.metric]
    name = (
        f"On {comparison.workload}, {comparison.candidate}"
        if name_workload
        else comparison.candidate
    )
    pair, within = f"{name} against {comparison.baseline}", f"{tolerance * 100:g}%"
    figures = f" ({figures})" if figures else ""
    worse = words.direction(comparison.metric, "slower")
    if _nothing_varied(comparison):
        return (
            f"{pair}: nothing was varied. Their workers found the same, so this says nothing "
            f"about {words.abbreviated_list(comparison.unwitnessed)}."
        )
    if comparison.verdict == "same":
        return f"{name} has the same {metric.title} as {comparison.baseline}{figures}, within {within}."
    if is_same_or_not_slower(comparison):
        verb = f"is not {worse}" if metric.is_warm_time else f"has no {worse} {metric.title}"
        return f"{name} {verb} than {comparison.baseline} by more than {within}{figures}."
    if comparison.heap and comparison.heap.decides:
        return f"{pair} is inconclusive: the result depends on how the heap is managed."
    if not words.has_gap(comparison):
        return f"{pair} is inconclusive."
    size = words.brief_verdict(comparison)
    verb = f"is {size}" if metric.is_warm_time else f"has {size} {metric.title}"
    location = gap_breakdown.location_clause(comparison) if names_place else ""
    location = " in total time, from occasional stalls" if comparison.by_totals else location
    return f"{name} {verb} than {comparison.baseline}{phases.phase_suffix(comparison)}{figures}{location}."


def inconclusive_range(comparison: Comparison) -> list[str]:
    """Says what an inconclusive comparison leaves possible. It gives no estimate."""
    is_open = comparison.verdict == "inconclusive" and not (
        is_same_or_not_slower(comparison) or _nothing_varied(comparison)
    )
    if not is_open or comparison.emulated or (comparison.heap and comparison.heap.decides):
        return []
    if not (comparison.low and comparison.high) or comparison.launches < INTERIM_ANALYSES[0]:
        return [f"It had too few launches for a verdict ({comparison.launches})."]
    if not comparison.low <= 1 <= comparison.high and not comparison.largest_gap:
        return []
    bounds = f"{words.format_ratio(comparison.low)} to {words.format_ratio(comparison.high)}"
    title = METRICS[comparison.metric].title + phases.phase_suffix(comparison)
    sentences = [f"The measurements allow anything from {bounds} the {title}."]
    if comparison.largest_gap and comparison.largest_gap > 1.1 * (
        max(comparison.high, 1 / comparison.low) - 1
    ):
        counted = "every phase of the run" if comparison.phase else "occasional stalls"
        sentences.append(
            f"With {counted} counted, a gap of up to {comparison.largest_gap:.1%} is not ruled out."
        )
    return sentences


def depends_on_heap(comparison: Comparison) -> bool:
    """Whether the two states of the heap leave the comparison without an answer."""
    return bool(comparison.heap and comparison.heap.decides and not comparison.not_slower)


def essential_caveats(comparison: Comparison) -> list[str]:
    """What must never be parted from the claim."""
    caveats = words.heap_dependence(comparison, is_large=True)
    if comparison.heap and depends_on_heap(comparison):
        caveats += [words.heap_states(comparison.heap), *filter(None, [comparison.to_settle])]
    if (
        is_same_or_not_slower(comparison)
        and comparison.unwitnessed
        and not comparison.nothing_varied
    ):
        caveats.append(
            f"Nothing read back shows that {words.abbreviated_list(comparison.unwitnessed)} took effect."
        )
    if ratio := comparison.contradicting_layers_ratio:
        caveats.append(
            "Doubt this result: in a separate pass, its layers took "
            f"{words.format_ratio(ratio)} the time."
        )
    return caveats


def all_caveats(comparison: Comparison) -> list[str]:
    return [*essential_caveats(comparison), *words.cautions(comparison)]


def scope(comparison: Comparison) -> str | None:
    """A program's scope is always given, since it says which frames were timed."""
    return (
        comparison.scope
        if (is_same_or_not_slower(comparison) or comparison.phase)
        and not _nothing_varied(comparison)
        else None
    )


def standalone_verdict(
    comparison: Comparison, tolerance: float, name_workload: bool = False
) -> str:
    """All of it, for a place where the sentence stands alone."""
    holds = [f"That holds {scope(comparison)}."] if scope(comparison) else []
    differ = [words.outputs_sentence(comparison)] if comparison.outputs == "differ" else []
    sentence = verdict_sentence(comparison, tolerance, name_workload)
    return " ".join(
        [*differ, sentence, *inconclusive_range(comparison), *holds, *essential_caveats(comparison)]
    )
