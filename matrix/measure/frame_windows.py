"""Chooses the window: the number of frames that each launch of a program runs.

docs/programs.md gives the reasons.

A window includes the first frame, which belongs to the start-up and is not in `frame_times_ns`. A
window is therefore one more than its number of timed frames.
"""

import itertools
import math
import statistics
from collections.abc import Iterator

from matrix.compare.program_verdict import LaunchPairs, are_frames_alike, steady_log_ratio
from matrix.results.samples import RecordedLaunch

# This window is larger than any launch, so the program runs to its end.
WHOLE_RUN = 2**31
# A launch round is one launch in every environment. Whole runs are timed if _WHOLE_RUN_ROUNDS
# launch rounds fit the budget. Otherwise the window is sized so that _WINDOW_ROUNDS fit.
_WHOLE_RUN_ROUNDS, _WINDOW_ROUNDS = 8, 16
# A pilot with a log ratio this large needs fewer launch rounds.
_CLEAR_GAP, _WHOLE_RUN_ROUNDS_WITH_GAP = 0.3, 5
# A shorter window would measure saved-up CPU quota, or a queue that filled during start-up.
_MIN_SECONDS = 1.0
_RULING_OUT_SECONDS = 1.5
# A window's log ratio may differ from the whole launch's by this fraction of the gap, or by the
# noise.
_GAP_FRACTION, _PILOT_NOISE, _MEASURED_NOISE = 0.15, 0.1, 0.03
_DEVIATIONS = 4


def _frames_within(launch: RecordedLaunch, seconds: float) -> int:
    """Returns the number of frames that end within `seconds` after the start-up."""
    return sum(end <= seconds * 1e9 for end in itertools.accumulate(launch.frame_times_ns))


def _doubling(min_frames: int, max_frames: int) -> Iterator[int]:
    return itertools.takewhile(
        lambda n: n < max_frames, (max(1, min_frames) << n for n in itertools.count())
    )


def _shows_the_gap(pairs: LaunchPairs, frames: int, noise: float) -> bool:
    whole = statistics.fmean(map(steady_log_ratio, pairs))
    part = statistics.fmean(steady_log_ratio(pair, frames) for pair in pairs)
    return abs(part - whole) <= max(noise, _GAP_FRACTION * abs(whole))


def _pilot_noise(pair: tuple[RecordedLaunch, RecordedLaunch], frames: int) -> float:
    """Estimates the noise from consecutive stretches of `frames` frames.

    If one environment varies far more than the other, that variation is part of the gap. The
    estimate is therefore capped at twice the smaller spread.
    """
    spreads = []
    for times in (launch.frame_times_ns for launch in pair):
        sums = [
            sum(times[start : start + frames]) for start in range(0, len(times) - frames, frames)
        ]
        spreads.append(statistics.stdev(math.log(n or 1) for n in sums) if sums[1:] else 0)
    return max(_PILOT_NOISE, _DEVIATIONS * min(max(spreads), 2 * min(spreads)))


def _launch_rounds_needed(pairs: LaunchPairs) -> int:
    gaps = ((steady_log_ratio((a, b)), math.log(b.elapsed_ms / a.elapsed_ms)) for a, b in pairs)
    is_clear = all(max(map(abs, log_ratios)) > _CLEAR_GAP for log_ratios in gaps)
    return _WHOLE_RUN_ROUNDS_WITH_GAP if is_clear else _WHOLE_RUN_ROUNDS


def window_after_pilot(
    pilots: list[RecordedLaunch], launch_round_seconds: float, budget: float
) -> int:
    """Returns the shortest window that shows the pilot's ratios, so that a late gap is included.

    `pilots` has one launch of each environment, with the baseline's launch first.
    """
    pairs = [(pilots[0], other) for other in pilots[1:]]
    have_ended = all(launch.has_ended for launch in pilots)
    are_alike = all(are_frames_alike([pair]) for pair in pairs)
    if have_ended and (
        _launch_rounds_needed(pairs) * launch_round_seconds <= budget or not are_alike
    ):
        return WHOLE_RUN
    common = min(len(launch.frame_times_ns) for launch in pilots)
    fixed = launch_round_seconds - sum(launch.steady_ms for launch in pilots) / 1e3
    seconds_each = max(_MIN_SECONDS, (budget / _WINDOW_ROUNDS - fixed) / len(pilots))
    min_frames = round(
        statistics.harmonic_mean([max(1, _frames_within(pilot, seconds_each)) for pilot in pilots])
    )
    for frames in _doubling(min_frames, common):
        if all(_shows_the_gap([pair], frames, _pilot_noise(pair, frames)) for pair in pairs):
            return frames + 1
    return WHOLE_RUN if have_ended else common + 1


def window_for_experiments(pairs: LaunchPairs) -> int:
    """Returns the shortest window that shows the full gap, as every longer window also does.

    The experiments that search for the cause of the gap use this window.
    """
    baseline = pairs[0][0]
    # `start.free` is the record that only a program's launch has.
    assert baseline.start.free
    window = baseline.start.free.window
    common = min(len(launch.frame_times_ns) for pair in pairs for launch in pair)
    min_frames = min(_frames_within(launch, _MIN_SECONDS) for launch in pairs[0])
    for frames in reversed(list(_doubling(min_frames, common))):
        if not _shows_the_gap(pairs, frames, _MEASURED_NOISE):
            break
        window = frames + 1
    return window


def window_for_ruling_out(pairs: LaunchPairs, window: int) -> int:
    """Returns a window that is long enough to rule out a gap.

    Ruling out a gap takes more frames than showing a gap, and a longer launch costs no more to
    start.
    """
    faster = min(pairs[0], key=lambda launch: statistics.fmean(launch.frame_times_ns))
    frames = _RULING_OUT_SECONDS * 1e9 / max(1, statistics.fmean(faster.frame_times_ns))
    return max(window, math.ceil(frames) + 1)
