"""Proposes settings that keep freed buffers, so that an inference causes fewer page faults."""

from collections.abc import Iterator
from dataclasses import replace

from matrix.investigate.tuning.candidate import Remedy, TuningCandidate
from matrix.investigate.tuning.changes.runtime_options import suggested_options
from matrix.investigate.tuning.observation import Observation

# glibc serves smaller blocks from its heap, and keeps this many free bytes there.
_THRESHOLDS = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**28))
# The usual cost of one page fault, including the clearing of the page.
_FAULT_MS = 0.001
# The shares of the CPU time above which page faults are worth a trial, and a likely cause.
_NOTICEABLE, _LARGE = 0.02, 0.15


def propose(observation: Observation) -> Iterator[TuningCandidate]:
    faults, figures = observation.counters.page_faults or 0, observation.measurement
    share = faults * _FAULT_MS / (figures.cpu_ms or figures.mean_ms or 1)
    for candidate in suggested_options(observation, "allocator"):
        yield replace(candidate, is_indicated=share > _LARGE)
    is_set = all(observation.facts.get(f"env.{k}") == v for k, v in _THRESHOLDS.items())
    if share > _NOTICEABLE and observation.facts.get("libc", "").startswith("glibc") and not is_set:
        yield TuningCandidate(
            "malloc thresholds",
            "allocator",
            frozenset(_THRESHOLDS),
            {},
            "Let malloc keep freed buffers. It gives them back to the kernel, which causes "
            f"{faults:,.0f} page faults in each unit of work.",
            (Remedy(_THRESHOLDS),),
            # malloc cannot report its thresholds, so their effect is read back instead.
            lambda after: (after.counters.page_faults or 0) < faults / 2,
            is_indicated=share > _LARGE,
        )
