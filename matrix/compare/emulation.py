"""Withholds the verdict when an environment ran under an emulator, which distorts all times."""

from collections.abc import Iterable
from dataclasses import replace

from matrix.compare.verdict import Judgement, emulation_warning_text
from matrix.results.manifest import EnvironmentFingerprint
from matrix.results.run_folder import RunFolder


def emulator_of(fingerprint: EnvironmentFingerprint) -> str | None:
    return fingerprint.facts.get("emulator")


def emulation_warnings_for(fingerprints: Iterable[EnvironmentFingerprint]) -> list[str]:
    emulated = {
        side.environment: emulator for side in fingerprints if (emulator := emulator_of(side))
    }
    return [emulation_warning_text(emulated)] if emulated else []


def run_emulation_warnings(run: RunFolder) -> list[str]:
    return emulation_warnings_for(
        run.fingerprint(workload, record.name)
        for record in run.manifest.environments
        for workload in run.manifest.workloads
    )


def inconclusive_if_emulated(judgement: Judgement, *sides: EnvironmentFingerprint) -> Judgement:
    emulators = tuple(dict.fromkeys(filter(None, map(emulator_of, sides))))
    if not emulators:
        return judgement
    return replace(
        judgement, verdict="inconclusive", not_slower=None, heap_decides=False, emulators=emulators
    )
