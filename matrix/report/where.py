"""Where a gap is: the layers, or the parts of a frame, that carry it."""

from collections import Counter
from collections.abc import Sequence

from matrix.compare.layers import by_operator
from matrix.compare.summary import Comparison, LayerGap, PartGap, SampleComparison
from matrix.protocol import COPY
from matrix.report.pieces import Line, Table
from matrix.report.text import without_middle
from matrix.report.words import change, counted, number, percent, signed

_MAIN_SHARE, _LEAST_SHARE = 0.25, 0.05
# Outside these, shares mislead: some layers gain what others lose.
_PLAIN_SHARES = (-0.15, 1.05)
_LISTED, _LONGEST_LABEL = 3, 44

Carrier = LayerGap | PartGap


def label(item: Carrier) -> str:
    if isinstance(item, PartGap):
        return without_middle(item.model or "between models", _LONGEST_LABEL)
    name = without_middle(item.name, _LONGEST_LABEL)
    return f"{name} ({item.op})" if item.op and item.op not in name else name


def is_known(layer: LayerGap) -> bool:
    return layer.baseline_ms is not None and layer.candidate_ms is not None


def is_clear(item: Carrier) -> bool:
    """Whether its interval leaves out no change. One sample has none, and is taken as it is."""
    return item.low_ms is None or item.high_ms is None or item.low_ms * item.high_ms > 0


def is_offset(items: Sequence[Carrier]) -> bool:
    """Whether the gap is what is left of changes in both directions."""
    least, most = _PLAIN_SHARES
    return any(not least <= (item.share or 0) <= most for item in items)


def _opposing(items: Sequence[Carrier]) -> Carrier | None:
    against = [item for item in items if (item.share or 0) <= -_LEAST_SHARE and is_clear(item)]
    return min(against, key=lambda item: item.share or 0) if against and is_offset(items) else None


def _amount(share: float) -> str:
    return "almost all" if share >= 0.9 else "most" if share > 0.5 else percent(share)


def _in_layers(layers: list[LayerGap]) -> str:
    """The layer that carries the gap, or failing that the operator. Nothing if neither does."""
    clear = [layer for layer in layers if layer.share and is_clear(layer)]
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


def clause(found: Comparison) -> str:
    """What a headline adds about the place, from its comma on."""
    if not found.parts:
        return _in_layers(found.layers)
    first = found.parts[0]
    if (first.share or 0) < _MAIN_SHARE:
        return ""
    place = f"in {label(first)}" if first.model else "between its models"
    return f", {_amount(first.share or 0)} of it {place}"


def _devices(layer: LayerGap) -> str:
    sides = dict.fromkeys(filter(None, (layer.baseline_provider, layer.candidate_provider)))
    return f" on {' → '.join(sides)}" if sides.keys() - {COPY} else ""


def _providers(layers: list[LayerGap]) -> set[str]:
    sides = ((layer.baseline_provider, layer.candidate_provider) for layer in layers)
    return {provider for pair in sides for provider in pair if provider}


def _gap_ms(item: Carrier) -> float:
    return (item.candidate_ms or 0) - (item.baseline_ms or 0)


def _outside(found: Comparison) -> str:
    if not all(map(is_known, found.layers)) or isinstance(found, SampleComparison):
        return f"{percent(found.unexplained_share)} of the gap is not in the layers on both lists"
    return f"{percent(found.unexplained_share)} of the gap did not show in the layers' own times"


def lines(found: Comparison) -> list[Line]:
    if found.phase not in (None, "steady"):
        return []
    items: Sequence[Carrier] = found.parts or found.layers
    in_ms, on_several = is_offset(items), len(_providers(found.layers)) > 1

    def line(item: Carrier) -> Line:
        share = item.share or 0
        size = f"{signed(_gap_ms(item))} ms" if in_ms else f"{percent(min(share, 1))} of the gap"
        name = label(item)
        if isinstance(item, PartGap):
            size += _within(item, found.layers) if share > 0 else ""
        else:
            name += _devices(item) if on_several else ""
            size += "" if is_clear(item) else ", within its noise"
        figures = change(item.baseline_ms, item.candidate_ms, "ms")
        return Line(name, (figures, size + (", the other way" if share < 0 else "")))

    carriers = [item for item in items[:_LISTED] if (item.share or 0) >= _LEAST_SHARE]
    if against := _opposing(items):
        carriers.insert(1, against)
    said = list(map(line, carriers))
    if found.parts or found.unexplained_share is None:
        return said
    if found.unexplained_share >= 2 * _LEAST_SHARE:
        said.append(Line(_outside(found)))
    return [*(said or [Line("spread over many layers")]), *map(Line, found.layer_notes)]


def has_shares(found: Comparison) -> bool:
    return any(layer.share is not None for layer in found.layers) and not is_offset(found.layers)


def remarks(found: Comparison) -> list[str]:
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
            f"{_outside(found)}. They are timed in a pass of their own, which leaves out the time "
            "between them."
        )
    return [*said, *found.layer_notes]


def _ms(value: float | None) -> str:
    return "unknown" if value is None else number(value)


def _share(layer: LayerGap) -> str:
    if layer.share is None:
        return "-"
    return percent(min(layer.share, 1)) if is_clear(layer) else "in noise"


def layer_table(found: Comparison, limit: int | None = None) -> Table:
    layers = found.layers[:limit]
    columns = {
        "layer": [layer.name for layer in layers],
        "operator": [layer.op for layer in layers],
        "baseline ms": [_ms(layer.baseline_ms) for layer in layers],
        "candidate ms": [_ms(layer.candidate_ms) for layer in layers],
        "change ms": [signed(i.gap_ms) if is_known(i) else "unknown" for i in layers],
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
    return Table("Layers", list(columns), list(map(list, zip(*columns.values(), strict=True))))


def operator_table(found: Comparison) -> Table:
    """Empty where it would only repeat the layers. One without two times is counted, not added."""
    counts = Counter(layer.op for layer in found.layers)
    if not any(op and count > 1 for op, count in counts.items()):
        return Table("Operators", [], [])
    summed = {item.op: item for item in by_operator(found.layers)}
    operators = list(dict.fromkeys([*summed, *counts]))
    sums = [summed.get(op) for op in operators]
    columns = {
        "operator": [op or "-" for op in operators],
        "layers": [str(counts[op]) for op in operators],
        "baseline ms": [_ms(own.baseline_ms if own else None) for own in sums],
        "candidate ms": [_ms(own.candidate_ms if own else None) for own in sums],
        "change ms": [signed(i.candidate_ms - i.baseline_ms) if i else "unknown" for i in sums],
    }
    if has_shares(found) and all(abs(own.share or 0) <= _PLAIN_SHARES[1] for own in sums if own):
        columns["share"] = [percent(i.share and min(i.share, 1)) if i else "-" for i in sums]
    if unknown := Counter(layer.op for layer in found.layers if not is_known(layer)):
        columns["on one list only"] = [str(unknown[op] or "-") for op in operators]
    return Table("Operators", list(columns), list(map(list, zip(*columns.values(), strict=True))))


def of_one_sample(found: SampleComparison) -> str:
    """As `clause`, by operator where those are known: one sample says little about one layer."""
    places = [(counted(i.layers, f"{i.op} layer"), i.share) for i in found.operators[:1] if i.op]
    for place, share in places or [(label(layer), layer.share) for layer in found.layers[:1]]:
        if share and share > _PLAIN_SHARES[1]:
            return f", led by {place}"
        if share and share >= _MAIN_SHARE:
            return f", with {percent(min(share, 1))} of the difference in {place}"
    return ""
