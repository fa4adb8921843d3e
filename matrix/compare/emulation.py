"""Times from under an emulator are the emulator's, so they give no verdict."""

from collections.abc import Iterable
from dataclasses import replace

from matrix.compare.verdict import Judgement, proves_nothing
from matrix.results.manifest import Description
from matrix.results.run import Run


def emulator_of(description: Description) -> str | None:
    return description.facts.get("emulator")


def emulation_warning(described: Iterable[Description]) -> list[str]:
    emulated = {side.environment: own for side in described if (own := emulator_of(side))}
    return [proves_nothing(emulated)] if emulated else []


def emulation_warnings(run: Run) -> list[str]:
    return emulation_warning(
        run.description(workload, record.name)
        for record in run.manifest.environments
        for workload in run.manifest.workloads
    )


def unless_emulated(judged: Judgement, *sides: Description) -> Judgement:
    emulators = tuple(dict.fromkeys(filter(None, map(emulator_of, sides))))
    if not emulators:
        return judged
    return replace(
        judged, verdict="inconclusive", not_slower=None, heap_decides=False, emulators=emulators
    )
