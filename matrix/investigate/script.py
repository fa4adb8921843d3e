"""The stand-alone script that goes with an extracted model."""

from dataclasses import dataclass

from matrix import secrets
from matrix.compare.summary import Difference
from matrix.investigate.fixes import fix_for
from matrix.spec.environment import Environment
from matrix.spec.settings import SETTINGS, Settings
from matrix.spec.traits import Trait
from matrix.templating import render


@dataclass(frozen=True)
class _Side:
    role: str
    engine: str
    # What has to be done by hand first.
    steps: list[str]
    env: dict[str, str]
    ssbd: bool | None
    lines: list[str] | None


def _steps(role: str, settings: Settings, differences: list[Difference]) -> list[str]:
    values = {
        d.key: value
        for d in differences
        if d.source == "setting" or (d.likely and d.key.startswith("packages."))
        if (value := getattr(d, role)) is not None and not SETTINGS.has(d.key, Trait.IN_SCRIPT)
    }
    installed = {value for key, value in values.items() if key.startswith("packages.")}
    return [
        fix_for(key, value, settings)
        for key, value in values.items()
        # A runtime's setting and the package that it chose are one step.
        if key.startswith("packages.") or value not in installed
    ]


def _side(role: str, settings: Settings, differences: list[Difference]) -> _Side:
    seen = next((getattr(d, role) for d in differences if d.key == "ssbd"), None)
    return _Side(
        role,
        settings.engine,
        _steps(role, settings, differences),
        {name: value for name, value in settings.env.items() if not secrets.is_secret(name, value)},
        seen == "on" if seen else settings.ssbd,
        settings.runtime.script(settings),
    )


def render_script(
    pair: tuple[Environment, Environment], differences: list[Difference], outputs: bool
) -> str | None:
    """The text of repro.py, or None where an engine cannot be run by a script."""
    sides = [
        _side(role, environment.settings, differences)
        for role, environment in zip(("baseline", "candidate"), pair, strict=True)
    ]
    if not all(side.lines for side in sides):
        return None
    return render("extract/repro.py.j2", sides=sides, outputs=outputs)
