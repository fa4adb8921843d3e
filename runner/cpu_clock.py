"""Windows counts CPU time in ticks, each longer than a usual block."""

from __future__ import annotations

import sys

from .protocol import BlockReply

_TICK_SECONDS = 1 / 64 if sys.platform == "win32" else 0.0
# One tick more or less is then 1% of a block's CPU time.
MIN_SECONDS = 100 * _TICK_SECONDS


def drop_coarse_figures(block: BlockReply, least_seconds: float = MIN_SECONDS) -> None:
    """No figure is better than one that a tick decides."""
    if not least_seconds:
        return
    if max((lane["wall_ns"] for lane in block["lanes"]), default=0) < least_seconds * 1e9:
        block["cpu_ns"] = None
    # Every wait is shorter than that.
    for lane in block["lanes"]:
        lane.pop("idle_cpu_ns", None)
    block.get("counters", {}).pop("rest_cpu_ns", None)
    block.get("counters", {}).pop("rest_ns", None)
