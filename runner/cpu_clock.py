"""Windows counts CPU time in ticks, each longer than a usual block."""

from __future__ import annotations

import sys

from .protocol import BlockReply

_TICK_SECONDS = 1 / 64 if sys.platform == "win32" else 0.0
# One tick more or less is then 1% of a block's CPU time.
MIN_SECONDS = 100 * _TICK_SECONDS


def drop_coarse_figures(block: BlockReply, min_seconds: float = MIN_SECONDS) -> None:
    """No figure is better than one that a tick decides."""
    if not min_seconds:
        return
    if max((stream["wall_ns"] for stream in block["lanes"]), default=0) < min_seconds * 1e9:
        block["cpu_ns"] = None
    # Every wait is shorter than that.
    for stream in block["lanes"]:
        stream.pop("idle_cpu_ns", None)
    block.get("counters", {}).pop("rest_cpu_ns", None)
    block.get("counters", {}).pop("rest_ns", None)
