"""Proposes other options of a runtime: graph optimisation, hints, streams and provider options."""

from collections.abc import Iterator

from matrix.investigate.tuning.candidate import TuningCandidate
from matrix.investigate.tuning.changes.runtime_options import suggested_options
from matrix.investigate.tuning.observation import Observation


def propose(observation: Observation) -> Iterator[TuningCandidate]:
    return suggested_options(observation, "option")
