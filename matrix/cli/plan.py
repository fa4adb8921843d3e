import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from matrix.cli.console import say, say_json
from matrix.cli.options import AsJson, SpecPath, read_spec

if TYPE_CHECKING:
    from matrix.provision.plan import Planned
    from matrix.spec.load import Spec

_CACHED = {True: "cached", False: "to build", None: "not known"}


def _to_compile(item: "Planned") -> list[dict[str, Any]]:
    recipe, cores = item.build.recipe, os.cpu_count() or 1
    return [
        {"name": build.title, "minutes": build.minutes(cores), "cores": cores}
        for build in (recipe.compiles if recipe else ())
    ]


def _compile_words(build: dict[str, Any]) -> str:
    if not build["minutes"]:
        return f"{build['name']}, an hour or more"
    return f"{build['name']}, about {build['minutes']} min on {build['cores']} cores"


def _describe(item: "Planned", cached: bool | None) -> dict[str, Any]:
    from matrix.provision.plan import gpus_of
    from matrix.spec.leaves import shown

    environment, build = item.environment, item.build
    no_gpu = environment.settings.wants_cuda and not gpus_of(environment.settings)
    return {
        "name": environment.name,
        "status": "skipped" if build.conflict else "ok",
        "launcher": environment.settings.launcher,
        "error": build.conflict,
        "cached": cached,
        "compiles": bool(build.recipe and build.recipe.compiles),
        "to_compile": _to_compile(item),
        "image": build.context.tag if build.context else environment.settings.image,
        "settings": {str(leaf): shown(leaf, value) for leaf, value in environment.leaves.items()},
        "notes": item.notes + ["It needs a GPU, and nvidia-smi finds none."] * no_gpu,
    }


def _write_dockerfiles(planned: list["Planned"], folder: Path) -> None:
    from matrix.spec.names import file_name

    for item in planned:
        if item.build.context:
            item.build.context.write(folder / file_name(item.environment.name))


def _standing(item: dict[str, Any]) -> str:
    if item["error"]:
        return f"skipped: {item['error']}"
    if item["compiles"] and not item["cached"]:
        return f"to compile: {'; '.join(map(_compile_words, item['to_compile']))}"
    return "none needed" if item["launcher"] == "host" else _CACHED[item["cached"]]


def _check_local_files(spec: "Spec") -> None:
    """Nothing is downloaded or converted for a plan."""
    local = [
        e
        for e in spec.working
        if Path(e.settings.model or "").is_file() and not e.settings.precision
    ]
    if local:
        from matrix.workload.work import WorkMaker

        maker = WorkMaker(spec.run.seed)
        for environment in local:
            maker.make(environment)


def _text(described: list[dict[str, Any]], baseline: str, builds: int) -> str:
    from matrix.report.text import columns, printable

    rows = [
        [
            item["name"] + " (baseline)" * (item["name"] == baseline),
            item["launcher"],
            _standing(item),
        ]
        for item in described
    ]
    notes: dict[str, list[str]] = {}
    for item in described:
        for note in item["notes"]:
            notes.setdefault(note, []).append(item["name"])
    lines = [
        printable(f"{names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)}: {note}")
        for note, names in notes.items()
    ]
    total = f"Environments: {len(rows)}. Builds still to do: {builds}."
    return "\n\n".join(
        filter(None, [columns(["environment", "launcher", "build"], rows), "\n".join(lines), total])
    )


def plan(
    path: SpecPath,
    dockerfiles: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each Dockerfile and its context here.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the environments, their conflicts and what is cached."""
    from matrix.provision.plan import is_built, runnable
    from matrix.spec.load import load_spec

    # Dockerfiles are what was asked for, whether or not a daemon is here to build them.
    spec = load_spec(path, lambda *_: "docker") if dockerfiles else read_spec(path)
    planned = runnable(spec)
    _check_local_files(spec)
    cached = {build: is_built(item) for build, item in {i.build: i for i in planned}.items()}
    described = [_describe(item, cached[item.build]) for item in planned]
    if dockerfiles:
        _write_dockerfiles(planned, dockerfiles)
    if as_json:
        say_json({"format": 1, "baseline": spec.baseline, "environments": described})
    else:
        builds = sum(not done and not build.conflict for build, done in cached.items())
        say(
            _text(described, spec.baseline, builds)
            + f"\nDockerfiles: {dockerfiles}" * bool(dockerfiles)
        )
