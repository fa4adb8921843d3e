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

_MAIN_SHARE, _LEAST_SHARE = 0.25, 0.05
# Outside these, shares mislead: some layers gain what others lose.
_PLAIN_SHARES = (-0.15, 1.05)
_LISTED, _LONGEST_LABEL = 3, 44
OUTSIDE_INFERENCE = "outside inference"

_ROUNDING = 0.005

LayerOrPartGap = LayerGap | PartGap


@dataclass(frozen=True)
class _Row:
    name: str
    # The baseline's and the candidate's milliseconds, where they are known.
    times: tuple[float, float] | None
    share: float
    remark: str = ""


def label(item: LayerOrPartGap) -> str:
    if isinstance(item, PartGap):
        return shorten_start(item.model or OUTSIDE_INFERENCE, _LONGEST_LABEL)
    name = shorten_start(item.name, _LONGEST_LABEL)
    return f"{name} ({item.op})" if item.op and item.op not in name else name


def has_both_times(layer: LayerGap) -> bool:
    return layer.baseline_ms is not None and layer.candidate_ms is not None


def is_significant(item: LayerOrPartGap) -> bool:
    """Whether its interval leaves out no change. One sample has none, and is taken as it is."""
    return item.low_ms is None or item.high_ms is None or item.low_ms * item.high_ms > 0


def has_opposing_changes(items: Sequence[LayerOrPartGap]) -> bool:
    """Whether the gap is what is left of changes in both directions."""
    least, most = _PLAIN_SHARES
    return any(not least <= (item.share or 0) <= most for item in items)


def _opposing(items: Sequence[LayerOrPartGap]) -> LayerOrPartGap | None:
    against = [
        item for item in items if (item.share or 0) <= -_LEAST_SHARE and is_significant(item)
    ]
    return (
        min(against, key=lambda item: item.share or 0)
        if against and has_opposing_changes(items)
        else None
    )


def _amount(share: float) -> str:
    return "almost all" if share >= 0.9 else "most" if share > 0.5 else percent(share)


def _in_layers(layers: list[LayerGap]) -> str:
    """The layer that carries the gap, or failing that the operator. Nothing if neither does."""
    clear = [layer for layer in layers if layer.share and is_significant(layer)]
    if not clear:
        return ""
    first, share = clear[0], clear[0].share or 0
    alike = [layer for layer in layers if layer.op == first.op and layer.share is not None]
    together = sum(layer.share or 0 for layer in alike)
    place = label(first)
    if share <= 0.5 and first.op and len(alike) > 1 and together >= _MAIN_SHARE:
        place, share = f"{len(alike)} {first.op} layers", together
    if share < _MAIN_SHARE:
        return ""
    if against := _opposing(layers):
        return f", led by {place} and partly offset by {label(against)}"
    return f", {_amount(share)} of it in {place}"


