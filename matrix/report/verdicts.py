"""One comparison in a sentence: the verdict against its baseline, and the reasons to doubt it."""

from matrix.compare.summary import Comparison, SampleComparison
from matrix.compare.verdict import INTERIM_ANALYSES
from matrix.metrics import METRICS
from matrix.report import gap_breakdown, phases, words


def _of_one_sample(found: SampleComparison) -> str:
    if not found.layers and not (found.baseline_ms and found.candidate_ms):
        differences = words.counted(len(found.differences), "difference")
        return f"{found.candidate} has {differences} from {found.baseline}. No times, no verdict."
    text = f"{found.candidate} against {found.baseline}"
    if found.ratio:
        verb = "totals" if found.measure in (None, "total") else f"has a {found.measure} of"
        unit = words.time_unit(found)
        text = (
            f"{found.candidate} {verb} {words.quantity(found.candidate_ms, unit)} against "
            f"{words.quantity(found.baseline_ms, unit)} in {found.baseline}"
        )
    if found.without_unit:
        holds = ", so this holds only if both use the same one" if found.ratio else ""
        text = (
            f"The unit of time in {words.abbreviated_list(found.without_unit)} is unknown{holds}. "
            f"{text}"
        )
    return f"{text}{gap_breakdown.single_sample_clause(found)}. One sample gives no verdict."


def is_same_or_not_slower(found: Comparison) -> bool:
    """Whether it is called the same, or at least not slower."""
    return found.verdict == "same" or (found.verdict == "inconclusive" and bool(found.not_slower))


def _is_empty(found: Comparison) -> bool:
    return found.nothing_varied and found.verdict in ("same", "inconclusive")


def verdict_sentence(
    found: Comparison,
    tolerance: float,
    name_workload: bool,
    figures: str = "",
    names_place: bool = True,
) -> str:
    """`figures` are those of the two sides, in the metric's unit."""
    if isinstance(found, SampleComparison):
        return _of_one_sample(found)
    metric = METRICS[found.metric]
    name = f"On {found.workload}, {found.candidate}" if name_workload else found.candidate
    pair, within = f"{name} against {found.baseline}", f"{tolerance * 100:g}%"
    figures = f" ({figures})" if figures else ""
    worse = words.direction(found.metric, "slower")
    if _is_empty(found):
        return (
            f"{pair}: nothing was varied. Their workers found the same, so this says nothing "
            f"about {words.abbreviated_list(found.unwitnessed)}."
        )
    if found.verdict == "same":
        return f"{name} has the same {metric.title} as {found.baseline}{figures}, within {within}."
    if is_same_or_not_slower(found):
        verb = f"is not {worse}" if metric.is_warm_time else f"has no {worse} {metric.title}"
        return f"{name} {verb} than {found.baseline} by more than {within}{figures}."
    if found.heap and found.heap.decides:
        return f"{pair} is inconclusive: the result depends on how the heap is managed."
    if not words.has_gap(found):
        return f"{pair} is inconclusive."
    size = words.brief_verdict(found)
    verb = f"is {size}" if metric.is_warm_time else f"has {size} {metric.title}"
    place = gap_breakdown.location_clause(found) if names_place else ""
    place = " in total time, from occasional stalls" if found.by_totals else place
    return f"{name} {verb} than {found.baseline}{phases.phase_suffix(found)}{figures}{place}."


def inconclusive_range(found: Comparison) -> list[str]:
    """Says what an inconclusive comparison leaves possible. It gives no estimate."""
    is_open = found.verdict == "inconclusive" and not (
        is_same_or_not_slower(found) or _is_empty(found)
    )
    if not is_open or found.emulated or (found.heap and found.heap.decides):
        return []
    if not (found.low and found.high) or found.launches < INTERIM_ANALYSES[0]:
        return [f"It had too few launches for a verdict ({found.launches})."]
    if not found.low <= 1 <= found.high and not found.largest_gap:
        return []
    bounds = f"{words.format_ratio(found.low)} to {words.format_ratio(found.high)}"
    title = METRICS[found.metric].title + phases.phase_suffix(found)
    sentences = [f"The measurements allow anything from {bounds} the {title}."]
    if found.largest_gap and found.largest_gap > 1.1 * (max(found.high, 1 / found.low) - 1):
        counted = "every phase of the run" if found.phase else "occasional stalls"
        sentences.append(
            f"With {counted} counted, a gap of up to {found.largest_gap:.1%} is not ruled out."
        )
    return sentences


def depends_on_heap(found: Comparison) -> bool:
    """Whether the two states of the heap leave the comparison without an answer."""
    return bool(found.heap and found.heap.decides and not found.not_slower)


def essential_caveats(found: Comparison) -> list[str]:
    """What must never be parted from the claim."""
    said = words.heap_dependence(found, is_large=True)
    if found.heap and depends_on_heap(found):
        said += [words.heap_states(found.heap), *filter(None, [found.to_settle])]
    if is_same_or_not_slower(found) and found.unwitnessed and not found.nothing_varied:
        said.append(
            f"Nothing read back shows that {words.abbreviated_list(found.unwitnessed)} took effect."
        )
    if ratio := found.contradicting_layers_ratio:
        said.append(
            "Doubt this result: in a separate pass, its layers took "
            f"{words.format_ratio(ratio)} the time."
        )
    return said


def all_caveats(found: Comparison) -> list[str]:
    return [*essential_caveats(found), *words.cautions(found)]


def scope(found: Comparison) -> str | None:
    """A program's scope is always given, since it says which frames were timed."""
    return (
        found.scope
        if (is_same_or_not_slower(found) or found.phase) and not _is_empty(found)
        else None
    )


def standalone_verdict(found: Comparison, tolerance: float, name_workload: bool = False) -> str:
    """All of it, for a place where the sentence stands alone."""
    holds = [f"That holds {scope(found)}."] if scope(found) else []
    differ = [words.outputs_sentence(found)] if found.outputs == "differ" else []
    said = verdict_sentence(found, tolerance, name_workload)
    return " ".join([*differ, said, *inconclusive_range(found), *holds, *essential_caveats(found)])
