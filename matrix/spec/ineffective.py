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
    settings, leaves = environment.settings, environment.leaves
    found = {
        leaf: f"{by} overrides this setting"
        for leaf, by in _overridden(environment)
        if leaf in leaves
    }
    if not settings.runs_user_code:
        for leaf in leaves:
            if top_level_setting(leaf) in ENGINES.keys() - {settings.engine}:
                found[leaf] = f"the engine is {settings.engine}, and nothing else uses this runtime"
    return found


def _in_force(environment: Environment, idle: dict[str, str]) -> FlatSettings:
    return {leaf: v for leaf, v in environment.leaves.items() if leaf not in idle and v != []}


def refuse_ineffective_axes(environments: list[Environment]) -> None:
    """Refuses a key that has no effect but is the only difference between two environments."""
    idle = [ineffective_settings(environment) for environment in environments]
    effective = {
        leaf
        for environment, reasons in zip(environments, idle, strict=True)
        for leaf in _in_force(environment, reasons)
    }
    alike: dict[str, Environment] = {}
    for environment, reasons in zip(environments, idle, strict=True) if any(idle) else ():
        rest = _in_force(environment, reasons)
        first = alike.setdefault(json.dumps(rest, sort_keys=True), environment)
        for leaf in reasons.keys() - effective:
            if first.leaves.get(leaf) != environment.leaves[leaf]:
                raise error_at_key(
                    environment.leaves,
                    leaf,
                    f"{reasons[leaf]}, so '{first.name}' and '{environment.name}' would run the "
                    "same. Make the setting take effect, or vary another setting.",
                )
