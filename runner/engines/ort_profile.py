"""Reads onnxruntime's profile, which is the same in Python and in the browser."""

from __future__ import annotations

import bisect

from ..channel import Message, Refusal
from .base import LayerTime


def runs_of(events: list[Message], wanted: str | None) -> list[list[LayerTime]]:
    """`wanted` names the provider that was asked for, unless that is the CPU's."""
    events = sorted(events, key=lambda event: (event["ts"], -event["dur"]))
    starts = [event["ts"] for event in events if event["name"] == "model_run"]
    runs: list[list[LayerTime]] = [[] for _ in starts]
    control_flow_ends: dict[int, int] = {}
    for event in events:
        name, about = event["name"], event.get("args", {})
        run = bisect.bisect_right(starts, event["ts"]) - 1
        # The nodes of an If, Loop or Scan are already inside its time.
        nested = event["ts"] < control_flow_ends.get(event["tid"], 0)
        if event["cat"] != "Node" or not name.endswith("_kernel_time") or run < 0 or nested:
            continue
        if about["op_name"] in ("If", "Loop", "Scan"):
            control_flow_ends[event["tid"]] = event["ts"] + event["dur"]
        provider = about["provider"].replace("ExecutionProvider", "")
        name = name[: -len("_kernel_time")]
        runs[run].append(LayerTime(name, about["op_name"], provider, event["dur"] / 1e3))
    if wanted and {layer.provider for run in runs for layer in run} == {"CPU"}:
        raise Refusal(f"{wanted} took no node of the model: it all ran on the CPU.")
    return runs
