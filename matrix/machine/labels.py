"""The labels by which matrix finds what it made in an engine."""

from matrix.machine.engine import LABEL, Engine
from matrix.machine.local import lock_identity


def run_labels(engine: Engine) -> dict[str, str]:
    return {LABEL: "run", f"{LABEL}.lock": lock_identity(), **engine.janitor_label}


def sharing_our_lock() -> dict[str, str]:
    """A filter. Another lock's containers may belong to a run that is going on."""
    return {"label": f"{LABEL}.lock={lock_identity()}"}
