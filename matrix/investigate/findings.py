"""What `explain`, `bisect` and `extract` print with `--json` and leave in their run folder."""

import math
from typing import Literal

from matrix.compare.summary import Advice, Agreement, Difference, Mechanism
from matrix.compare.verdict import Judgement, Verdict
from matrix.results.manifest import FORMAT
from matrix.results.samples import Record

# What `extract` leaves in its run folder.
MODEL, INPUTS, SCRIPT = "extract/model.onnx", "extract/inputs.npz", "extract/repro.py"
# What repro.py takes as its argument.
SIDES = ("baseline", "candidate")


class Measured(Record):
    verdict: Verdict = "inconclusive"
    ratio: float | None = None
    low: float | None = None
    high: float | None = None


def measured(judgement: Judgement | None) -> Measured:
    if not judgement or not judgement.interval:
        return Measured()
    found = judgement.interval
    if not math.isfinite(found.reach):
        return Measured(ratio=found.ratio)
    return Measured(verdict=judgement.verdict, ratio=found.ratio, low=found.low, high=found.high)


class Tested(Measured):
    """Settings that were tested, or act, together. The ratio is that of adding them to A."""

    settings: list[str]
    # B without them, against B.
    removed: Measured | None = None
    reason: str | None = None
    fixes: list[str] = []
    # For each fix, a command or Python that applies it, where there is one.
    fix_code: list[str | None] = []
    warning: str | None = None
    # Each setting as the slower side has it, and where that comes from.
    origins: list[str] = []
    # Where outputs are followed, in place of the ratios: those of A with them, against A's.
    outputs: Literal["match", "differ"] | None = None


class Suspect(Record):
    settings: list[str]
    baseline: str | None = None
    candidate: str | None = None
    reason: str


class Finding(Record):
    format: int = FORMAT
    workload: str
    metric: str
    folder: str
    measurements: int = 0
    seconds: float = 0
    interrupted: bool = False


class Explanation(Finding):
    baseline: str
    candidate: str
    gap: Measured
    to_settle: str | None = None
    advice: Advice | None = None
    mechanisms: list[Mechanism] = []
    causes: list[Tested] = []
    cleared: list[Tested] = []
    unresolved: list[Tested] = []
    suspects: list[Suspect] = []
    unexplained: float | None = None
    unexplained_low: float | None = None
    unexplained_high: float | None = None
    # Set where it followed changed outputs, not speed.
    agreement: Agreement | None = None
    first_divergence: str | None = None
    # Why no node is named.
    no_divergence: str | None = None

    @property
    def leaves_a_gap(self) -> bool:
        """Whether causes are named, and what they leave unexplained is more than noise."""
        low, high = self.unexplained_low, self.unexplained_high
        return bool(self.causes and low and high and not low <= 1 <= high)


class Probe(Record):
    version: str
    result: Literal["good", "bad", "skipped"]
    reason: str | None = None


class Bisection(Finding):
    package: str
    good: str
    bad: str
    change: Literal["slower", "faster", "outputs"] | None = None
    gap: Measured
    last_good: str | None = None
    first_bad: str | None = None
    step: Measured | None = None
    # Releases inside the last step that could not be run. The change may be in one of them.
    skipped_between: list[str] = []
    also_changed: list[Difference] = []
    probes: list[Probe] = []
    newest: str | None = None
    newest_shows_it: bool | None = None
    newest_gap: Measured | None = None
    first_divergence: str | None = None
    no_divergence: str | None = None
    reason: str | None = None


class ScriptCheck(Record):
    """What came of running repro.py in both environments."""

    reproduces: bool
    reason: str | None = None
    # What it printed on each side.
    baseline: str | None = None
    candidate: str | None = None


class Extraction(Finding):
    baseline: str
    candidate: str
    change: Literal["slower", "faster", "outputs"]
    nodes: list[str]
    operators: list[str]
    first_divergence: str | None = None
    random_weights: bool
    # The run read no input files, so inputs.npz gives none away.
    generated_inputs: bool = False
    gap: Measured
    gap_remains: bool
    model: str
    inputs: str
    script: str | None
    # None where there is no script, or no gap for it to show.
    script_check: ScriptCheck | None = None
    model_bytes: int | None = None

    @property
    def is_fit_for_a_ticket(self) -> bool:
        """Where an engine has no script, a replay of the bundle is the reproducer."""
        reproduces = self.script_check.reproduces if self.script_check else not self.script
        return self.gap_remains and reproduces


FILES: dict[type[Finding], str] = {
    Explanation: "explain.json",
    Bisection: "bisect.json",
    Extraction: "extract.json",
}
