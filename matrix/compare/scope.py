"""The conditions under which a `same` was found. It says nothing about any other."""

from matrix.metrics import METRICS
from matrix.results.manifest import EnvironmentFingerprint
from matrix.results.samples import RecordedLaunch

# A stall that was expected this often is met at least once in 95 runs of 100.
_EXPECTED_STALLS = 3
_FRAMES_TO_LOAD = 2


def _free_run_scope(launches: list[RecordedLaunch], pilots: list[RecordedLaunch]) -> str:
    frames = min(launch.frames for launch in launches)
    if all(launch.has_ended for launch in launches):
        counted = f"{frames:,} frame{'s' * (frames != 1)}"
        return f"over whole runs of {counted}, from the start of Python to the program's end"
    text = f"over the start-up and the first {frames:,} frames"
    longest = max(pilots, key=lambda launch: launch.frames, default=None)
    if longest and longest.has_ended:
        return f"{text}. The rest of its {longest.frames:,} frames was timed only once"
    if longest and longest.frames > frames:
        text += f", with one look as far as frame {longest.frames:,}"
    return f"{text}. Later frames and the program's end were not seen"


def _paused_run_scope(launches: list[RecordedLaunch]) -> str:
    """For a stored run in which a program was paused between its frames."""
    if launches[0].start.one_figure:
        return "from the program's first inference to its last, in a fresh process"
    frames = _FRAMES_TO_LOAD + max(
        sum(len(block.lanes[0].times_ns) + block.lanes[0].settled for block in launch.blocks)
        for launch in launches
    )
    return (
        f"over the program's first {frames:,} frames, with pauses between them. Its start-up, its "
        "later frames and its waits for input were not seen"
    )


def _model_conditions(
    metric: str,
    settings: dict[str, str],
    fingerprint: EnvironmentFingerprint,
    launches: list[RecordedLaunch],
) -> list[str]:
    count = len(fingerprint.inputs)
    cold = METRICS[metric].is_startup_metric or "command" in settings
    inputs = "one input" if count < 2 else f"{count} inputs in turn"
    return [
        "in a fresh process with the files cached" if cold else "warm",
        f"at {settings['pace']}" if "pace" in settings else "back to back",
        "a new shape each time" if launches[0].start.in_step else inputs,
        "alone" if len(fingerprint.models) < 2 else f"{len(fingerprint.models)} at once",
    ]


def describe_scope(
    metric: str,
    settings: dict[str, str],
    fingerprint: EnvironmentFingerprint,
    launches: list[RecordedLaunch],
    pilots: list[RecordedLaunch],
) -> str:
    if launches[0].start.free:
        parts = [_free_run_scope(launches, pilots)]
    elif "program" in settings:
        parts = [_paused_run_scope(launches)]
    else:
        parts = _model_conditions(metric, settings, fingerprint, launches)
    if METRICS[metric].is_warm_time and "program" not in settings:
        timed = sum(
            len(stream.times_ns)
            for launch in launches
            for block in launch.blocks
            for stream in block.lanes
        )
        parts.append(f"blind to stalls rarer than 1 in {timed // _EXPECTED_STALLS:,} inferences")
        longest_launch = max(
            sum(len(block.lanes[0].times_ns) + block.lanes[0].settled for block in launch.blocks)
            for launch in launches
        )
        # Every launch starts afresh, so their inferences do not add up to one long run.
        parts += (
            []
            if "command" in settings
            else [f"and to what follows a process's first {longest_launch:,}"]
        )
    if blind_to := METRICS[metric].blind_to:
        parts.append(f"blind to {blind_to}")
    return ", ".join(parts)
