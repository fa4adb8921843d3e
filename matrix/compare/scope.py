"""The conditions under which a `same` was found. It says nothing about any other."""

from matrix.metrics import METRICS
from matrix.results.manifest import Description

# A stall that was expected this often is met at least once in 95 runs of 100.
_EXPECTED_STALLS = 3


def scope(metric: str, settings: dict[str, str], description: Description, inferences: int) -> str:
    count = len(description.inputs)
    cold = METRICS[metric].is_of_the_start or "command" in settings
    parts = [
        "in a fresh process with the files cached" if cold else "warm",
        f"at {settings['pace']}" if "pace" in settings else "back to back",
        "one input" if count < 2 else f"{count} inputs in turn",
        "alone" if len(description.models) < 2 else f"{len(description.models)} at once",
    ]
    if METRICS[metric].is_warm_time:
        parts.append(
            f"blind to stalls rarer than 1 in {inferences // _EXPECTED_STALLS:,} inferences"
        )
    if blind_to := METRICS[metric].blind_to:
        parts.append(f"blind to {blind_to}")
    return ", ".join(parts)
