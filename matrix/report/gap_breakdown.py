"""Describes where a gap is: in which layers, or in which parts of a program's frame.

A frame is one pass of a program's main loop. Its parts are each model's inferences and the time
outside inference.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from matrix.compare.layers import gaps_by_operator
from matrix.compare.summary import Comparison, LayerGap, PartGap, SampleComparison
from matrix.protocol import COPY_PROVIDER
from matrix.report.fit import shorten_start
from matrix.report.function_gaps import function_lines
from matrix.report.phases import run_part_lines
from matrix.report.sections import ReportLine, ReportTable
from matrix.report.words import (
    counted,
    format_change,
    number,
    percent,
    signed,
    time_unit,
    whole_percents,
)

_MAIN_SHARE, _MIN_SHARE = 0.25, 0.05
# Shares outside this range mislead, because some layers gain the time that others lose.
_READABLE_SHARE_RANGE = (-0.15, 1.05)
_MAX_LISTED, _MAX_LABEL_LENGTH = 3, 44
OUTSIDE_INFERENCE = "outside inference"

_ROUNDING, _ALMOST_ALL = 0.005, 0.9

LayerOrPartGap = LayerGap | PartGap


@dataclass(frozen=True)
class _BreakdownRow:
    name: str
    # The baseline's and the candidate's milliseconds, where they are known.
    times: tuple[float, float] | None
    share: float
    remark: str = ""


def label(entry: LayerOrPartGap) -> str:
    """Returns the shortened name of a layer with its operator, or the name of a part of a frame."""
    if isinstance(entry, PartGap):
        model = shorten_start(entry.model or OUTSIDE_INFERENCE, _MAX_LABEL_LENGTH)
        return {"queue": "waiting in a queue", "loading": f"loading {model}"}.get(
            entry.kind or "", model
        )
    name = shorten_start(entry.name, _MAX_LABEL_LENGTH)
    return f"{name} ({entry.op})" if entry.op and entry.op not in name else name


def has_both_times(layer: LayerGap) -> bool:
    return layer.baseline_ms is not None and layer.candidate_ms is not None


def is_significant(entry: LayerOrPartGap) -> bool:
    """Returns whether the confidence interval excludes zero.

    A single sample has no interval, and counts as significant.
    """
    return entry.low_ms is None or entry.high_ms is None or entry.low_ms * entry.high_ms > 0


def has_opposing_changes(items: Sequence[LayerOrPartGap]) -> bool:
    """Returns whether the gap is the net result of large changes in both directions."""
    least, most = _READABLE_SHARE_RANGE
    return any(not least <= (entry.share or 0) <= most for entry in items)


def _largest_opposing(items: Sequence[LayerOrPartGap]) -> LayerOrPartGap | None:
    opposing = [
        entry for entry in items if (entry.share or 0) <= -_MIN_SHARE and is_significant(entry)
    ]
    return (
        min(opposing, key=lambda entry: entry.share or 0)
        if opposing and has_opposing_changes(items)
        else None
    )


def _amount(share: float) -> str:
    return "almost all" if share >= _ALMOST_ALL else "most" if share > 0.5 else percent(share)


def _layer_clause(layers: list[LayerGap]) -> str:
    """Returns a clause that names the layer, or else the operator, with much of the gap.

    The clause is empty if the gap is spread too widely.
    """
    significant = [layer for layer in layers if layer.share and is_significant(layer)]
    if not significant:
        return ""
    first, share = significant[0], significant[0].share or 0
    same_operator = [layer for layer in layers if layer.op == first.op and layer.share]
    together = sum(layer.share or 0 for layer in same_operator)
    location = label(first)
    if share <= 0.5 and first.op and together >= _MAIN_SHARE and share < _ALMOST_ALL * together:
        location, share = f"{len(same_operator)} {first.op} layers", together
    if share < _MAIN_SHARE:
        return ""
    if opposing := _largest_opposing(layers):
        return f", led by {location} and partly offset by {label(opposing)}"
    return f", {_amount(share)} of it in {location}"


def _model_layer_clause(part: PartGap, layers: list[LayerGap]) -> str:
    """Returns the `_layer_clause` for the layers of one of a program's models."""
    prefix = f"{part.model}: "
    model_layers = [
        layer for layer in layers if layer.name.startswith(prefix) and layer.share is not None
    ]
    whole = sum(layer.share or 0 for layer in model_layers)
    # If the layers explain little of their model's gap, they do not show where the gap is.
    if not model_layers or whole < _MAIN_SHARE * (part.share or 0):
        return ""
    whole = max(whole, part.share or 0)
    return _layer_clause(
        [
            layer.model_copy(
                update={
                    "name": layer.name.removeprefix(prefix),
                    "share": (layer.share or 0) / whole,
                }
            )
            for layer in model_layers
        ]
    )


