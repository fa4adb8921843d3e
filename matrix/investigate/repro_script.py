"""The stand-alone script that goes with an extracted model."""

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
    """How the script shows changed outputs."""

    tolerance: float
    # By output, the flat index of a value that each side prints.
    indexes: Mapping[str, int]


def largest_difference_indexes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, int]:
    """Where each output differs most. A mean would hide a difference in a few values."""
    places = {}
    for name in (name for name in old if name in new and 0 < old[name].size == new[name].size):
        first, second = old[name].ravel(), new[name].ravel()
        gaps = first != second
        if first.dtype.kind == second.dtype.kind == "f":
            with np.errstate(all="ignore"):
                gaps = np.where(np.isnan(first) != np.isnan(second), np.inf, abs(first - second))
        places[name] = int(np.nan_to_num(gaps).argmax())
    return places


@dataclass(frozen=True)
class _Side:
    role: str
    engine: str
    # What it checks: a module, a distribution or Python; which; the version; how to get that.
    versions: list[tuple[str, str, str, str]]
    # What has to be done by hand first, and cannot be checked.
    steps: list[str]
    env: dict[str, str]
    ssbd: bool | None
    lines: list[str] | None


def _runtime_version(settings: Settings, facts: Facts) -> list[tuple[str, str, str, str]]:
    """By its module, since a maintainer may well have built it, or have it under another name."""
    engine = settings.runtime
    release = re.search(r" (\d+(\.\d+)*)", facts.get("runtime", ""))
    if not release:
        return []
    wheels = [(name, facts.get(f"packages.{name}")) for name in engine.distributions]
    pins = [f"{name}=={version}" for name, version in wheels if version]
    how = f"Build {engine.name} {release[1]}."
    if pins and not engine.is_compiled(settings):
        how = f"pip install {shlex.quote(pins[0])}"
    return [("module", engine.module, release[1], how)]


def _side(role: str, settings: Settings, differences: list[Difference], facts: Facts) -> _Side:
    values = {
        d.key: value
        for d in differences
        if d.source == "setting" or (d.likely and d.key.startswith("packages."))
        if (value := getattr(d, role)) is not None
        and not SETTINGS.has_trait(d.key, SettingTrait.HANDLED_BY_REPRO_SCRIPT)
    }
    versions, steps = _runtime_version(settings, facts), []
    of_runtime = {settings.engine, *(f"packages.{name}" for name in settings.runtime.distributions)}
    for key, value in values.items():
        shown = DisclosurePolicy().mask_setting(key, value)
        how, release = fix_for(key, shown, settings), exact_release(shown)
        package = key.removeprefix("packages.")
        if key in of_runtime and facts.get("runtime"):
            continue
        if release and package != key and not package.startswith(CONDA_PREFIX):
            versions.append(("distribution", package, release, how))
        elif release and key == "python":
            versions.append(("python", "Python", release, f"Run it with Python {release}."))
        else:
            steps.append(how)
    env = {
        name: value
        for name, value in settings.env.items()
        if is_public(name, value) and secrets.HIDDEN not in secrets.redact(value)
    }
    differing = {d.key.removeprefix("env.") for d in differences if d.key.startswith("env.")}
    for name in sorted(differing & settings.env.keys() - env.keys()):
        steps.append(f"Export {name}. Its value differs between the sides, and is hidden.")
    seen = next((getattr(d, role) for d in differences if d.key == "ssbd"), None)
    return _Side(
        role,
        settings.engine,
        versions,
        list(dict.fromkeys(steps)),
        env,
        seen == "on" if seen else settings.ssbd,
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
    """The text of repro.py, or None where an engine cannot be run by a script."""
    sides = [
        _side(role, environment.settings, differences, own)
        for role, environment, own in zip(("baseline", "candidate"), pair, facts, strict=True)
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
