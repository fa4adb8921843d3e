"""The conditions under which a `same` was found. It says nothing about any other."""

from matrix.metrics import METRICS
from matrix.results.manifest import Description
from matrix.results.samples import Launch

# A stall that was expected this often is met at least once in 95 runs of 100.
_EXPECTED_STALLS = 3
_FRAMES_TO_LOAD = 2


def _of_a_program(launches: list[Launch]) -> list[str]:
    if launches[0].start.one_figure:
        return ["from the program's first inference to its last, in a fresh process"]
    frames = max(
        sum(len(b.lanes[0].times_ns) + b.lanes[0].settled for b in own.blocks) for own in launches
    )
    return [f"over the program's first {frames + _FRAMES_TO_LOAD:,} frames"]


def _of_a_model(
    metric: str, settings: dict[str, str], description: Description, launches: list[Launch]
) -> list[str]:
    count = len(description.inputs)
    cold = METRICS[metric].is_of_the_start or "command" in settings
    inputs = "one input" if count < 2 else f"{count} inputs in turn"
    return [
        "in a fresh process with the files cached" if cold else "warm",
        f"at {settings['pace']}" if "pace" in settings else "back to back",
        "a new shape each time" if launches[0].start.in_step else inputs,
        "alone" if len(description.models) < 2 else f"{len(description.models)} at once",
    ]


def scope(
    metric: str, settings: dict[str, str], description: Description, launches: list[Launch]
) -> str:
    if "program" in settings:
        parts, unit = _of_a_program(launches), "runs" if launches[0].start.one_figure else "frames"
    else:
        parts, unit = _of_a_model(metric, settings, description, launches), "inferences"
    if METRICS[metric].is_warm_time:
        timed = sum(len(lane.times_ns) for own in launches for b in own.blocks for lane in b.lanes)
        parts.append(f"blind to stalls rarer than 1 in {timed // _EXPECTED_STALLS:,} {unit}")
    if blind_to := METRICS[metric].blind_to:
        parts.append(f"blind to {blind_to}")
    return ", ".join(parts)
