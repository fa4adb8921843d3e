from typing import Annotated

import typer

from matrix.cli.console import LiveProgress, say, say_json
from matrix.cli.options import AsJson, SpecPath, read_spec
from matrix.errors import EnvironmentFailure, Exit, MatrixError

_LOG_LINES = 30


def build(
    path: SpecPath,
    push: Annotated[
        bool, typer.Option("--push", help="Push the images to the spec's `registry`.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Build every image and virtualenv ahead of time. Needs no GPU."""
    from matrix.machine.lookup import locked, machine_of
    from matrix.provision.build import provision
    from matrix.provision.building import registry
    from matrix.provision.plan import runnable

    spec = read_spec(path)
    repository = spec.run.registry
    if push and not repository:
        raise MatrixError(f"{path}:1: --push needs `registry: HOST/REPOSITORY` in the spec.")
    planned = runnable(spec)
    machines = {item.build: machine_of(item.environment.settings) for item in planned}
    with LiveProgress() as progress, locked(machines.values(), progress):
        built = provision(
            [item for item in planned if not item.build.conflict], progress, repository
        )
    for made, name in {item.build: item.environment.name for item in planned}.items():
        if push and repository and made.context and not isinstance(built[name], EnvironmentFailure):
            progress.note(
                f"Pushed {registry.push(machines[made].daemon, repository, made.context.tag)}"
            )
    described = []
    for item in planned:
        name, result = item.environment.name, built.get(item.environment.name)
        status, error, image = "skipped", item.build.conflict, None
        if isinstance(result, EnvironmentFailure):
            status, error = "failed", str(result)
            progress.note("\n".join(result.log.splitlines()[-_LOG_LINES:]))
        elif result:
            status, image = "ok", result.image
        launcher = item.environment.settings.launcher
        described.append(
            {"name": name, "status": status, "launcher": launcher, "error": error, "image": image}
        )
        if not as_json:
            say(f"{name}: {f'{status}: {error}' if error else f'ready ({image or launcher})'}")
    if as_json:
        say_json({"format": 1, "environments": described})
    failed = any(item["status"] == "failed" for item in described)
    return Exit.ENVIRONMENT_FAILED if failed else Exit.DONE


def clean(
    machine: Annotated[
        str | None, typer.Option(metavar="NAME", help="Clean another machine, named as in a spec.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove the images, volumes and caches that matrix made. Run folders stay."""
    from matrix.machine.lookup import locked, machine_at
    from matrix.provision.building.cleanup import remove_all

    with LiveProgress() as progress, locked([machine_at(machine)], progress):
        removed, kept = remove_all(machine_at(machine), dry_run)
    if as_json:
        say_json({"format": 1, "removed": removed, "kept": kept})
    else:
        lines = [f"{'Would remove' if dry_run else 'Removed'} {name}" for name in removed]
        say("\n".join([*lines, *(f"Kept {reason}" for reason in kept)]) or "Nothing to remove.")
