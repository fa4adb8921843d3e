"""Whether a replay found what the bundle had found."""

from collections.abc import Iterator

from matrix.compare.summary import Comparison, Summary
from matrix.errors import Exit
from matrix.results.manifest import Description
from matrix.results.run import Run
from matrix.results.samples import Record
from matrix.share.comparability import is_same_work, other_hardware, other_work

_VERSIONS = ("runtime", "os", "packages.numpy")


class StatedGap(Record):
    verdict: str
    ratio: float | None
    low: float | None
    high: float | None
    outputs: str


class Reproduction(Record):
    workload: str
    candidate: str
    # None where either side is undecided, or what ran was not the same.
    holds: bool | None
    # Whether the two intervals overlap.
    same_size: bool | None = None
    there: StatedGap
    here: StatedGap | None


class Replayed(Summary):
    holds: bool | None
    reproductions: list[Reproduction]

    def exit_code(self, check: bool) -> Exit:
        by_finding = {True: Exit.DONE, False: Exit.REGRESSION, None: Exit.UNDECIDED}[self.holds]
        return super().exit_code(check=False) or (by_finding if check else Exit.DONE)


def _finding(comparison: Comparison) -> StatedGap:
    return StatedGap.model_validate(comparison.model_dump(include=set(StatedGap.model_fields)))


def _holds(there: Comparison, here: Comparison) -> bool | None:
    outputs = {there.outputs, here.outputs}
    if outputs == {"match", "differ"}:
        return False
    if "inconclusive" in (there.verdict, here.verdict) or outputs == {"differ", "unchecked"}:
        return None
    return there.verdict == here.verdict


def _overlap(there: Comparison, here: Comparison) -> bool | None:
    if not (there.low and there.high and here.low and here.high):
        return None
    return there.low <= here.high and here.low <= there.high


def _described(runs: tuple[Run, Run], item: Comparison) -> list[tuple[Description, Description]]:
    return [
        (runs[0].description(item.workload, name), runs[1].description(item.workload, name))
        for name in (item.baseline, item.candidate)
    ]


def _changes(there: Description, here: Description) -> Iterator[str]:
    yield from other_work(there, here)
    yield from other_hardware(there.facts, here.facts)
    for key in _VERSIONS:
        if (old := there.facts.get(key)) != (new := here.facts.get(key)):
            yield f"{here.environment}: {key} was {old or 'absent'} and is {new or 'absent'} here."


def _judged(runs: tuple[Run, Run], there: Comparison, here: Comparison) -> bool | None:
    described = _described(runs, there)
    if not all(is_same_work(*pair) for pair in described):
        return None
    # What made the gap may be just what could not be rebuilt.
    is_faithful = all(item.key != "machine" for item in there.differences) and all(
        old.facts.get("runtime") == new.facts.get("runtime") for old, new in described
    )
    holds = _holds(there, here)
    return holds if holds or is_faithful else None


def reproduce(runs: tuple[Run, Run], original: Summary, replayed: Summary) -> Replayed:
    again = {(item.workload, item.candidate): item for item in replayed.comparisons}
    found, warnings = [], [*replayed.warnings]
    for there in original.comparisons:
        here = again.get((there.workload, there.candidate))
        if here:
            warnings += (text for pair in _described(runs, there) for text in _changes(*pair))
        found.append(
            Reproduction(
                workload=there.workload,
                candidate=there.candidate,
                holds=_judged(runs, there, here) if here else None,
                same_size=_overlap(there, here) if here else None,
                there=_finding(there),
                here=_finding(here) if here else None,
            )
        )
    # Where the bundle was undecided there is no finding to hold.
    answers = {i.holds for i in found if i.there.verdict != "inconclusive" or i.holds is False}
    holds = False if False in answers else True if answers == {True} else None
    fields = {**dict(replayed), "warnings": list(dict.fromkeys(warnings))}
    return Replayed(**fields, holds=holds, reproductions=found)
