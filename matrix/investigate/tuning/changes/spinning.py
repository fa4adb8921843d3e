"""Proposes to change whether idle threads spin or sleep."""

from collections.abc import Iterator
from dataclasses import replace

from matrix.investigate.tuning.candidate import Remedy, TuningCandidate
from matrix.investigate.tuning.changes.runtime_options import suggested_options
from matrix.investigate.tuning.observation import Observation

_WAIT_POLICY = "OMP_WAIT_POLICY"


def _openmp_policy(observation: Observation) -> TuningCandidate:
    is_passive = observation.facts.get(f"env.{_WAIT_POLICY}", "").upper() == "PASSIVE"
    policy = "ACTIVE" if is_passive else "PASSIVE"
    text = (
        "Let OpenMP's idle threads spin, so that they start work sooner."
        if is_passive
        else "Let OpenMP's idle threads sleep. They spin, which takes CPU time from others."
    )
    return TuningCandidate(
        f"{_WAIT_POLICY}={policy}",
        "spinning",
        frozenset({_WAIT_POLICY}),
        {},
        text,
        (Remedy({_WAIT_POLICY: policy}),),
        # OpenMP has no function that returns the policy, but every release reads the variable.
        lambda after: after.facts.get(f"env.{_WAIT_POLICY}") == policy and "openmp" in after.pools,
    )


def propose(observation: Observation) -> Iterator[TuningCandidate]:
    candidates = list(suggested_options(observation, "spinning"))
    if observation.pools.get("openmp", 1) > 1:
        candidates.append(_openmp_policy(observation))
    # Spinning uses up a CPU quota. The change then races against a lower thread count.
    return (replace(c, is_indicated=observation.is_throttled) for c in candidates)
