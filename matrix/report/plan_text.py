"""What `matrix plan` prints."""

from matrix.provision.overview import CompileEstimate, PlannedEnvironment, PlanOverview
from matrix.report.text import format_columns, printable
from matrix.spec.launchers import LAUNCHERS


def _compile_words(build: CompileEstimate) -> str:
    if not build.minutes:
        return f"{build.name}, an hour or more"
    return f"{build.name}, about {build.minutes} min on {build.cores} cores"


def _standing(item: PlannedEnvironment) -> str:
    if item.error:
        return f"skipped: {item.error}"
    if item.compiles and not item.cached:
        return f"to compile: {'; '.join(map(_compile_words, item.to_compile))}"
    if item.cached is None:
        return "not known"
    return LAUNCHERS[item.launcher].ready_status if item.cached else "to build"


def overview_text(overview: PlanOverview) -> str:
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
    table = format_columns(["environment", "launcher", "build"], rows)
    return "\n\n".join(filter(None, [table, "\n".join(lines), total]))
