"""Reads and merges the events that the processes of a tree have written."""

from __future__ import annotations

import os
from typing import NamedTuple

from ...protocol import ModelOpeningsReply
from .event_log import CHUNK_BYTES, SUFFIX

# A larger buffer would change how the heap of a program in the worker's own process behaves.
_PIECE_BYTES = 2**16
_MAX_LISTED_OPENINGS = 50


class ProcessEvent(NamedTuple):
    """One line of a process's event log. All processes read the same clock, `timing.clock`."""

    ns: int
    kind: str
    process: str
    thread: str
    values: list[str]


class ModelCall(NamedTuple):
    """One finished call of a model."""

    model: str
    began_ns: int
    ended_ns: int
    process: str


class ModelOpening(NamedTuple):
    """One opening of a model, and the innermost line of the user's code that led to it."""

    model: str
    began_ns: int
    ended_ns: int
    process: str
    # The file is "" if none of the user's code was on the stack.
    file: str
    line: int
    function: str


class EventReader:
    """Follows the event logs in a folder, while the processes still write to them."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._offsets: dict[str, int] = {}

    def _new_lines(self, name: str) -> list[bytes]:
        offset = self._offsets.get(name, 0)
        lines: list[bytes] = []
        with open(os.path.join(self._folder, name), "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            while offset < size:
                chunk_end = (offset // CHUNK_BYTES + 1) * CHUNK_BYTES
                file.seek(offset)
                piece = file.read(min(_PIECE_BYTES, chunk_end - offset))
                written, is_end, _ = piece.partition(b"\0")
                # The process may be in the middle of the last line.
                whole = written[: written.rfind(b"\n") + 1]
                lines += whole.split(b"\n")[:-1]
                offset += len(whole)
                if is_end and chunk_end < size:
                    offset = chunk_end
                elif is_end or not whole:
                    break
        self._offsets[name] = offset
        return lines

    def read(self) -> list[ProcessEvent]:
        """Returns the events that were written since the last call, in the order of time."""
        events = []
        for name in os.listdir(self._folder):
            process = name[: -len(SUFFIX)]
            for line in self._new_lines(name) if name.endswith(SUFFIX) else ():
                kind, ns, thread, *values = line.decode(errors="replace").split("\t")
                events.append(ProcessEvent(int(ns), kind, process, thread, values))
        return sorted(events)


def _extend_call(calls: list[ModelCall], process: str, model: str, ended_ns: int) -> None:
    for index in reversed(range(len(calls))):
        call = calls[index]
        if (call.process, call.model) == (process, model) and call.ended_ns < ended_ns:
            calls[index] = call._replace(ended_ns=ended_ns)
            return


def model_calls(events: list[ProcessEvent]) -> list[ModelCall]:
    """Returns the calls that both begin and end within `events`.

    A call on a GPU ends when the GPU has finished it.
    """
    calls: list[ModelCall] = []
    running: dict[tuple[str, str, str], list[int]] = {}
    for event in events:
        key = event.process, event.thread, event.values[0]
        if event.kind == "enter":
            running.setdefault(key, []).append(event.ns)
        elif event.kind == "leave" and running.get(key):
            calls.append(ModelCall(key[2], running[key].pop(), event.ns, event.process))
        elif event.kind == "device":
            _extend_call(calls, event.process, key[2], int(event.values[1]))
    return calls


def model_openings(events: list[ProcessEvent]) -> list[ModelOpening]:
    """Returns each opening of a model.

    A hook names a model after opening it. An opening that no name follows, such as a change of
    provider, belongs to the model that its thread named last.
    """
    openings: list[ModelOpening] = []
    unnamed: dict[tuple[str, str], int] = {}
    last_names: dict[tuple[str, str], str] = {}
    for event in events:
        thread = event.process, event.thread
        if event.kind == "open":
            began, file, line, function = event.values
            unnamed[thread], name = len(openings), last_names.get(thread, "model")
            openings.append(
                ModelOpening(name, int(began), event.ns, event.process, file, int(line), function)
            )
        elif event.kind == "model":
            last_names[thread] = event.values[0]
            if (position := unnamed.pop(thread, None)) is not None:
                openings[position] = openings[position]._replace(model=event.values[0])
    return openings


def summarize_openings(
    events: list[ProcessEvent], steady_ns: int, folder: str
) -> list[ModelOpeningsReply]:
    """Returns how often each line of the user's code opened each model, the most costly first.

    `steady_ns` is the time at which the start-up ended. Files in `folder` are named relative to it.
    """
    totals: dict[tuple[str, str, int], ModelOpeningsReply] = {}
    for opening in model_openings(events):
        file = opening.file
        if file.startswith(folder + os.sep):
            file = os.path.relpath(file, folder).replace(os.sep, "/")
        total = totals.setdefault(
            (opening.model, file, opening.line),
            {
                "model": opening.model,
                "file": file,
                "line": opening.line,
                "function": opening.function,
                "count": 0,
                "later": 0,
                "ms": 0,
            },
        )
        total["count"] += 1
        total["later"] += opening.began_ns > steady_ns
        total["ms"] += (opening.ended_ns - opening.began_ns) / 1e6
    return sorted(totals.values(), key=lambda total: -total["ms"])[:_MAX_LISTED_OPENINGS]
