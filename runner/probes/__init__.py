"""Contains the runner's side of each probe. A probe records something other than the work's time.

The counters probe reads the system's counters before and after every block of timed inferences, and
the energy probe runs outside the environment. Those two probes take no requests, so they are not in
`PROBE_RUNNERS`.
"""

from __future__ import annotations

import functools
import importlib

from .base import ProbeRunner

# The module of each probe, and its class. A module is imported at the probe's first request.
PROBE_RUNNERS = {
    "layers": "LayerProbeRunner",
    "native_samples": "NativeSampleProbeRunner",
    "request_parts": "RequestPartsProbeRunner",
    "stacks": "StackProbeRunner",
}


@functools.lru_cache(maxsize=None)
def probe_runner(name: str) -> ProbeRunner:
    """Returns this process's only instance of the probe."""
    module = importlib.import_module(f".{name}", __name__)
    runner: ProbeRunner = getattr(module, PROBE_RUNNERS[name])()
    return runner
