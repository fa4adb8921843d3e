"""Proposes numbers of worker processes for a server, each with the threads that then fit."""

from collections.abc import Iterator

from matrix.investigate.tuning.candidate import TuningCandidate
from matrix.investigate.tuning.observation import Observation


def propose(observation: Observation) -> Iterator[TuningCandidate]:
    yield from ()
