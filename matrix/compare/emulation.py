"""Times from under an emulator are the emulator's, so they give no verdict."""

from dataclasses import replace

from matrix.compare.verdict import Judgement, proves_nothing
from matrix.results.manifest import Description
from matrix.results.run import Run


def emulator_of(description: Description) -> str | None:
    return description.facts.get("emulator")


def emulation_warnings(run: Run) -> list[str]:
    emulated = {
        record.name: emulator
        for record in run.manifest.environments
        for workload in run.manifest.workloads
        if (emulator := emulator_of(run.description(workload, record.name)))
    }
    return [proves_nothing(emulated)] if emulated else []


def unless_emulated(judged: Judgement, *sides: Description) -> Judgement:
    emulators = tuple(dict.fromkeys(filter(None, map(emulator_of, sides))))
    if not emulators:
        return judged
    return replace(
        judged, verdict="inconclusive", not_slower=None, heap_decides=False, emulators=emulators
    )
