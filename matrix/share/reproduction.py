"""Decides whether a replay reproduced the findings of its bundle."""

from collections.abc import Iterator

from matrix.compare.summary import Comparison, Summary
from matrix.errors import ExitCode
from matrix.results.manifest import EnvironmentFingerprint
from matrix.results.run_folder import RunFolder
from matrix.results.samples import StoredModel
from matrix.share.comparability import (
    different_hardware_warnings,
    different_work_warnings,
    is_same_work,
)

_VERSION_FACTS = ("runtime", "os", "packages.numpy")


class GapVerdict(StoredModel):
    """The verdict and the confidence interval of one comparison."""

    verdict: str
    ratio: float | None
    low: float | None
    high: float | None
    outputs: str


class Reproduction(StoredModel):
    """One comparison as the bundle recorded it (`there`) and as the replay measured it (`here`)."""

    workload: str
    candidate: str
    # None if either verdict is inconclusive, or if the replay did not run the same thing.
    holds: bool | None
    # Whether the two confidence intervals overlap.
    same_size: bool | None = None
    there: GapVerdict
    here: GapVerdict | None


class ReplayResult(Summary):
    """The summary of a replay, and whether each finding of the bundle holds."""

    holds: bool | None
    reproductions: list[Reproduction]

    def exit_code(self, check: bool) -> ExitCode:
        by_finding = {True: ExitCode.DONE, False: ExitCode.REGRESSION, None: ExitCode.UNDECIDED}[
            self.holds
        ]
        return super().exit_code(check=False) or (by_finding if check else ExitCode.DONE)


def _gap_verdict(comparison: Comparison) -> GapVerdict:
    return GapVerdict.model_validate(comparison.model_dump(include=set(GapVerdict.model_fields)))


def _findings_agree(there: Comparison, here: Comparison) -> bool | None:
    outputs = {there.outputs, here.outputs}
    if outputs == {"match", "differ"}:
        return False
    if "inconclusive" in (there.verdict, here.verdict) or outputs == {"differ", "unchecked"}:
        return None
    return there.verdict == here.verdict


def _intervals_overlap(there: Comparison, here: Comparison) -> bool | None:
    if not (there.low and there.high and here.low and here.high):
        return None
    return there.low <= here.high and here.low <= there.high


def _fingerprint_pairs(
    runs: tuple[RunFolder, RunFolder], comparison: Comparison
) -> list[tuple[EnvironmentFingerprint, EnvironmentFingerprint]]:
    return [
        (
            runs[0].fingerprint(comparison.workload, name),
            runs[1].fingerprint(comparison.workload, name),
        )
        for name in (comparison.baseline, comparison.candidate)
    ]


def _change_warnings(there: EnvironmentFingerprint, here: EnvironmentFingerprint) -> Iterator[str]:
    yield from different_work_warnings(there, here)
    yield from different_hardware_warnings(there.facts, here.facts)
    for key in _VERSION_FACTS:
        if (old := there.facts.get(key)) != (new := here.facts.get(key)):
            yield f"{here.environment}: {key} was {old or 'absent'} and is {new or 'absent'} here."


def _finding_holds(
    runs: tuple[RunFolder, RunFolder], there: Comparison, here: Comparison
) -> bool | None:
    fingerprints = _fingerprint_pairs(runs, there)
    if not all(is_same_work(*pair) for pair in fingerprints):
        return None
    # If a machine or a runtime could not be reproduced, that may be the very cause of the gap.
    is_faithful = all(difference.key != "machine" for difference in there.differences) and all(
        old.facts.get("runtime") == new.facts.get("runtime") for old, new in fingerprints
    )
    holds = _findings_agree(there, here)
    return holds if holds or is_faithful else None


def check_reproduction(
    runs: tuple[RunFolder, RunFolder], original: Summary, replayed: Summary
) -> ReplayResult:
    replayed_by_key = {
        (comparison.workload, comparison.candidate): comparison
        for comparison in replayed.comparisons
    }
    reproductions, warnings = [], [*replayed.warnings]
    for there in original.comparisons:
        here = replayed_by_key.get((there.workload, there.candidate))
        if here:
            warnings += (
                text for pair in _fingerprint_pairs(runs, there) for text in _change_warnings(*pair)
            )
        reproductions.append(
            Reproduction(
                workload=there.workload,
                candidate=there.candidate,
                holds=_finding_holds(runs, there, here) if here else None,
                same_size=_intervals_overlap(there, here) if here else None,
                there=_gap_verdict(there),
                here=_gap_verdict(here) if here else None,
            )
        )
    # An inconclusive comparison in the bundle has no finding to reproduce.
    answers = {
        reproduction.holds
        for reproduction in reproductions
        if reproduction.there.verdict != "inconclusive" or reproduction.holds is False
    }
    holds = False if False in answers else True if answers == {True} else None
    fields = {**dict(replayed), "warnings": list(dict.fromkeys(warnings))}
    return ReplayResult(**fields, holds=holds, reproductions=reproductions)
