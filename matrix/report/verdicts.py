"""Describes one comparison in sentences: the verdict, and the reasons to doubt the verdict.

A read-back value is a setting's value as read from inside the worker. `Comparison.unwitnessed`
lists the settings that differ in the spec but not in any read-back value. `Comparison.to_settle` is
the advice on how to get a verdict.
"""

from matrix.compare.summary import Comparison, SampleComparison
from matrix.compare.verdict import INTERIM_ANALYSES
from matrix.metrics import METRICS
from matrix.report import gap_breakdown, phases, words


def _single_sample_sentence(comparison: SampleComparison) -> str:
    if not comparison.layers and not (comparison.baseline_ms and comparison.candidate_ms):
        differences = words.counted(len(comparison.differences), "difference")
        return (
            f"{comparison.candidate} has {differences} from {comparison.baseline}. There are no "
            "times, so there is no verdict."
        )
    text = f"{comparison.candidate} against {comparison.baseline}"
    if comparison.ratio:
        verb = (
            "totals" if comparison.measure in (None, "total") else f"has a {comparison.measure} of"
        )
        unit = words.time_unit(comparison)
        text = (
            f"{comparison.candidate} {verb} {words.quantity(comparison.candidate_ms, unit)} "
            "against "
            f"{words.quantity(comparison.baseline_ms, unit)} in {comparison.baseline}"
        )
    if comparison.without_unit:
        holds = ", so the comparison holds only if the units match" if comparison.ratio else ""
        text = (
            f"The unit of time in {words.abbreviated_list(comparison.without_unit)} is "
            f"unknown{holds}. "
            f"{text}"
        )
    return f"{text}{gap_breakdown.single_sample_clause(comparison)}. One sample gives no verdict."


def is_same_or_not_slower(comparison: Comparison) -> bool:
    """Returns whether the verdict is `same`, or a slowdown is ruled out."""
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
    includes_location: bool = True,
) -> str:
    """Returns the verdict as a sentence.

    `figures` has both sides' values in the metric's unit. With `includes_location`, the sentence
    also says where the gap is.
    """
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
            f"{pair}: nothing was varied. No read-back value differs, so this says nothing "
            f"about {words.abbreviated_list(comparison.unwitnessed)}."
        )
    title = metric.title_for(comparison.per)
    if comparison.verdict == "same":
        return f"{name} has the same {title} as {comparison.baseline}{figures}, within {within}."
    if is_same_or_not_slower(comparison):
        verb = f"is not {worse}" if metric.is_warm_time else f"has no {worse} {title}"
        return f"{name} {verb} than {comparison.baseline} by more than {within}{figures}."
    if comparison.heap and comparison.heap.decides:
        return f"{pair} is inconclusive: the result depends on how the heap is managed."
    if not words.has_gap(comparison):
        return f"{pair} is inconclusive."
    size = words.brief_verdict(comparison)
    action = "answers" if comparison.per == "request" else "is"
    verb = f"{action} {size}" if metric.is_warm_time else f"has {size} {title}"
    location = gap_breakdown.location_clause(comparison) if includes_location else ""
    location = " in total time, from occasional stalls" if comparison.by_totals else location
    return (
        f"{name} {verb} than "
        f"{comparison.baseline}{phases.phase_suffix(comparison)}{figures}{location}."
    )


def inconclusive_range(comparison: Comparison) -> list[str]:
    """Returns sentences on which gaps an inconclusive comparison still allows, with no estimate."""
    is_open = comparison.verdict == "inconclusive" and not (
        is_same_or_not_slower(comparison) or _nothing_varied(comparison)
    )
    if not is_open or comparison.emulated or (comparison.heap and comparison.heap.decides):
        return []
    if not (comparison.low and comparison.high) or comparison.launches < INTERIM_ANALYSES[0]:
        return [f"There were too few launches for a verdict (only {comparison.launches})."]
    if not comparison.low <= 1 <= comparison.high and not comparison.largest_gap:
        return []
    bounds = f"{words.format_ratio(comparison.low)} to {words.format_ratio(comparison.high)}"
    title = METRICS[comparison.metric].title_for(comparison.per) + phases.phase_suffix(comparison)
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
    """Returns whether there is no verdict because results with and without heap trimming differ."""
    return bool(comparison.heap and comparison.heap.decides and not comparison.not_slower)


def essential_caveats(comparison: Comparison) -> list[str]:
    """Returns the caveats that must always appear together with the verdict."""
    caveats = words.heap_dependence(comparison, is_large=True)
    if comparison.heap and depends_on_heap(comparison):
        caveats += [words.heap_states(comparison.heap), *filter(None, [comparison.to_settle])]
    if (
        is_same_or_not_slower(comparison)
        and comparison.unwitnessed
        and not comparison.nothing_varied
    ):
        caveats.append(
            f"No read-back value shows that {words.abbreviated_list(comparison.unwitnessed)} "
            "took effect."
        )
    if ratio := comparison.contradicting_layers_ratio:
        caveats.append(
            "This result is doubtful: in a separate pass, the candidate's layers took "
            f"{words.format_ratio(ratio)} the baseline's time."
        )
    return caveats


def all_caveats(comparison: Comparison) -> list[str]:
    return [*essential_caveats(comparison), *words.cautions(comparison)]


def scope(comparison: Comparison) -> str | None:
    """Returns the conditions under which a verdict of `same` or not slower holds.

    A program's scope is returned for any verdict, because it says which frames were timed.
    """
    return (
        comparison.scope
        if (is_same_or_not_slower(comparison) or comparison.phase)
        and not _nothing_varied(comparison)
        else None
    )


def standalone_verdict(
    comparison: Comparison, tolerance: float, name_workload: bool = False
) -> str:
    """Returns the verdict with its scope and essential caveats, for use outside a full report."""
    holds = [f"This result holds {scope(comparison)}."] if scope(comparison) else []
    differ = [words.outputs_sentence(comparison)] if comparison.outputs == "differ" else []
    sentence = verdict_sentence(comparison, tolerance, name_workload)
    return " ".join(
        [*differ, sentence, *inconclusive_range(comparison), *holds, *essential_caveats(comparison)]
    )
