"""What `matrix plan` prints."""

from matrix.provision.overview import Compilation, Overview, PlannedEnvironment
from matrix.report.text import columns, printable
from matrix.spec.launchers import LAUNCHERS

_CACHED = {True: "cached", False: "to build", None: "not known"}


def _compile_words(build: Compilation) -> str:
    if not build.minutes:
        return f"{build.name}, an hour or more"
    return f"{build.name}, about {build.minutes} min on {build.cores} cores"


def _standing(item: PlannedEnvironment) -> str:
    if item.error:
        return f"skipped: {item.error}"
    if item.compiles and not item.cached:
        return f"to compile: {'; '.join(map(_compile_words, item.to_compile))}"
    return _CACHED[item.cached] if LAUNCHERS[item.launcher].builds else "none needed"


def overview_text(overview: Overview) -> str:
    rows = [
        [
            f"{item.name} (baseline)" if item.name == overview.baseline else item.name,
            item.launcher,
            _standing(item),
        ]
        for item in overview.environments
    ]
    notes: dict[str, list[str]] = {}
    for item in overview.environments:
        for note in item.notes:
            notes.setdefault(note, []).append(item.name)
    lines = [
        printable(f"{first} and {len(others)} more: {note}" if others else f"{first}: {note}")
        for note, (first, *others) in notes.items()
    ]
    total = f"Environments: {len(rows)}. Builds still to do: {overview.builds_to_do}."
    table = columns(["environment", "launcher", "build"], rows)
    return "\n\n".join(filter(None, [table, "\n".join(lines), total]))
