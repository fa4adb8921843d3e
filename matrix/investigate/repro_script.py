"""Generates repro.py, the stand-alone script that comes with an extracted model."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from matrix import secrets
from matrix.compare.summary import Difference
from matrix.investigate.findings.extraction import NEXT_SIDE_LINE, OUTPUTS_DIFFER_LINE
from matrix.investigate.fixes import fix_for
from matrix.requirements import CONDA_PREFIX, exact_release
from matrix.spec.disclosure import DisclosurePolicy, is_public
from matrix.spec.environment import Environment
from matrix.spec.settings import SETTINGS, Settings
from matrix.spec.traits import SettingTrait
from matrix.templating import render

Facts = dict[str, str]


@dataclass(frozen=True)
class ScriptOutputCheck:
    """The tolerance and the sample values with which the script shows changed outputs."""

    tolerance: float
    # For each output, the flat index of a value that both sides print.
    indexes: Mapping[str, int]


def largest_difference_indexes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, int]:
    """Returns the index at which each output differs most. A mean would hide a few large errors."""
    indexes = {}
    for name in (name for name in old if name in new and 0 < old[name].size == new[name].size):
        first, second = old[name].ravel(), new[name].ravel()
        gaps = first != second
        if first.dtype.kind == second.dtype.kind == "f":
            with np.errstate(all="ignore"):
                gaps = np.where(np.isnan(first) != np.isnan(second), np.inf, abs(first - second))
        indexes[name] = int(np.nan_to_num(gaps).argmax())
    return indexes


@dataclass(frozen=True)
class _ScriptSide:
    role: str
    engine: str
    # The versions to check: (module, distribution or python; name; version; how to install).
    versions: list[tuple[str, str, str, str]]
    # Manual steps that must come first, and that the script cannot check.
    steps: list[str]
    env: dict[str, str]
    ssbd: bool | None
    lines: list[str] | None


def _runtime_version(settings: Settings, facts: Facts) -> list[tuple[str, str, str, str]]:
    """Returns a version check by module, since the runtime may be built from source."""
    engine = settings.runtime
    release = re.search(r" (\d+(\.\d+)*)", facts.get("runtime", ""))
    if not release:
        return []
    wheels = [(name, facts.get(f"packages.{name}")) for name in engine.distributions]
    pins = [f"{name}=={version}" for name, version in wheels if version]
    instruction = f"Build {engine.name} {release[1]}."
    if pins and not engine.is_compiled(settings):
        instruction = f"pip install {shlex.quote(pins[0])}"
    return [("module", engine.module, release[1], instruction)]


def _script_side(
    role: str, settings: Settings, differences: list[Difference], facts: Facts
) -> _ScriptSide:
    values = {
        difference.key: value
        for difference in differences
        if difference.source == "setting"
        or (difference.likely and difference.key.startswith("packages."))
        if (value := getattr(difference, role)) is not None
        and not SETTINGS.has_trait(difference.key, SettingTrait.HANDLED_BY_REPRO_SCRIPT)
    }
    versions, steps = _runtime_version(settings, facts), []
    runtime_keys = {
        settings.engine,
        *(f"packages.{name}" for name in settings.runtime.distributions),
    }
    for key, value in values.items():
        shown = DisclosurePolicy().mask_setting(key, value)
        instruction, release = fix_for(key, shown, settings), exact_release(shown)
        package = key.removeprefix("packages.")
        if key in runtime_keys and facts.get("runtime"):
            continue
        if release and package != key and not package.startswith(CONDA_PREFIX):
            versions.append(("distribution", package, release, instruction))
        elif release and key == "python":
            versions.append(("python", "Python", release, f"Run it with Python {release}."))
        else:
            steps.append(instruction)
    env = {
        name: value
        for name, value in settings.env.items()
        if is_public(name, value) and secrets.HIDDEN not in secrets.redact(value)
    }
    differing = {
        difference.key.removeprefix("env.")
        for difference in differences
        if difference.key.startswith("env.")
    }
    for name in sorted(differing & settings.env.keys() - env.keys()):
        steps.append(f"Export {name}. Its value differs between the sides, and is hidden.")
    observed_ssbd = next(
        (getattr(difference, role) for difference in differences if difference.key == "ssbd"), None
    )
    return _ScriptSide(
        role,
        settings.engine,
        versions,
        list(dict.fromkeys(steps)),
        env,
        observed_ssbd == "on" if observed_ssbd else settings.ssbd,
        settings.runtime.repro_script_lines(settings),
    )


def render_script(
    pair: tuple[Environment, Environment],
    differences: list[Difference],
    outputs: ScriptOutputCheck | None,
    facts: tuple[Facts, Facts] = ({}, {}),
    feed: Mapping[str, Any] = {},
    output_names: Sequence[str] = (),
) -> str | None:
    """Returns the text of repro.py, or None if an engine cannot be run from a script."""
    sides = [
        _script_side(role, environment.settings, differences, side_facts)
        for role, environment, side_facts in zip(
            ("baseline", "candidate"), pair, facts, strict=True
        )
    ]
    if not all(side.lines for side in sides):
        return None
    shapes = {name: (tensor.shape, tensor.dtype.name) for name, tensor in feed.items()}
    return render(
        "extract/repro.py.j2",
        sides=sides,
        outputs=outputs,
        shapes=shapes,
        names=list(output_names),
        next_side_line=NEXT_SIDE_LINE,
        outputs_differ_line=OUTPUTS_DIFFER_LINE,
    )
