"""Runs repro.py in both environments, and checks from its output that it shows the finding."""

import base64
import contextlib
import math
import re
import statistics
from collections.abc import Callable
from pathlib import Path

from matrix import secrets
from matrix.errors import EnvironmentFailure
from matrix.investigate.experimenter import Experimenter
from matrix.investigate.findings.extraction import (
    INPUTS_FILE,
    OUTPUTS_DIFFER_LINE,
    SCRIPT_FILE,
    SCRIPT_ROLES,
    Extraction,
    ScriptCheck,
)
from matrix.investigate.submodel_runs import EnvironmentPair
from matrix.work.base import Work

# Runs the script as one side, and returns what the script printed.
RunSide = Callable[[str], str]
_TIME = re.compile(r"(?m): (\S+) ms\s*$")
# With this many rounds, one noisy launch on either side does not move the median.
_ROUNDS = 3


class _ScriptRunner:
    """Runs the script on either side, and passes the files that one side writes to the other."""

    def __init__(self, folder: Path, supervisors: list[Work]) -> None:
        self._supervisors = dict(zip(SCRIPT_ROLES, supervisors, strict=True))
        self._files = {
            Path(name).name: base64.b64encode((folder / name).read_bytes()).decode()
            for name in (SCRIPT_FILE, INPUTS_FILE)
        }

    def run(self, side: str) -> str:
        result = self._supervisors[side].run_script([Path(SCRIPT_FILE).name, side], self._files)
        if result["code"]:
            last = result["errors"].strip().rpartition("\n")[2] or f"exit code {result['code']}"
            raise EnvironmentFailure(
                f"the script failed on the {side}: {secrets.redact_output(last)}"
            )
        self._files |= result["files"]
        return secrets.redact_output(result["output"]).strip()


def check_outputs(run: RunSide) -> ScriptCheck:
    printed = {side: run(side) for side in SCRIPT_ROLES}
    differs = OUTPUTS_DIFFER_LINE in printed["candidate"]
    reason = None if differs else "the script's outputs match on the two sides"
    return ScriptCheck(reproduces=differs, reason=reason, **printed)


def check_times(run: RunSide, ratio: float, tolerance: float) -> ScriptCheck:
    """Checks that the script shows at least half of the measured gap, `ratio`."""

    def log_ratio(printed: dict[str, str]) -> float:
        old, new = (float(_TIME.findall(printed[side])[-1]) for side in SCRIPT_ROLES)
        return math.log(new / old)

    orders = (SCRIPT_ROLES[::-1] if number % 2 else SCRIPT_ROLES for number in range(_ROUNDS))
    rounds = [{side: run(side) for side in order} for order in orders]
    median_log = statistics.median_low(map(log_ratio, rounds))
    printed = next(round_output for round_output in rounds if log_ratio(round_output) == median_log)
    min_log = max(abs(math.log(ratio)) / 2, math.log1p(tolerance))
    shows = median_log * math.copysign(1, ratio - 1) >= min_log
    reason = (
        f"in the script the candidate takes {math.exp(median_log):.2f}× the time, not {ratio:.2f}×"
    )
    return ScriptCheck(reproduces=shows, reason=None if shows else reason, **printed)


def check_script(
    experimenter: Experimenter, pair: EnvironmentPair, extraction: Extraction, tolerance: float
) -> ScriptCheck:
    """Checks the script in `pair`, the environments that run the extracted model."""
    with contextlib.ExitStack() as stack:
        try:
            supervisors = stack.enter_context(experimenter.start_supervisors(list(pair)))
            runner = _ScriptRunner(experimenter.folder, supervisors)
            if extraction.change == "outputs":
                return check_outputs(runner.run)
            return check_times(runner.run, extraction.gap.ratio or 1, tolerance)
        except EnvironmentFailure as failure:
            return ScriptCheck(reproduces=False, reason=str(failure).rstrip("."))
