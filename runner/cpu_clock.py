"""Discards CPU times that are too short for the system's CPU clock to measure.

Windows counts CPU time in ticks, and one tick is longer than a typical block.
"""

from __future__ import annotations

import sys

from .protocol import BlockReply

_TICK_SECONDS = 1 / 64 if sys.platform == "win32" else 0.0
# In a block of this length, an error of one tick is 1% of the CPU time.
MIN_SECONDS = 100 * _TICK_SECONDS


def drop_coarse_figures(block: BlockReply, min_seconds: float = MIN_SECONDS) -> None:
    """Removes the CPU times that one tick more or less would change noticeably."""
    if not min_seconds:
        return
    if max((stream["wall_ns"] for stream in block["lanes"]), default=0) < min_seconds * 1e9:
        block["cpu_ns"] = None
    # The waits between paced inferences ("idle") and the short sleep after a launch's first block
    # ("rest") are always shorter than `min_seconds`.
    for stream in block["lanes"]:
        stream.pop("idle_cpu_ns", None)
    block.get("counters", {}).pop("rest_cpu_ns", None)
    block.get("counters", {}).pop("rest_ns", None)