def location_clause(comparison: Comparison) -> str:
    """Returns the end of a headline that says where the gap is. The text starts with a comma."""
    if not comparison.parts:
        return _layer_clause(comparison.layers)
    first = comparison.parts[0]
    if (first.share or 0) < _MAIN_SHARE or (first.kind and not is_significant(first)):
        return ""
    location = f"in {label(first)}" if first.model else label(first)
    if opposing := _largest_opposing(comparison.parts):
        return f", led by {label(first)} and partly offset by {label(opposing)}"
    return f", {_amount(first.share or 0)} of it {location}"


def _devices(layer: LayerGap) -> str:
    sides = dict.fromkeys(filter(None, (layer.baseline_provider, layer.candidate_provider)))
    return f" on {' → '.join(sides)}" if sides.keys() - {COPY_PROVIDER} else ""


def _providers(layers: list[LayerGap]) -> set[str]:
    sides = ((layer.baseline_provider, layer.candidate_provider) for layer in layers)
    return {provider for pair in sides for provider in pair if provider}


def _gap_ms(entry: LayerOrPartGap) -> float:
    return (entry.candidate_ms or 0) - (entry.baseline_ms or 0)


def _unmatched_share_text(comparison: Comparison) -> str:
    return (
        f"{percent(comparison.unexplained_share)} of the gap is outside the layers that both "
        "sides list"
    )


def _totals(comparison: Comparison) -> tuple[float, float] | None:
    """Returns the baseline's and the candidate's time that the shares refer to, if known."""
    if isinstance(comparison, SampleComparison) or (
        comparison.layer_gap_ms and not comparison.parts
    ):
        return None
    old, new = comparison.baseline_value, comparison.candidate_value
    return (old, new) if old and new else None


def _remainder_rows(
    comparison: Comparison, listed: Sequence[LayerOrPartGap]
) -> list[_BreakdownRow]:
    """Returns the rows that make the listed layers or parts add up to the gap."""
    share = 1 - sum(entry.share or 0 for entry in listed)
    times = None
    if totals := _totals(comparison):
        times = (
            totals[0] - sum(entry.baseline_ms or 0 for entry in listed),
            totals[1] - sum(entry.candidate_ms or 0 for entry in listed),
        )
    outside = 0 if comparison.parts else comparison.unexplained_share or 0
    if outside < 2 * _MIN_SHARE or outside > share + _ROUNDING:
        is_empty = comparison.parts and len(listed) == len(comparison.parts)
        name = (
            "everything else"
            if listed
            else f"spread over {counted(len(comparison.layers), 'layer')}"
        )
        return [] if is_empty else [_BreakdownRow(name, times, share)]
    name = (
        "outside the layers that both sides list"
        if totals is None and comparison.verdict is None
        else ""
    )
    rows = [_BreakdownRow(name or "not in any layer's time", None, min(outside, share))]
    if share - outside >= _ROUNDING:
        others = (
            f"the other {len(comparison.layers) - len(listed)} layers" if listed else "all layers"
        )
        rows.insert(0, _BreakdownRow(others, None, share - outside))
    return rows


def _row(entry: LayerOrPartGap, comparison: Comparison) -> _BreakdownRow:
    name, remark = label(entry), ""
    if isinstance(entry, PartGap) and entry.kind and not is_significant(entry):
        remark = ", within the noise"
    elif isinstance(entry, PartGap) and entry.kind == "loading":
        remark = f", at {entry.loaded_at.file}:{entry.loaded_at.line}" if entry.loaded_at else ""
    elif isinstance(entry, PartGap):
        remark = _model_layer_clause(entry, comparison.layers) if (entry.share or 0) > 0 else ""
    else:
        name += _devices(entry) if len(_providers(comparison.layers)) > 1 else ""
        remark = "" if is_significant(entry) else ", within the noise"
    return _BreakdownRow(
        name, (entry.baseline_ms or 0, entry.candidate_ms or 0), entry.share or 0, remark
    )