def _within(part: PartGap, layers: list[LayerGap]) -> str:
    """As `_in_layers`, for those of one of a program's models."""
    prefix = f"{part.model}: "
    own = [layer for layer in layers if layer.name.startswith(prefix) and layer.share is not None]
    whole = sum(layer.share or 0 for layer in own)
    # Layers that account for little of their model's gap do not say where it is.
    if not own or whole < _MAIN_SHARE * (part.share or 0):
        return ""
    whole = max(whole, part.share or 0)
    return _in_layers(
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


def location_clause(found: Comparison) -> str:
    """What a headline adds about the place, from its comma on."""
    if not found.parts:
        return _in_layers(found.layers)
    first = found.parts[0]
    if (first.share or 0) < _MAIN_SHARE:
        return ""
    place = f"in {label(first)}" if first.model else OUTSIDE_INFERENCE
    if against := _opposing(found.parts):
        return f", led by {label(first)} and partly offset by {label(against)}"
    return f", {_amount(first.share or 0)} of it {place}"


def _devices(layer: LayerGap) -> str:
    sides = dict.fromkeys(filter(None, (layer.baseline_provider, layer.candidate_provider)))
    return f" on {' → '.join(sides)}" if sides.keys() - {COPY_PROVIDER} else ""


def _providers(layers: list[LayerGap]) -> set[str]:
    sides = ((layer.baseline_provider, layer.candidate_provider) for layer in layers)
    return {provider for pair in sides for provider in pair if provider}


def _gap_ms(item: LayerOrPartGap) -> float:
    return (item.candidate_ms or 0) - (item.baseline_ms or 0)


def _outside(found: Comparison) -> str:
    return f"{percent(found.unexplained_share)} of the gap is not in the layers on both lists"


def _totals(found: Comparison) -> tuple[float, float] | None:
    """Returns the two times whose difference the shares are of, if that is known."""
    if isinstance(found, SampleComparison) or (found.layer_gap_ms and not found.parts):
        return None
    old, new = found.baseline_value, found.candidate_value
    return (old, new) if old and new else None


def _rest(found: Comparison, listed: Sequence[LayerOrPartGap]) -> list[_Row]:
    """Returns the rows that make the listed layers or parts add up to the gap."""
    share = 1 - sum(item.share or 0 for item in listed)
    times = None
    if totals := _totals(found):
        times = (
            totals[0] - sum(item.baseline_ms or 0 for item in listed),
            totals[1] - sum(item.candidate_ms or 0 for item in listed),
        )
    outside = 0 if found.parts else found.unexplained_share or 0
    if outside < 2 * _LEAST_SHARE or outside > share + _ROUNDING:
        is_empty = found.parts and len(listed) == len(found.parts)
        name = "everything else" if listed else f"spread over {counted(len(found.layers), 'layer')}"
        return [] if is_empty else [_Row(name, times, share)]
    name = "not in the layers on both lists" if totals is None and found.verdict is None else ""
    rows = [_Row(name or "outside the layers' own times", None, min(outside, share))]
    if share - outside >= _ROUNDING:
        others = f"the other {len(found.layers) - len(listed)} layers" if listed else "all layers"
        rows.insert(0, _Row(others, None, share - outside))
    return rows


def _row(item: LayerOrPartGap, found: Comparison) -> _Row:
    name, remark = label(item), ""
    if isinstance(item, PartGap):
        remark = _within(item, found.layers) if (item.share or 0) > 0 else ""
    else:
        name += _devices(item) if len(_providers(found.layers)) > 1 else ""
        remark = "" if is_significant(item) else ", within its noise"
    return _Row(name, (item.baseline_ms or 0, item.candidate_ms or 0), item.share or 0, remark)


def breakdown_lines(found: Comparison) -> list[ReportLine]:
    """Returns a breakdown that adds up to the gap: in percent, or in ms where parts offset."""
    items: Sequence[LayerOrPartGap] = found.parts or found.layers
    shared = [item for item in items if item.share]
    if found.phase not in (None, "steady") or not shared:
        return []
    listed = [item for item in items[:_LISTED] if (item.share or 0) >= _LEAST_SHARE]
    unit = time_unit(found)
    if against := _opposing(items):
        listed.append(against)
    rows = [*(_row(item, found) for item in listed), *_rest(found, listed)]
    if min(row.share for row in rows) < _PLAIN_SHARES[0] / 3 or against:
        gap_ms = _gap_ms(shared[0]) / (shared[0].share or 1)
        sizes = [f"{signed(row.share * gap_ms)} {unit}".rstrip() for row in rows]
    else:
        percents = whole_percents([row.share for row in rows])
        rows = [row for row, size in zip(rows, percents, strict=True) if size]
        sizes = [f"{size}% of the gap" for size in percents if size]
    said = [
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
        said
        if found.parts
        else [*said, *map(ReportLine, [*_separate_gap(found), *found.layer_notes])]
    )


def _separate_gap(found: Comparison) -> list[str]:
    if not found.layer_gap_ms:
        return []
    gap = number(abs(found.layer_gap_ms))
    return [f"The layers were timed in a separate pass. Their shares are of a gap of {gap} ms."]


def has_significant_change(found: Comparison) -> bool:
    """Whether some layer holds a part of the gap, beyond its noise."""
    return any(
        abs(layer.share or 0) >= _ROUNDING and is_significant(layer) for layer in found.layers
    )


def has_shares(found: Comparison) -> bool:
    return any(layer.share is not None for layer in found.layers) and not has_opposing_changes(
        found.layers
    )


def layer_table_notes(found: Comparison) -> list[str]:
    """What a reader of the layer table has to know."""
    left, said = found.unexplained_share, []
    if found.contradicting_layers_ratio:
        said.append("The layers contradict the timed gap, so none is given a share of it.")
    elif left is None and found.layers:
        said.append("No gap in time was shared out among the layers. Their changes may be noise.")
    elif has_shares(found):
        said.append("A share is a layer's change in time, as a part of the whole gap.")
    elif found.layers:
        said.append("The gap is what is left of changes in both directions, so none has a share.")
    if left and left >= 0.01 and isinstance(found, SampleComparison):
        said.append(f"{_outside(found)}.")
    elif left and left >= 0.01:
        said.append(
            f"The layers account for {percent(1 - left)} of the gap. Each layer's time is its "
            "fastest in a separate pass, so it leaves out waits for a core, pauses by a CPU limit "
            "and all work between layers."
        )
    return [*said, *_separate_gap(found), *found.layer_notes]


def _ms(value: float | None) -> str:
    return "unknown" if value is None else number(value)


def _share(layer: LayerGap) -> str:
    if layer.share is None:
        return "-"
    return percent(min(layer.share, 1)) if is_significant(layer) else "in noise"


def _time_header(found: Comparison, title: str) -> str:
    return f"{title} {time_unit(found)}".rstrip()


def _table(title: str, columns: dict[str, list[str]]) -> ReportTable:
    return ReportTable(title, list(columns), list(map(list, zip(*columns.values(), strict=True))))


def layer_table(found: Comparison, limit: int | None = None) -> ReportTable:
    layers = found.layers[:limit]
    columns = {
        "layer": [layer.name for layer in layers],
        "operator": [layer.op for layer in layers],
        _time_header(found, "baseline"): [_ms(layer.baseline_ms) for layer in layers],
        _time_header(found, "candidate"): [_ms(layer.candidate_ms) for layer in layers],
        _time_header(found, "change"): [
            signed(i.gap_ms) if has_both_times(i) else "unknown" for i in layers
        ],
    }
    if any(layer.low_ms is not None for layer in layers):
        columns["interval"] = [f"[{number(i.low_ms)}, {number(i.high_ms)}]" for i in layers]
    if has_shares(found):
        columns["share"] = list(map(_share, layers))
    providers = _providers(found.layers)
    if providers - {"CPU", "OpenVINO"} or len(providers) > 1:
        columns["ran on"] = [
            f"{layer.baseline_provider or '-'} → {layer.candidate_provider or '-'}"
            for layer in layers
        ]
    return _table("Layers", columns)


def operator_table(found: Comparison) -> ReportTable:
    """Empty where it would only repeat the layers. Layers on one list only are summed apart."""
    counts = Counter(layer.op for layer in found.layers)
    if not any(op and count > 1 for op, count in counts.items()):
        return ReportTable("Operators", [], [])
    summed = {item.op: item for item in gaps_by_operator(found.layers)}
    operators = list(dict.fromkeys([*summed, *counts]))
    sums = [summed.get(op) for op in operators]
    columns = {
        "operator": [op or "-" for op in operators],
        "layers": [str(counts[op]) for op in operators],
        _time_header(found, "baseline"): [_ms(own.baseline_ms if own else None) for own in sums],
        _time_header(found, "candidate"): [_ms(own.candidate_ms if own else None) for own in sums],
        _time_header(found, "change"): [
            signed(i.candidate_ms - i.baseline_ms) if i else "unknown" for i in sums
        ],
    }
    if has_shares(found) and all(abs(own.share or 0) <= _PLAIN_SHARES[1] for own in sums if own):
        columns["share"] = [percent(i.share and min(i.share, 1)) if i else "-" for i in sums]
    for side in ("baseline", "candidate"):
        alone: dict[str, float] = {}
        for layer in (layer for layer in found.layers if not has_both_times(layer)):
            if (ms := getattr(layer, f"{side}_ms")) is not None:
                alone[layer.op] = alone.get(layer.op, 0) + ms
        if alone:
            columns[_time_header(found, f"only in {side}")] = [
                number(alone.get(op)) for op in operators
            ]
    return _table("Operators", columns)


def single_sample_clause(found: SampleComparison) -> str:
    """As `clause`, by operator where those are known: one sample says little about one layer."""
    places = [(counted(i.layers, f"{i.op} layer"), i.share) for i in found.operators[:1] if i.op]
    for place, share in places or [(label(layer), layer.share) for layer in found.layers[:1]]:
        if share and share > _PLAIN_SHARES[1]:
            return f", led by {place}"
        if share and share >= _MAIN_SHARE:
            return f", with {percent(min(share, 1))} of the difference in {place}"
    return ""
