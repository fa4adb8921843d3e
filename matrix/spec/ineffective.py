"""Finds settings that cannot take effect.

Environments that differ only in such a setting would run alike and get a false verdict of `same`.
"""

import json
from collections.abc import Iterator

from matrix.engines import ENGINES, PYTHON_ENGINES
from matrix.spec.environment import Environment, error_at_key
from matrix.spec.flat_settings import FlatSettings, top_level_setting


def _overridden(environment: Environment) -> Iterator[tuple[str, str]]:
    """Yields pairs of an overridden key and the key that overrides it."""
    settings = environment.settings
    for name, engine in PYTHON_ENGINES.items():
        for distribution in engine.distributions:
            if getattr(settings, name):
                yield f"packages.{distribution}", name
            if distribution in settings.overlay:
                yield name, f"overlay.{distribution}"
    yield from ((f"packages.{name}", f"overlay.{name}") for name in settings.overlay)
    if settings.unset and settings.env.keys() >= set(settings.unset):
        yield "unset", "env"
    for option in settings.options:
        if option.lower() == settings.runtime.thread_option:
            yield "threads", f"options.{option}"


def ineffective_settings(environment: Environment) -> dict[str, str]:
    """Returns the keys that have no effect on what an environment runs, each with the reason."""
    settings, flat_settings = environment.settings, environment.flat_settings
    reasons = {
        key: f"{winner} overrides this setting"
        for key, winner in _overridden(environment)
        if key in flat_settings
    }
    if not settings.runs_user_code:
        for key in flat_settings:
            if top_level_setting(key) in ENGINES.keys() - {settings.engine}:
                reasons[key] = (
                    f"the engine is {settings.engine}, and nothing else uses this runtime"
                )
    return reasons


def _effective_settings(environment: Environment, ineffective: dict[str, str]) -> FlatSettings:
    return {
        key: value
        for key, value in environment.flat_settings.items()
        if key not in ineffective and value != []
    }


def refuse_ineffective_axes(environments: list[Environment]) -> None:
    """Refuses a key that has no effect but is the only difference between two environments."""
    ineffective = [ineffective_settings(environment) for environment in environments]
    effective_keys = {
        key
        for environment, reasons in zip(environments, ineffective, strict=True)
        for key in _effective_settings(environment, reasons)
    }
    first_by_settings: dict[str, Environment] = {}
    for environment, reasons in (
        zip(environments, ineffective, strict=True) if any(ineffective) else ()
    ):
        effective_settings = _effective_settings(environment, reasons)
        first = first_by_settings.setdefault(
            json.dumps(effective_settings, sort_keys=True), environment
        )
        for key in reasons.keys() - effective_keys:
            if first.flat_settings.get(key) != environment.flat_settings[key]:
                raise error_at_key(
                    environment.flat_settings,
                    key,
                    f"{reasons[key]}, so '{first.name}' and '{environment.name}' would run the "
                    "same. Make the setting take effect, or vary another setting.",
                )
