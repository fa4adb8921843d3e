"""Proposes numbers of worker processes for a server, each with the threads that then fit."""

from collections.abc import Iterator
from dataclasses import replace

from matrix.engines.tuning import THREADS
from matrix.investigate.patches.changes import SetFlag
from matrix.investigate.tuning.candidate import Remedy, TuningCandidate, merge_remedies
from matrix.investigate.tuning.changes.runtime_options import values_in_use
from matrix.investigate.tuning.changes.threads import counted_threads, thread_remedies
from matrix.investigate.tuning.observation import Observation

# The flag that sets each server's number of worker processes.
_WORKER_FLAGS = (
    SetFlag("gunicorn", "--workers", "", ("-w",)),
    SetFlag("hypercorn", "--workers", "", ("-w",)),
    SetFlag("uvicorn", "--workers", ""),
    SetFlag("granian", "--workers", ""),
    SetFlag("fastapi", "--workers", ""),
    SetFlag("rapidocr_api", "--workers", "", ("-workers",)),
)
# Without a flag, these servers take the number from the variable.
_VARIABLE, _READ_THE_VARIABLE = "WEB_CONCURRENCY", ("gunicorn", "uvicorn")


def _current_count(observation: Observation, flag: SetFlag | None) -> int:
    written = observation.flag_value(flag) if flag else None
    count = written or observation.settings.env.get(_VARIABLE) or "1"
    return int(count) if count.isdecimal() else 1


def _worker_remedies(observation: Observation, flag: SetFlag | None, count: int) -> list[Remedy]:
    by_variable = Remedy({_VARIABLE: str(count)})
    if not flag:
        return [by_variable]
    uses_variable = _VARIABLE in observation.settings.env and not observation.flag_value(flag)
    by_flag = Remedy(flags=[replace(flag, value=str(count))])
    return [by_variable, by_flag] if uses_variable else [by_flag]


def _candidate(observation: Observation, flag: SetFlag | None, count: int) -> TuningCandidate:
    current, threads = _current_count(observation, flag), max(1, observation.cores // count)
    engines = [
        engine
        for engine in observation.engines
        if values_in_use(observation, engine, THREADS) != {str(threads)}
    ]
    parts = [_worker_remedies(observation, flag, count)]
    parts += [list(thread_remedies(observation, engine, threads)) for engine in engines]
    remedies = [merge_remedies(part[position] for part in parts) for position in (0, -1)]
    processes = int(observation.facts["tree.processes"])

    def is_read_back(after: Observation) -> bool:
        added = int(after.facts["tree.processes"]) - processes
        has_threads = all(values_in_use(after, e, THREADS) == {str(threads)} for e in engines)
        # A server may also start or stop a process that manages the workers.
        return has_threads and added / (count - current) >= 1

    each = f", with {counted_threads(threads)} each" if engines else ""
    return TuningCandidate(
        f"workers={count}" + (f" threads={threads}" if engines else ""),
        "workers",
        frozenset({"workers", *(f"{engine} {THREADS}" for engine in engines)}),
        {"workers": str(count)} | ({THREADS: str(threads)} if engines else {}),
        f"Run {count} worker process{'es' * (count > 1)} instead of {current}{each}. "
        + observation.limit_sentence,
        tuple(remedies[: 1 + (remedies[0] != remedies[1])]),
        is_read_back,
        # A winner's rivals are not tried afterwards, so all counts above 1 race together.
        is_indicated=count > 1 or min(observation.cores, observation.concurrency) == 1,
    )


def propose(observation: Observation) -> Iterator[TuningCandidate]:
    if not observation.settings.server:
        return
    flag = next(filter(observation.starts, _WORKER_FLAGS), None)
    # A script may start the server, so that the command does not name it.
    if flag or any(f"packages.{name}" in observation.facts for name in _READ_THE_VARIABLE):
        most = min(observation.cores, observation.concurrency)
        for count in sorted({1, most // 2, most} - {0, _current_count(observation, flag)}):
            yield _candidate(observation, flag, count)
