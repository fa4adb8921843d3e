"""Implements `matrix why`, which builds a spec from two arguments and explains their gap."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from matrix.engines import PYTHON_ENGINES
from matrix.errors import MatrixError
from matrix.investigate.explain import ExplainOptions, explain_spec
from matrix.investigate.findings.explanation import Explanation
from matrix.investigate.why_arguments import WhyArgument, parse_why_argument
from matrix.measure.server_commands import with_server_commands
from matrix.progress import Progress
from matrix.results.run_setup import choose_run_folder, require_writable_results_folder
from matrix.spec.deployments import DEPLOYMENTS
from matrix.spec.document import as_document
from matrix.spec.launchers import HOST_LAUNCHER, launcher_named
from matrix.spec.load import Spec, parse_spec
from matrix.spec.project import find_project_python
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import SettingTrait

RUN_NAME = "why"
WrittenSettings = dict[str, Any]


def _is_used_as_it_is(settings: WrittenSettings) -> bool:
    is_deployed = any(key in DEPLOYMENTS for key in settings)
    return is_deployed or not launcher_named(settings.get("launcher")).builds_from(settings)


def _apply_changes(base: WrittenSettings, changes: WrittenSettings) -> WrittenSettings:
    """Returns the base settings with the changes applied.

    In an environment that matrix did not build, a package version becomes an overlay: a package
    that is imported in place of the installed version.
    """
    if not _is_used_as_it_is(base):
        return base | changes
    names = {name: engine.distributions[0] for name, engine in PYTHON_ENGINES.items()}
    names |= {key: key.removeprefix("packages.") for key in changes if key.startswith("packages.")}
    return base | {f"overlay.{names[k]}" if k in names else k: v for k, v in changes.items()}


def _default_program_settings(keys: list[str]) -> WrittenSettings:
    """Returns the project's Python as the base when both arguments are only KEY=VALUE changes."""
    builds = any(key.partition(".")[0] in ("packages", "python") and "." not in key for key in keys)
    has_location = any(
        SETTINGS.has_trait(key, SettingTrait.LOCATION)
        or SETTINGS.has_trait(key, SettingTrait.NEEDS_CONTAINER)
        or key in (*DEPLOYMENTS, "git")
        for key in keys
    )
    python = str(find_project_python(Path()) or "python3")
    return {} if builds or has_location else {"launcher": HOST_LAUNCHER, "interpreter": python}


def _settings_of(sides: Sequence[WhyArgument], shared: WrittenSettings) -> list[WrittenSettings]:
    base = next((side.settings for side in sides if not side.is_change), None)
    if base is None:
        keys = [*shared, *(key for side in sides for key in side.settings)]
        base = (
            _default_program_settings(keys)
            if shared.keys() & {"program", "server.requests"}
            else {}
        )
    return [
        _apply_changes(base, side.settings) if side.is_change else side.settings for side in sides
    ]


def _environments(
    sides: tuple[WhyArgument, WhyArgument], shared: WrittenSettings
) -> dict[str, WrittenSettings]:
    settings = _settings_of(sides, shared)
    if settings[0] == settings[1]:
        raise MatrixError("FAST and SLOW are the same. Name two environments.")
    names = [side.name for side in sides]
    if names[0].lower() == names[1].lower():
        names = [f"{names[0]} (first)", f"{names[1]} (second)"]
    return dict(zip(names, settings, strict=True))


def why_spec(
    fast: str, slow: str, shared: WrittenSettings, default_launcher: Callable[..., str]
) -> Spec:
    """Builds the spec.

    `shared` holds the model or program. Paths are relative to the working folder.
    """
    environments = _environments((parse_why_argument(fast), parse_why_argument(slow)), shared)
    document = as_document({**shared, "environments": environments}, "")
    return parse_spec(document, Path(f"{RUN_NAME}.yaml"), default_launcher)


def target_spec(
    target: str, shared: WrittenSettings, path: Path, default_launcher: Callable[..., str]
) -> Spec:
    """Builds a spec with one environment, from an argument in any form that a side can have."""
    side = parse_why_argument(target)
    environments = {side.name: _settings_of([side], shared)[0]}
    document = as_document({**shared, "environments": environments}, "")
    return parse_spec(document, path, default_launcher)


def explain_why(
    spec: Spec, out: Path | None, progress: Progress, resume: bool, outputs: bool
) -> Explanation:
    """Explains why the spec's second environment is slower than the first.

    With `outputs`, differing model outputs are explained instead. Without `outputs`, they are
    explained only if speed has no gap.
    """
    fast, slow = (environment.name for environment in spec.environments)
    require_writable_results_folder(out)
    # A missing command is refused before a run folder exists.
    spec = with_server_commands(spec, progress)
    folder = out or choose_run_folder(RUN_NAME, resume)
    options = ExplainOptions(outputs or None, is_brief=True)
    return explain_spec(spec, (fast, slow), None, folder, progress, resume, options)
