"""Probes record something other than the time of the work. Each is a subclass of `Probe`."""

from matrix.probes.base import Probe
from matrix.probes.counters import CounterProbe
from matrix.probes.energy import EnergyProbe
from matrix.probes.heap import HeapTrimProbe
from matrix.probes.layers import LayerProbe
from matrix.probes.native_samples import NativeSampleProbe
from matrix.probes.request_parts import RequestPartsProbe
from matrix.probes.stacks import StackProbe
from matrix.probes.sustained import SustainedLoadProbe

# Probes add to a comparison in this order, so a probe may read what the earlier ones have added.
PROBES: list[type[Probe]] = [
    HeapTrimProbe,
    SustainedLoadProbe,
    EnergyProbe,
    LayerProbe,
    RequestPartsProbe,
    CounterProbe,
    NativeSampleProbe,
    StackProbe,
]


def new_probes() -> list[Probe]:
    """Returns a fresh instance of each probe, in the order in which the probes run."""
    return sorted((kind() for kind in PROBES), key=lambda probe: probe.stage)
