"""Describes the conditions under which a verdict was measured, and what it does not cover.

In a free run (`start.free`), a program runs without pauses. A pilot is a first, often longer launch
that decides how many frames the other launches time.
"""

from matrix.metrics import METRICS
from matrix.results.manifest import EnvironmentFingerprint
from matrix.results.samples import RecordedLaunch

# A stall that is expected this many times occurs at least once in 95 runs of 100.
_EXPECTED_STALLS = 3
# In an older version's run with pauses, this many frames ran before the first block.
_FRAMES_TO_LOAD = 2


def _free_run_scope(launches: list[RecordedLaunch], pilots: list[RecordedLaunch]) -> str:
    frames = min(launch.frames for launch in launches)
    if all(launch.has_ended for launch in launches):
        counted = f"{frames:,} frame{'s' * (frames != 1)}"
        return f"over whole runs of {counted}, from the start of Python to the program's end"
    text = f"over the start-up and the first {frames:,} frames"
    longest = max(pilots, key=lambda launch: launch.frames, default=None)
    if longest and longest.has_ended:
        return f"{text}. Only one launch ran all {longest.frames:,} frames"
    if longest and longest.frames > frames:
        text += f", with one longer launch of {longest.frames:,} frames"
    return f"{text}. Later frames and the program's end were not measured"


def _program_scope(launches: list[RecordedLaunch], pilots: list[RecordedLaunch]) -> str:
    run = launches[0].start.free
    assert run
    kind, name = run.frame_lead
    if kind == "run":
        return (
            "over whole runs, from the program's start to its end, because no model or repeated "
            "function was found in every environment. For Python code, --frame names a function"
        )
    text = _free_run_scope(launches, pilots)
    if kind == "function" and all(launch.has_ended and launch.frames == 1 for launch in launches):
        text += (
            f". {name} was called only once, so the steady rate is the time from that call to the "
            "end, and there are no later frames in which to find slow functions. Give --frame a "
            "function that is called repeatedly"
        )
    elif kind == "function":
        text += f". A frame lasts from one call of {name} to the next"
    return text + (f". The frames ran in {run.processes} processes" if run.processes > 1 else "")


def _paused_run_scope(launches: list[RecordedLaunch]) -> str:
    """Describes a run of an older matrix version, which paused the program between frames."""
    # The environments normally took turns every few frames. This program had too few frames for
    # that, so one time covers all its inferences.
    if launches[0].start.one_figure:
        return "from the program's first inference to its last, in a fresh process"
    # `settled` is the number of untimed warm-up frames of a block.
    frames = _FRAMES_TO_LOAD + max(
        sum(len(block.lanes[0].times_ns) + block.lanes[0].settled for block in launch.blocks)
        for launch in launches
    )
    return (
        f"over the program's first {frames:,} frames, with pauses between them. The start-up, "
        "later frames and waits for input were not measured"
    )


def _server_conditions(settings: dict[str, str], fingerprint: EnvironmentFingerprint) -> list[str]:
    count, clients = len(fingerprint.inputs), settings.get("server.concurrency", "1")
    return [
        "after warm-up",
        f"at {settings['server.rate']} requests a second"
        if "server.rate" in settings
        else f"with {clients} client{'s' * (clients != '1')}",
        "one request repeated" if count < 2 else f"{count} requests in turn",
    ]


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
        "in a fresh process with the files cached" if cold else "after warm-up",
        f"at {settings['pace']}" if "pace" in settings else "back to back",
        # Environments run `in_step` when the input shapes are drawn from ranges.
        "a new shape each time" if launches[0].start.in_step else inputs,
        "no other model running"
        if len(fingerprint.models) < 2
        else f"{len(fingerprint.models)} models at once",
    ]


def describe_scope(
    metric: str,
    settings: dict[str, str],
    fingerprint: EnvironmentFingerprint,
    launches: list[RecordedLaunch],
    pilots: list[RecordedLaunch],
) -> str:
    """Returns the text of the report's Scope line."""
    units = "inferences"
    if launches[0].blocks[0].requests:
        parts, units = _server_conditions(settings, fingerprint), "requests"
    elif launches[0].start.free:
        parts = [_program_scope(launches, pilots)]
    elif "program" in settings:
        parts = [_paused_run_scope(launches)]
    else:
        parts = _model_conditions(metric, settings, fingerprint, launches)
    not_covered = []
    if METRICS[metric].is_warm_time and "program" not in settings:
        timed = sum(
            len(stream.times_ns)
            for launch in launches
            for block in launch.blocks
            for stream in block.lanes
        )
        not_covered.append(f"stalls rarer than 1 in {timed // _EXPECTED_STALLS:,} {units}")
        longest_launch = max(
            sum(
                len(block.lanes[0].times_ns) + block.lanes[0].settled
                for block in (*launch.blocks, *launch.sustained)
            )
            for launch in launches
        )
        # Every launch is a fresh process, so the launches do not add up to one long run.
        not_covered += (
            []
            if "command" in settings
            else [f"slowdowns after the first {longest_launch:,} {units}"]
        )
    if blind_to := METRICS[metric].not_covered:
        not_covered.append(
            blind_to.format(one="a request" if units == "requests" else "an inference")
        )
    return ", ".join(parts) + (f". Not covered: {'; '.join(not_covered)}" if not_covered else "")
