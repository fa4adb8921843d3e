"""The kinds of change that `tune` tries. Each module proposes candidates from an observation."""

from collections.abc import Callable, Iterable

from matrix.engines.tuning import ChangeKind
from matrix.investigate.tuning.candidate import TuningCandidate
from matrix.investigate.tuning.changes import (
    allocator,
    device,
    option,
    reload,
    spinning,
    threads,
    workers,
)
from matrix.investigate.tuning.observation import Observation

# If two candidates are equally fast, the search prefers the kind that comes first.
CHANGE_KINDS: dict[ChangeKind, Callable[[Observation], Iterable[TuningCandidate]]] = {
    "reload": reload.propose,
    "device": device.propose,
    "threads": threads.propose,
    "workers": workers.propose,
    "spinning": spinning.propose,
    "allocator": allocator.propose,
    "option": option.propose,
}


def propose_changes(observation: Observation, kinds: Iterable[ChangeKind]) -> list[TuningCandidate]:
    proposed = (candidate for kind in kinds for candidate in CHANGE_KINDS[kind](observation))
    return list(dict.fromkeys(proposed))