def breakdown_lines(comparison: Comparison) -> list[ReportLine]:
    """Returns the gap by layer or model, and by Python function. Each list adds up separately."""
    lines, functions = _layer_or_part_lines(comparison), function_lines(comparison)
    if not (lines and functions):
        return lines or functions
    # A server's functions would only repeat a queue or a model. They are still in the details.
    if comparison.parts and comparison.parts[0].kind in ("queue", "loading", "inference"):
        return lines
    if comparison.parts and comparison.parts[0].model is None:
        # Most of the gap is outside the models, so the functions say more and come first.
        has_models = len(comparison.parts) > 1
        return (
            [*functions, ReportLine("The same gap by model:"), *lines] if has_models else functions
        )
    return [*lines, *functions]


def _layer_or_part_lines(comparison: Comparison) -> list[ReportLine]:
    """Returns lines that add up to the gap: in percent, or in ms if changes cancel each other."""
    if comparison.run_parts:
        return run_part_lines(comparison)
    items: Sequence[LayerOrPartGap] = comparison.parts or comparison.layers
    shared = [entry for entry in items if entry.share]
    if comparison.phase not in (None, "steady") or not shared:
        return []
    listed = [entry for entry in items[:_MAX_LISTED] if (entry.share or 0) >= _MIN_SHARE]
    unit = time_unit(comparison)
    if opposing := _largest_opposing(items):
        listed.append(opposing)
    rows = [*(_row(entry, comparison) for entry in listed), *_remainder_rows(comparison, listed)]
    if min(row.share for row in rows) < _READABLE_SHARE_RANGE[0] / 3 or opposing:
        gap_ms = _gap_ms(shared[0]) / (shared[0].share or 1)
        sizes = [f"{signed(row.share * gap_ms)} {unit}".rstrip() for row in rows]
    else:
        percents = whole_percents([row.share for row in rows])
        rows = [row for row, size in zip(rows, percents, strict=True) if size]
        sizes = [f"{size}% of the gap" for size in percents if size]
    lines = [
        ReportLine(
            row.name,
            (
                format_change(*row.times, unit) if row.times and min(row.times) >= 0 else "",
                size + row.remark,
            ),
        )
        for row, size in zip(rows, sizes, strict=True)
    ]
    return (
        lines
        if comparison.parts
        else [*lines, *map(ReportLine, [*_separate_pass_note(comparison), *comparison.layer_notes])]
    )


def _separate_pass_note(comparison: Comparison) -> list[str]:
    if not comparison.layer_gap_ms:
        return []
    gap = number(abs(comparison.layer_gap_ms))
    return [f"The layers were timed in a separate pass. Their shares are of a gap of {gap} ms."]


def has_significant_change(comparison: Comparison) -> bool:
    """Returns whether any layer has a share of the gap that is larger than the layer's noise."""
    return any(
        abs(layer.share or 0) >= _ROUNDING and is_significant(layer) for layer in comparison.layers
    )


def has_shares(comparison: Comparison) -> bool:
    """Returns whether the layers have shares of the gap that are meaningful to show."""
    return any(layer.share is not None for layer in comparison.layers) and not has_opposing_changes(
        comparison.layers
    )


def layer_table_notes(comparison: Comparison) -> list[str]:
    """Returns the notes that a reader needs to interpret the layer table."""
    left, notes = comparison.unexplained_share, []
    if comparison.contradicting_layers_ratio:
        notes.append("The layers contradict the timed gap, so no layer is given a share.")
    elif left is None and comparison.layers:
        notes.append("No gap in time was divided among the layers. Their changes may be noise.")
    elif has_shares(comparison):
        notes.append("A share is a layer's change in time, as a part of the whole gap.")
    elif comparison.layers:
        notes.append("Some layers got slower and others faster, so no layer is given a share.")
    if left and left >= 0.01 and isinstance(comparison, SampleComparison):
        notes.append(f"{_unmatched_share_text(comparison)}.")
    elif left and left >= 0.01:
        notes.append(
            f"The layers account for {percent(1 - left)} of the gap. A layer's time is its "
            "fastest time in a separate pass, which leaves out waits for a core, CPU throttling "
            "and all work between layers."
        )
    return [*notes, *_separate_pass_note(comparison), *comparison.layer_notes]


def _ms(value: float | None) -> str:
    return "unknown" if value is None else number(value)


