"""Where a gap is: the layers, or the parts of a frame, that carry it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from matrix.compare.layers import gaps_by_operator
from matrix.compare.summary import Comparison, LayerGap, PartGap, SampleComparison
from matrix.protocol import COPY_PROVIDER
from matrix.report.fit import shorten_start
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
# Outside these, shares mislead: some layers gain what others lose.
_READABLE_SHARE_RANGE = (-0.15, 1.05)
_MAX_LISTED, _MAX_LABEL_LENGTH = 3, 44
OUTSIDE_INFERENCE = "outside inference"

_ROUNDING = 0.005

LayerOrPartGap = LayerGap | PartGap


@dataclass(frozen=True)
class _BreakdownRow:
    name: str
    # The baseline's and the candidate's milliseconds, where they are known.
    times: tuple[float, float] | None
    share: float
    remark: str = ""


def label(entry: LayerOrPartGap) -> str:
    if isinstance(entry, PartGap):
        return shorten_start(entry.model or OUTSIDE_INFERENCE, _MAX_LABEL_LENGTH)
    name = shorten_start(entry.name, _MAX_LABEL_LENGTH)
    return f"{name} ({entry.op})" if entry.op and entry.op not in name else name


def has_both_times(layer: LayerGap) -> bool:
    return layer.baseline_ms is not None and layer.candidate_ms is not None


def is_significant(entry: LayerOrPartGap) -> bool:
    """Whether its interval leaves out no change. One sample has none, and is taken as it is."""
    return entry.low_ms is None or entry.high_ms is None or entry.low_ms * entry.high_ms > 0


def has_opposing_changes(items: Sequence[LayerOrPartGap]) -> bool:
    """Whether the gap is what is left of changes in both directions."""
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
    return "almost all" if share >= 0.9 else "most" if share > 0.5 else percent(share)


def _layer_clause(layers: list[LayerGap]) -> str:
    """The layer that carries the gap, or failing that the operator. Nothing if neither does."""
    significant = [layer for layer in layers if layer.share and is_significant(layer)]
    if not significant:
        return ""
    first, share = significant[0], significant[0].share or 0
    same_operator = [layer for layer in layers if layer.op == first.op and layer.share is not None]
    together = sum(layer.share or 0 for layer in same_operator)
    location = label(first)
    if share <= 0.5 and first.op and len(same_operator) > 1 and together >= _MAIN_SHARE:
        location, share = f"{len(same_operator)} {first.op} layers", together
    if share < _MAIN_SHARE:
        return ""
    if opposing := _largest_opposing(layers):
        return f", led by {location} and partly offset by {label(opposing)}"
    return f", {_amount(share)} of it in {location}"


def _model_layer_clause(part: PartGap, layers: list[LayerGap]) -> str:
    """As `_in_layers`, for those of one of a program's models."""
    prefix = f"{part.model}: "
    model_layers = [
        layer for layer in layers if layer.name.startswith(prefix) and layer.share is not None
    ]
    whole = sum(layer.share or 0 for layer in model_layers)
    # Layers that account for little of their model's gap do not say where it is.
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
    """What a headline adds about the place, from its comma on."""
    if not comparison.parts:
        return _layer_clause(comparison.layers)
    first = comparison.parts[0]
    if (first.share or 0) < _MAIN_SHARE:
        return ""
    location = f"in {label(first)}" if first.model else OUTSIDE_INFERENCE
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
    return f"{percent(comparison.unexplained_share)} of the gap is not in the layers on both lists"


def _totals(comparison: Comparison) -> tuple[float, float] | None:
    """Returns the two times whose difference the shares are of, if that is known."""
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
        "not in the layers on both lists" if totals is None and comparison.verdict is None else ""
    )
    rows = [_BreakdownRow(name or "outside the layers' own times", None, min(outside, share))]
    if share - outside >= _ROUNDING:
        others = (
            f"the other {len(comparison.layers) - len(listed)} layers" if listed else "all layers"
        )
        rows.insert(0, _BreakdownRow(others, None, share - outside))
    return rows


def _row(entry: LayerOrPartGap, comparison: Comparison) -> _BreakdownRow:
    name, remark = label(entry), ""
    if isinstance(entry, PartGap):
        remark = _model_layer_clause(entry, comparison.layers) if (entry.share or 0) > 0 else ""
    else:
        name += _devices(entry) if len(_providers(comparison.layers)) > 1 else ""
        remark = "" if is_significant(entry) else ", within its noise"
    return _BreakdownRow(
        name, (entry.baseline_ms or 0, entry.candidate_ms or 0), entry.share or 0, remark
    )


def breakdown_lines(comparison: Comparison) -> list[ReportLine]:
    """Returns a breakdown that adds up to the gap: in percent, or in ms where parts offset."""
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
    """Whether some layer holds a part of the gap, beyond its noise."""
    return any(
        abs(layer.share or 0) >= _ROUNDING and is_significant(layer) for layer in comparison.layers
    )


def has_shares(comparison: Comparison) -> bool:
    return any(layer.share is not None for layer in comparison.layers) and not has_opposing_changes(
        comparison.layers
    )


def layer_table_notes(comparison: Comparison) -> list[str]:
    """What a reader of the layer table has to know."""
    left, notes = comparison.unexplained_share, []
    if comparison.contradicting_layers_ratio:
        notes.append("The layers contradict the timed gap, so none is given a share of it.")
    elif left is None and comparison.layers:
        notes.append("No gap in time was shared out among the layers. Their changes may be noise.")
    elif has_shares(comparison):
        notes.append("A share is a layer's change in time, as a part of the whole gap.")
    elif comparison.layers:
        notes.append("The gap is what is left of changes in both directions, so none has a share.")
    if left and left >= 0.01 and isinstance(comparison, SampleComparison):
        notes.append(f"{_unmatched_share_text(comparison)}.")
    elif left and left >= 0.01:
        notes.append(
            f"The layers account for {percent(1 - left)} of the gap. Each layer's time is its "
            "fastest in a separate pass, so it leaves out waits for a core, pauses by a CPU limit "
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
    """Empty where it would only repeat the layers. Layers on one list only are summed apart."""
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


def single_sample_clause(comparison: SampleComparison) -> str:
    """As `clause`, by operator where those are known: one sample says little about one layer."""
    locations = [
        (counted(total.layers, f"{total.op} layer"), total.share)
        for total in comparison.operators[:1]
        if total.op
    ]
    for location, share in locations or [
        (label(layer), layer.share) for layer in comparison.layers[:1]
    ]:
        if share and share > _READABLE_SHARE_RANGE[1]:
            return f", led by {location}"
        if share and share >= _MAIN_SHARE:
            return f", with {percent(min(share, 1))} of the difference in {location}"
    return ""
