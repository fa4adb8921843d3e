"""Splits the time of a launch into imports, model loading, first inference and the rest."""

from __future__ import annotations

from collections import Counter

from .tree.records import ProcessEvent

# The part of each kind of span. Where spans overlap, the time goes to the earliest entry.
_PARTS = {
    "untimed": "",
    "open": "model_loading",
    "first": "first_inference",
    "import": "imports",
}


def run_parts_ms(events: list[ProcessEvent], ended_ns: int, total_ms: float) -> dict[str, float]:
    """Returns the milliseconds of each part. They add up to `total_ms`."""
    edges = []
    for event in events:
        if event.kind in _PARTS and int(event.values[0]) < ended_ns:
            edges += [
                (int(event.values[0]), 1, event.kind),
                (min(event.ns, ended_ns), -1, event.kind),
            ]
    parts = dict.fromkeys(_PARTS.values(), 0.0)
    active: Counter[str] = Counter()
    previous_ns = 0
    for ns, step, kind in sorted(edges):
        if current := next((kind for kind in _PARTS if active[kind] > 0), None):
            parts[_PARTS[current]] += (ns - previous_ns) / 1e6
        active[kind] += step
        previous_ns = ns
    del parts[""]
    return {**parts, "rest": max(0, total_ms - sum(parts.values()))}