def _share(layer: LayerGap) -> str:
    if layer.share is None:
        return "-"
    return percent(min(layer.share, 1)) if is_significant(layer) else "in noise"


def _time_header(comparison: Comparison, title: str) -> str:
    return f"{title} {time_unit(comparison)}".rstrip()


def _table(title: str, columns: dict[str, list[str]]) -> ReportTable:
    return ReportTable(title, list(columns), list(map(list, zip(*columns.values(), strict=True))))


def layer_table(comparison: Comparison, limit: int | None = None) -> ReportTable:
    layers = comparison.layers[:limit]
    columns = {
        "layer": [layer.name for layer in layers],
        "operator": [layer.op for layer in layers],
        _time_header(comparison, "baseline"): [_ms(layer.baseline_ms) for layer in layers],
        _time_header(comparison, "candidate"): [_ms(layer.candidate_ms) for layer in layers],
        _time_header(comparison, "change"): [
            signed(layer.gap_ms) if has_both_times(layer) else "unknown" for layer in layers
        ],
    }
    if any(layer.low_ms is not None for layer in layers):
        columns["interval"] = [
            f"[{number(layer.low_ms)}, {number(layer.high_ms)}]" for layer in layers
        ]
    if has_shares(comparison):
        columns["share"] = list(map(_share, layers))
    providers = _providers(comparison.layers)
    if providers - {"CPU", "OpenVINO"} or len(providers) > 1:
        columns["ran on"] = [
            f"{layer.baseline_provider or '-'} → {layer.candidate_provider or '-'}"
            for layer in layers
        ]
    return _table("Layers", columns)


def operator_table(comparison: Comparison) -> ReportTable:
    """Returns the layer times summed by operator, or no rows if no operator repeats.

    Layers that only one side has are summed in separate columns.
    """
    counts = Counter(layer.op for layer in comparison.layers)
    if not any(op and count > 1 for op, count in counts.items()):
        return ReportTable("Operators", [], [])
    summed = {total.op: total for total in gaps_by_operator(comparison.layers)}
    operators = list(dict.fromkeys([*summed, *counts]))
    sums = [summed.get(op) for op in operators]
    columns = {
        "operator": [op or "-" for op in operators],
        "layers": [str(counts[op]) for op in operators],
        _time_header(comparison, "baseline"): [
            _ms(total.baseline_ms if total else None) for total in sums
        ],
        _time_header(comparison, "candidate"): [
            _ms(total.candidate_ms if total else None) for total in sums
        ],
        _time_header(comparison, "change"): [
            signed(total.candidate_ms - total.baseline_ms) if total else "unknown" for total in sums
        ],
    }
    if has_shares(comparison) and all(
        abs(total.share or 0) <= _READABLE_SHARE_RANGE[1] for total in sums if total
    ):
        columns["share"] = [
            percent(total.share and min(total.share, 1)) if total else "-" for total in sums
        ]
    for side in ("baseline", "candidate"):
        alone: dict[str, float] = {}
        for layer in (layer for layer in comparison.layers if not has_both_times(layer)):
            if (ms := getattr(layer, f"{side}_ms")) is not None:
                alone[layer.op] = alone.get(layer.op, 0) + ms
        if alone:
            columns[_time_header(comparison, f"only in {side}")] = [
                number(alone.get(op)) for op in operators
            ]
    return _table("Operators", columns)


def _single_sample_location(comparison: SampleComparison) -> tuple[str, float]:
    """Returns the name and the share of the layers that hold the most of the gap.

    One sample says little about one layer, so the changed layers of an operator count together.
    """
    changed = [layer for layer in comparison.layers if layer.share]
    if comparison.operators and (op := comparison.operators[0].op):
        changed = [layer for layer in changed if layer.op == op]
        shares = [layer.share or 0 for layer in changed]
        if shares and max(shares) < _ALMOST_ALL * sum(shares):
            return counted(len(changed), f"{op} layer"), sum(shares)
    largest = max(changed, key=lambda layer: layer.share or 0, default=None)
    return (label(largest), largest.share or 0) if largest else ("", 0)


def single_sample_clause(comparison: SampleComparison) -> str:
    """Returns the end of a headline that says where the gap between two single samples is."""
    location, share = _single_sample_location(comparison)
    if share > _READABLE_SHARE_RANGE[1]:
        return f", led by {location}"
    if share >= _MAIN_SHARE:
        return f", with {percent(min(share, 1))} of the difference in {location}"
    return ""
