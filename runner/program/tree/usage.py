"""Measures the CPU time, memory and counters of a program that runs in child processes."""

from __future__ import annotations

from typing import Dict, cast

from ...probes.counters import CounterReader, CounterSnapshot
from ...protocol import BlockReply
from ...timing import clock
from ..child_process import peak_of_ended_children

# Memory is read every 0.2 seconds, or less often if reading would take over 0.2% of a core.
_MIN_INTERVAL_NS, _INTERVAL_TO_COST_RATIO = 200_000_000, 500


class TreeUsage:
    """Reads the counters now and then, while the program runs."""

    def __init__(self, reader: CounterReader) -> None:
        self._reader = reader
        self._resident = self._peak = self._due_ns = 0
        self._first = self._read()
        self._steady: CounterSnapshot | None = None

    def _read(self) -> CounterSnapshot:
        began = clock()
        # The worker's own use is left out.
        snapshot = self._reader.read()._replace(waits={}, cpu_ns=0, page_faults=0)
        self._resident = snapshot.children.resident or self._resident
        self._peak = max(self._peak, self._resident)
        self._due_ns = began + max(_MIN_INTERVAL_NS, _INTERVAL_TO_COST_RATIO * (clock() - began))
        return snapshot

    def update(self, is_steady: bool) -> None:
        """`is_steady` means that the start-up has ended."""
        if is_steady and not self._steady:
            self._steady = self._read()
        elif clock() >= self._due_ns:
            self._read()

    def add_to(self, block: BlockReply) -> None:
        """Adds the use of resources to the block of all frames after the start-up.

        The worker sees a frame a few milliseconds late, so its readings do not cover exactly the
        block's time. The block gets the rate of use between the readings.
        """
        last, wall_ns = self._read(), block["lanes"][0]["wall_ns"]
        first = self._steady or self._first
        if last.totals["wall_ns"] - first.totals["wall_ns"] < wall_ns / 2:
            first = self._first
        self._reader.add_all_counters(block, first, last)
        counters = cast(Dict[str, int], block["counters"])
        # All the use belongs to a block that covers the whole run.
        scale = wall_ns / counters["wall_ns"] if self._steady else 1
        counters.update({name: round(count * scale) for name, count in counters.items()})
        counters["wall_ns"] = wall_ns
        block["cpu_ns"] = round((block["cpu_ns"] or 0) * scale) or None
        block["page_faults"] = round((block.get("page_faults") or 0) * scale)
        if "throttled_ns" in block:
            block["throttled_ns"] = round(block["throttled_ns"] * scale)
        block["peak"] = max(self._peak, peak_of_ended_children()) or None
        block["resident"] = self._resident or None
