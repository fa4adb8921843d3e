"""Reads onnxruntime's profile, which is the same in Python and in the browser."""

from __future__ import annotations

import bisect
import json
import os
import re
from typing import Any

from ..channel import Json, RunnerError
from ..protocol import COPY_PROVIDER
from .base import LayerTime, copy_layer_time

# Some releases, such as 1.22, write a node's name without escaping its quotes and backslashes.
_NAME = re.compile(r'(?s)(?<="name" :)"(.*?)"(?=,"args" :)')


def end_profile(session: Any) -> list[Json]:
    """Stops profiling a Python session, and returns the profile's events."""
    path = session.end_profiling()
    with open(path, encoding="utf-8", errors="replace") as file:
        text = file.read()
    os.remove(path)
    try:
        events: list[Json] = json.loads(text)
    except ValueError:
        events = json.loads(_NAME.sub(lambda match: json.dumps(match[1]), text))
    return events


def _copies(run: Json, execution: Json) -> tuple[LayerTime, LayerTime]:
    """Returns the times of a run's input copy and output copy.

    A run copies the inputs before the graph is executed, and the outputs afterwards.
    """
    before = execution["ts"] - run["ts"]
    after = max(0, run["dur"] - before - execution["dur"])
    return copy_layer_time(True, "inputs", before / 1e3), copy_layer_time(
        False, "outputs", after / 1e3
    )


def _add_copies(events: list[Json], runs: list[list[LayerTime]]) -> None:
    remaining_runs = iter(runs)
    run, layers = None, []
    for event in events:
        if event["name"] == "model_run":
            run, layers = event, next(remaining_runs)
        elif run and event["name"] == "SequentialExecutor::Execute":
            first, last = _copies(run, event)
            layers[:] = [first, *layers, last]
            # Any later Execute event of this run belongs to a subgraph.
            run = None


def _layer(name: str, details: Json, ms: float) -> LayerTime:
    if details["op_name"] in ("MemcpyFromHost", "MemcpyToHost"):
        return copy_layer_time(details["op_name"] == "MemcpyFromHost", "between layers", ms)
    return LayerTime(
        name, details["op_name"], details["provider"].replace("ExecutionProvider", ""), ms
    )


def _require_nodes(requested_provider: str, runs: list[list[LayerTime]]) -> None:
    ran_on = {layer.provider for run in runs for layer in run} - {COPY_PROVIDER}
    fallbacks = {"CPU", "CUDA"} - {requested_provider.replace("ExecutionProvider", "")}
    if ran_on and ran_on <= fallbacks:
        where = " and ".join(sorted(ran_on)).replace("CPU", "the CPU")
        raise RunnerError(
            f"{requested_provider} took no node of the model: the whole model ran on {where}."
        )


def parse_runs(
    events: list[Json], requested_provider: str | None, copies: bool = False
) -> list[list[LayerTime]]:
    """Returns the layer times of each run in a profile.

    `requested_provider` is None for the CPU. Otherwise, an error is raised if all nodes fell back
    to other providers. `copies` means that each run copied its inputs to a device and its outputs
    back.
    """
    events = sorted(events, key=lambda event: (event["ts"], -event["dur"]))
    starts = [event["ts"] for event in events if event["name"] == "model_run"]
    runs: list[list[LayerTime]] = [[] for _ in starts]
    control_flow_ends: dict[int, int] = {}
    for event in events:
        name, details = event["name"], event.get("args", {})
        run = bisect.bisect_right(starts, event["ts"]) - 1
        # The time of an If, Loop or Scan already includes the nodes inside it.
        nested = event["ts"] < control_flow_ends.get(event["tid"], 0)
        if event["cat"] != "Node" or not name.endswith("_kernel_time") or run < 0 or nested:
            continue
        if details["op_name"] in ("If", "Loop", "Scan"):
            control_flow_ends[event["tid"]] = event["ts"] + event["dur"]
        runs[run].append(_layer(name[: -len("_kernel_time")], details, event["dur"] / 1e3))
    if requested_provider:
        _require_nodes(requested_provider, runs)
    if copies:
        _add_copies(events, runs)
    return runs
