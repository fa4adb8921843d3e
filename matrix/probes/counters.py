"""Explains a gap from the system's counters, such as page faults and CPU throttling."""

from matrix.compare.mechanisms.find import add_mechanisms
from matrix.compare.summary import Comparison
from matrix.probes.base import ComparedPair, Probe


class CounterProbe(Probe):
    """Adds the mechanisms that the counters show to a comparison.

    The probe sends no requests, because the worker reads the counters around every timed block and
    stores them in that block.
    """

    key = "counters"

    def add_to_comparison(self, comparison: Comparison, pair: ComparedPair) -> None:
        add_mechanisms(comparison, pair.launches, pair.have_same_model)
