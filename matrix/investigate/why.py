"""`matrix why`: from two things that the user has, to the cause of the gap between them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from matrix.engines import PYTHON_ENGINES
from matrix.errors import MatrixError
from matrix.investigate.explain import Manner, explain_spec
from matrix.investigate.findings.explanation import Explanation
from matrix.investigate.sides import Side, side_of
from matrix.progress import Progress
from matrix.results.begin import folder_for, require_room
from matrix.spec.deployments import DEPLOYMENTS
from matrix.spec.document import as_document
from matrix.spec.launchers import AS_IT_IS, launcher_named
from matrix.spec.load import Spec, parse_spec
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import Trait
from matrix.workload.project import own_python

NAME = "why"
Settings = dict[str, Any]


def _is_used_as_it_is(settings: Settings) -> bool:
    is_deployed = any(key in DEPLOYMENTS for key in settings)
    return is_deployed or not launcher_named(settings.get("launcher")).builds_from(settings)


def _changed(base: Settings, changes: Settings) -> Settings:
    """What matrix did not build can take another release only as an overlay."""
    if not _is_used_as_it_is(base):
        return base | changes
    names = {name: engine.distributions[0] for name, engine in PYTHON_ENGINES.items()}
    names |= {key: key.removeprefix("packages.") for key in changes if key.startswith("packages.")}
    return base | {f"overlay.{names[k]}" if k in names else k: v for k, v in changes.items()}


def _where_the_program_runs(keys: list[str]) -> Settings:
    """For two changes of nothing in particular: the Python that has the program's packages."""
    builds = any(key.partition(".")[0] in ("packages", "python") and "." not in key for key in keys)
    has_place = any(
        SETTINGS.has(key, Trait.PLACE)
        or SETTINGS.has(key, Trait.NEEDS_CONTAINER)
        or key in DEPLOYMENTS
        for key in keys
    )
    python = str(own_python(Path()) or "python3")
    return {} if builds or has_place else {"launcher": AS_IT_IS, "interpreter": python}


def _environments(sides: tuple[Side, Side], shared: Settings) -> dict[str, Settings]:
    base = next((side.settings for side in sides if not side.is_change), None)
    if base is None:
        keys = [*shared, *sides[0].settings, *sides[1].settings]
        base = _where_the_program_runs(keys) if "program" in shared else {}
    own = [_changed(base, side.settings) if side.is_change else side.settings for side in sides]
    if own[0] == own[1]:
        raise MatrixError("FAST and SLOW are the same. Name two environments.")
    names = [side.name for side in sides]
    if names[0].lower() == names[1].lower():
        names = [f"{names[0]} (first)", f"{names[1]} (second)"]
    return dict(zip(names, own, strict=True))


def why_spec(fast: str, slow: str, shared: Settings, default_launcher: Callable[..., str]) -> Spec:
    """`shared` has the model or the program. Paths are relative to the working folder."""
    environments = _environments((side_of(fast), side_of(slow)), shared)
    document = as_document({**shared, "environments": environments}, "")
    return parse_spec(document, Path(f"{NAME}.yaml"), default_launcher)


def explain_why(
    spec: Spec, out: Path | None, progress: Progress, resume: bool, outputs: bool
) -> Explanation:
    fast, slow = (environment.name for environment in spec.environments)
    require_room(out)
    folder = out or folder_for(NAME, resume)
    manner = Manner(outputs or None, is_brief=True)
    return explain_spec(spec, (fast, slow), None, folder, progress, resume, manner)
