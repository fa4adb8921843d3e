"""Reads the JSON that onnxruntime's profiler writes."""

import bisect
import re
import statistics
from typing import Any, Self

from pydantic import Field, model_validator

from matrix.errors import MatrixError
from matrix.results.samples import StoredModel
from matrix.share.pasted.json_list import take_json_objects
from matrix.share.pasted.reader import PastedResult, PastedText

_EVENT = re.compile(r'"cat"\s*:\s*"(Session|Node)"')
_KERNEL_SUFFIX = "_kernel_time"
_CONTROL_FLOW = ("If", "Loop", "Scan")


class _ProfileEvent(StoredModel):
    cat: str = ""
    name: str = ""
    tid: int | str = 0
    ts: float = 0
    dur: float = Field(0, ge=0, lt=1e15)
    args: dict[str, Any] = {}

    @model_validator(mode="after")
    def _require_time(self) -> Self:
        is_timed = self.name == "model_run" or self.name.endswith(_KERNEL_SUFFIX)
        if is_timed and not {"ts", "dur"} <= self.model_fields_set:
            raise ValueError("an event has no time")
        return self


def _outermost_kernels(events: list[_ProfileEvent]) -> list[_ProfileEvent]:
    """Returns the kernel events, except those inside an If, Loop or Scan, whose time
    includes them.
    """
    kernels, ends = [], dict[int | str, float]()
    distinct = {(event.name, event.tid, event.ts): event for event in events}.values()
    for event in sorted(distinct, key=lambda event: (event.ts, -event.dur)):
        is_kernel = event.cat == "Node" and event.name.endswith(_KERNEL_SUFFIX)
        if is_kernel and event.ts >= ends.get(event.tid, 0):
            kernels.append(event)
            if event.args.get("op_name") in _CONTROL_FLOW:
                ends[event.tid] = event.ts + event.dur
    return kernels


def _layer_name(kernel: _ProfileEvent) -> str:
    # The nodes that the optimiser adds are numbered at random.
    return re.sub(r"_token_\d+$", "", kernel.name.removesuffix(_KERNEL_SUFFIX))


def read(paste: PastedText, pasted: PastedResult) -> bool:
    """Reads each node's median time. The first inference is skipped if there are others."""
    text, place = paste.text, paste.place
    if not _EVENT.search(text):
        return False
    events, is_complete = take_json_objects(paste, _ProfileEvent, _EVENT, "a profile event")
    kernels = _outermost_kernels(events)
    if not kernels:
        raise MatrixError(f"{place}: the profile has no node times. Run the model while profiling.")
    runs = sorted((e for e in events if e.name == "model_run"), key=lambda event: event.ts)
    starts = [run.ts for run in runs]
    times: list[dict[str, float]] = [{} for _ in starts or [0]]
    for kernel in kernels:
        position = bisect.bisect_right(starts, kernel.ts) - 1 if runs else 0
        if runs and (position < 0 or kernel.ts > starts[position] + runs[position].dur):
            continue
        name = _layer_name(kernel)
        times[position][name] = times[position].get(name, 0) + kernel.dur / 1e3
        pasted.operators[name] = str(kernel.args.get("op_name", ""))
    if not runs and len({kernel.name for kernel in kernels}) < len(kernels):
        raise MatrixError(f"{place}: nodes repeat with no model_run event. Use the whole profile.")
    warm = slice(len(runs) > 1, None)
    for name in pasted.operators:
        pasted.ms[name] = statistics.median(run.get(name, 0) for run in times[warm])
    pasted.total_ms = statistics.median(run.dur / 1e3 for run in runs[warm]) if runs else None
    # The event of an inference is written after the events of its nodes.
    pasted.complete = bool(runs) and (is_complete or events[0].cat == "Session")
    pasted.statistic = "median"
    providers = {str(kernel.args.get("provider", "")) for kernel in kernels} - {""}
    pasted.add_listing("profile", {"profile.providers": ", ".join(sorted(providers))})
    if len(runs) < 2:
        pasted.notes.append(f"{place} holds one inference at most, and a first inference is slow.")
    if providers - {"CPUExecutionProvider"}:
        pasted.notes.append(f"{place} has host times, not device times, for nodes off the CPU.")
    return True
