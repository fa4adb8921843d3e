"""Seeded stack samples of a made-up program, on a machine whose speed drifts."""

import math
import zlib

import numpy as np

from matrix.compare.functions.analysis import StackAnalysis
from matrix.compare.intervals import ConfidenceInterval, paired_interval
from matrix.compare.verdict import Thresholds
from matrix.results.stacks import StackFrame, StackProfile

# Milliseconds by stack. A frame is FILE:FUNCTION:LINE, and the files of `app` are the user's own.
MAIN = "app.py:<module>:30"
DETECT = f"{MAIN} app.py:detect:12 ocr/det.py:Detector.__call__:40"
PROGRAM = {
    f"{DETECT} ort/session.py:Session.run:270": 50.0,
    f"{DETECT} ocr/det.py:Resize.__call__:90": 8.0,
    f"{DETECT} ocr/det.py:Normalize.__call__:120": 10.0,
    f"{MAIN} app.py:decode:20": 12.0,
    **{f"{MAIN} app.py:draw:25 ocr/draw.py:helper{n}:{n + 1}": 4 / (n + 1) for n in range(80)},
}
THRESHOLDS = Thresholds(0.03)
SAMPLES_PER_LAUNCH, SECONDS_PER_LAUNCH = 700, 1.5


def stack(text):
    frames = (frame.rsplit(":", 2) for frame in text.split())
    return tuple(
        StackFrame(
            name=name,
            file=file,
            line=int(line),
            is_own_code=file.startswith("app"),
            line_hash=zlib.crc32(line.encode()),
        )
        for file, name, line in frames
    )


class StackSimulator:
    """`noise` is each stack's variation between launches. Samples come in bursts of `burst`."""

    def __init__(self, seed, drift=0.1, noise=0.05, burst=1):
        self.chance = np.random.default_rng(seed)
        self.drift, self.noise, self.burst = drift, noise, burst
        self._stacks = {}

    def profile(self, program, phase=None):
        times = np.array([*program.values()]) * self.chance.lognormal(0, self.noise, len(program))
        counts = self.chance.multinomial(SAMPLES_PER_LAUNCH // self.burst, times / times.sum())
        for text in program.keys() - self._stacks.keys():
            self._stacks[text] = stack(text)
        samples = {
            self._stacks[t]: int(n) * self.burst for t, n in zip(program, counts, strict=True) if n
        }
        return StackProfile.of(samples, phase, SECONDS_PER_LAUNCH)

    def verdict(self, baseline, candidate):
        """Judges eight timed launch rounds, in which every launch has its own speed."""
        true = math.log(sum(candidate.values()) / sum(baseline.values()))
        ratios = true + self.chance.normal(0, self.drift * math.sqrt(2), 8)
        interval = paired_interval(ratios.tolist(), THRESHOLDS.alpha)
        has_gap = paired_interval(ratios.tolist(), THRESHOLDS.alarm_alpha).excludes_one
        direction = "slower" if interval.centre > 0 else "faster"
        return direction if has_gap else "inconclusive", interval

    def analyse(self, baseline, candidate, verdict=None):
        """Samples for as long as the product would."""
        verdict, interval = verdict or self.verdict(baseline, candidate)
        old, new = [], []
        while (analysis := StackAnalysis([*old], [*new], verdict, interval)).needs_more_samples:
            old.append(self.profile(baseline))
            new.append(self.profile(candidate))
        return analysis

    def functions(self, baseline, candidate, verdict=None):
        return self.analyse(baseline, candidate, verdict).function_gaps(sum(baseline.values()))


def exact_verdict(baseline, candidate):
    centre = math.log(sum(candidate.values()) / sum(baseline.values()))
    return "slower" if centre > 0 else "faster", ConfidenceInterval(centre, 0.02)
