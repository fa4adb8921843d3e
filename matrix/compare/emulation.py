"""Times from under an emulator are the emulator's, so they give no verdict."""

from collections.abc import Iterable
from dataclasses import replace

from matrix.compare.verdict import Judgement, emulation_warning_text
from matrix.results.manifest import EnvironmentFingerprint
from matrix.results.run_folder import RunFolder


def emulator_of(description: EnvironmentFingerprint) -> str | None:
    return description.facts.get("emulator")


def emulation_warnings_for(described: Iterable[EnvironmentFingerprint]) -> list[str]:
    emulated = {side.environment: own for side in described if (own := emulator_of(side))}
    return [emulation_warning_text(emulated)] if emulated else []


def run_emulation_warnings(run: RunFolder) -> list[str]:
    return emulation_warnings_for(
        run.fingerprint(workload, record.name)
        for record in run.manifest.environments
        for workload in run.manifest.workloads
    )


def inconclusive_if_emulated(judged: Judgement, *sides: EnvironmentFingerprint) -> Judgement:
    emulators = tuple(dict.fromkeys(filter(None, map(emulator_of, sides))))
    if not emulators:
        return judged
    return replace(
        judged, verdict="inconclusive", not_slower=None, heap_decides=False, emulators=emulators
    )
