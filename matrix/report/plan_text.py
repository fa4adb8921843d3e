"""Writes the text that `matrix plan` prints."""

from matrix.provision.overview import CompileEstimate, PlanOverview, PlanRow
from matrix.report.text import format_columns, printable
from matrix.report.words import abbreviated_list
from matrix.spec.launchers import LAUNCHERS


def _compile_words(build: CompileEstimate) -> str:
    if not build.minutes:
        return f"{build.name}, an hour or more"
    return f"{build.name}, about {build.minutes} min on {build.cores} cores"


def _build_status(environment: PlanRow) -> str:
    if environment.error:
        return f"skipped: {environment.error}"
    if environment.compiles and not environment.cached:
        return f"to compile: {'; '.join(map(_compile_words, environment.to_compile))}"
    if environment.cached is None:
        return "not known"
    return LAUNCHERS[environment.launcher].ready_status if environment.cached else "to build"


def overview_text(overview: PlanOverview) -> str:
    rows = [
        [
            f"{environment.name} (baseline)"
            if environment.name == overview.baseline
            else environment.name,
            environment.launcher,
            _build_status(environment),
        ]
        for environment in overview.environments
    ]
    notes: dict[str, list[str]] = {}
    for environment in overview.environments:
        for note in environment.notes:
            notes.setdefault(note, []).append(environment.name)
    lines = [printable(f"{abbreviated_list(names)}: {note}") for note, names in notes.items()]
    total = f"Environments: {len(rows)}. Builds still to do: {overview.builds_to_do}."
    table = format_columns(["environment", "launcher", "build"], rows)
    return "\n\n".join(filter(None, [table, "\n".join(lines), total]))
