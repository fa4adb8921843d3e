"""The system's counters, such as page faults and CPU throttling, and the mechanisms they show."""

from matrix.compare.mechanisms.find import add_mechanisms
from matrix.compare.summary import Comparison
from matrix.probes.base import ComparedPair, Probe


class CounterProbe(Probe):
    """The worker reads the counters around every timed block, and they are stored in that block.

    So this probe sends no requests. It only adds to a comparison.
    """

    key = "counters"

    def add_to_comparison(self, comparison: Comparison, pair: ComparedPair) -> None:
        add_mechanisms(comparison, pair.launches, pair.have_same_model)
