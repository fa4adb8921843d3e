"""Measures how long a Python server's requests spend in each model, under load and alone."""

from __future__ import annotations

import os
from collections import defaultdict
from typing import Iterable

from ..program.tree import records
from ..program.tree.observer import TreeObserver, inspection_step
from ..protocol import BlockSize, ModelUseReply, ObservedBlockReply, RequestPartsReply
from ..work.server import ServerRunner
from .base import ProbeRunner


def _covered_ns(spans: Iterable[tuple[int, int]]) -> int:
    """Returns the time during which at least one of the spans was open."""
    total = position = 0
    for began, ended in sorted(spans):
        total += max(0, ended - max(began, position))
        position = max(position, ended)
    return total


def _use_by_model(
    spans: Iterable[records.ModelCall | records.ModelOpening], requests: int
) -> dict[str, ModelUseReply]:
    times: dict[str, list[int]] = defaultdict(list)
    for span in spans:
        times[span.model].append(span.ended_ns - span.began_ns)
    return {
        model: {"ms": sum(times_ns) / 1e6 / requests, "count": len(times_ns) / requests}
        for model, times_ns in times.items()
    }


class RequestPartsProbeRunner(ProbeRunner):
    """The step `start` comes before the server is loaded, and `measure` comes afterwards."""

    _observer: TreeObserver

    def __init__(self) -> None:
        self._openings: dict[str, records.ModelOpening] = {}

    def start(self, work: ServerRunner) -> None:
        self._observer = work.observe_processes([inspection_step(times_layers=True)])

    def _observe_block(
        self, work: ServerRunner, size: BlockSize, alone: bool
    ) -> ObservedBlockReply:
        self._observer.read()
        block = work.run_observed_block(size, alone)
        events = self._observer.read()
        # "settled" counts the untimed requests.
        times, seen = block["times"], block["requests"]
        requests = len(times["times_ns"]) + times["settled"] + seen["errors"]
        calls, openings = records.model_calls(events), records.model_openings(events)
        self._openings.update((opening.model, opening) for opening in openings if opening.file)
        spans = [(call.began_ns, call.ended_ns) for call in calls]
        spans += [(opening.began_ns, opening.ended_ns) for opening in openings]
        own_ns = sum(event.ns - int(event.values[0]) for event in events if event.kind == "untimed")
        return {
            "latency_ms": sum(times["times_ns"]) / len(times["times_ns"]) / 1e6,
            "clients": seen["clients"],
            "calls": _use_by_model(calls, requests),
            "loads": _use_by_model(openings, requests),
            "covered_ms": _covered_ns(spans) / 1e6 / requests,
            "hooks_ms": own_ns / 1e6 / requests,
        }

    def measure(self, work: ServerRunner, size: BlockSize, rounds: int) -> RequestPartsReply:
        # Each process describes its models during its first calls, which is slow.
        work.run_observed_block(size, alone=False)
        loaded, alone = [], []
        for _ in range(rounds):
            loaded.append(self._observe_block(work, size, alone=False))
            had_overlap = loaded[-1]["clients"] > 1
            alone.append(self._observe_block(work, size, alone=True) if had_overlap else loaded[-1])
        saved, last = self._observer.saved(), loaded[-1]
        unit_ms = {model: use["ms"] for model, use in last["calls"].items()}
        unit_ms[""] = max(0, last["latency_ms"] - sum(unit_ms.values()))
        found = saved.description().get("found")
        return {
            "loaded": loaded,
            "alone": alone,
            "load_sites": {
                model: (_relative(opening.file, work), opening.line, opening.function)
                for model, opening in self._openings.items()
            },
            "profile": saved.profile(
                {m: use["count"] for m, use in last["calls"].items()}, unit_ms
            ),
            "nodes": found["nodes"] if found else [],
        }


def _relative(path: str, work: ServerRunner) -> str:
    prefix = work.own_code_folder.rstrip(os.sep) + os.sep
    return path[len(prefix) :] if path.startswith(prefix) else path
