"""The runner's side of each probe. A probe records something other than the time of the work.

The counters are read around every block, and energy.py runs outside the environment. So neither
of those two takes requests, and neither is in the table.
"""

from __future__ import annotations

import functools
import importlib

from .base import ProbeRunner

# The module of each probe, and its class. A module is imported at the probe's first request.
PROBE_RUNNERS = {"layers": "LayerProbeRunner", "native_samples": "NativeSampleProbeRunner"}


@functools.lru_cache(maxsize=None)
def probe_runner(name: str) -> ProbeRunner:
    """Returns this process's only instance of the probe."""
    module = importlib.import_module(f".{name}", __name__)
    runner: ProbeRunner = getattr(module, PROBE_RUNNERS[name])()
    return runner
