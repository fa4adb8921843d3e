"""`matrix build`: every image and virtualenv of a spec, ahead of a run."""

from dataclasses import dataclass

from matrix.errors import EnvironmentFailure, MatrixError
from matrix.machine.lookup import locked, machine_of
from matrix.progress import Progress
from matrix.provision.build import provision
from matrix.provision.building import registry
from matrix.provision.builds.base import Provisioned
from matrix.provision.plan import Planned, runnable
from matrix.spec.load import Spec

_LOG_LINES = 30


@dataclass(frozen=True)
class BuildOutcome:
    name: str
    status: str
    launcher: str
    error: str | None = None
    image: str | None = None


def _outcome(item: Planned, result: Provisioned | EnvironmentFailure | None) -> BuildOutcome:
    name, launcher = item.environment.name, item.environment.settings.launcher
    if isinstance(result, Provisioned):
        return BuildOutcome(name, "ok", launcher, image=result.image)
    if result:
        return BuildOutcome(name, "failed", launcher, str(result))
    return BuildOutcome(name, "skipped", launcher, item.build.conflict)


def build_ahead(spec: Spec, push: bool, progress: Progress) -> list[BuildOutcome]:
    """Builds what is not cached. With `push`, the images then go to the spec's registry."""
    repository = spec.run.registry
    if push and not repository:
        raise MatrixError(f"{spec.path}:1: --push needs `registry: HOST/REPOSITORY` in the spec.")
    planned = runnable(spec)
    with locked((machine_of(item.environment.settings) for item in planned), progress):
        possible = [item for item in planned if not item.build.conflict]
        built = provision(possible, progress, repository)
    for item in {item.build: item for item in possible}.values():
        result, context = built[item.environment.name], item.build.context
        if isinstance(result, EnvironmentFailure):
            progress.note("\n".join(result.log.splitlines()[-_LOG_LINES:]))
        elif push and repository and context:
            daemon = machine_of(item.environment.settings).daemon
            progress.note(f"Pushed {registry.push(daemon, repository, context.tag)}")
    return [_outcome(item, built.get(item.environment.name)) for item in planned]
