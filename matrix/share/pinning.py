"""Rewrites a bundle's environment so that it builds on this machine with the recorded versions."""

from collections.abc import Iterator
from typing import Any

from matrix import secrets
from matrix.engines import ENGINES, PYTHON_ENGINES, engine_of_distribution
from matrix.requirements import CONDA_PREFIX, conda_build
from matrix.results.manifest import EnvironmentFingerprint
from matrix.share.hidden_values import export_notes
from matrix.spec.disclosure import VARIABLE_PREFIXES
from matrix.spec.flat_settings import FlatSettings, top_level_setting
from matrix.spec.launchers import VENV_LAUNCHER, launcher_named
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import SettingTrait

# With any other sub-setting, a runtime is compiled or installed from a file, so the spec already
# fixes its version.
_PARTS_OF_A_RELEASE = ("variant", "contrib", "index")
_TOOLS = ("pip", "setuptools", "wheel", "uv", "repro-matrix")


def _versions(seen: EnvironmentFingerprint) -> dict[str, str]:
    return {
        key.removeprefix("packages."): version
        for key, version in seen.facts.items()
        if key.startswith("packages.") and key.removeprefix("packages.") not in _TOOLS
    }


def _pins(leaves: FlatSettings, versions: dict[str, str]) -> Iterator[tuple[str, Any]]:
    has_conda = any(name.startswith(CONDA_PREFIX) for name in versions)
    for name, version in versions.items():
        asked = str(leaves.get(f"packages.{name}", ""))
        if name.startswith(CONDA_PREFIX):
            if asked:
                # Keep a requested build string, because the build may select the BLAS library or
                # CUDA.
                parts = (version.partition("=")[0], conda_build(asked)[1])
                yield f"packages.{name}", "=".join(filter(None, parts))
        # conda's packages are also listed under their pip names, and must not be pinned twice.
        elif "@" not in asked and (asked or not has_conda):
            yield f"packages.{name}", f"=={version}"


def _pinned(
    leaves: FlatSettings, seen: EnvironmentFingerprint, versions: dict[str, str]
) -> FlatSettings:
    locked, versions = dict(leaves), dict(versions)
    for runtime, engine in PYTHON_ENGINES.items():
        parts = {leaf.split(".")[1] for leaf in leaves if leaf.startswith(f"{runtime}.")}
        if runtime in leaves or parts:
            wheels = [name for name in engine.distributions if CONDA_PREFIX not in name]
            found = [versions.pop(name) for name in wheels if name in versions]
            if found and parts.issubset(_PARTS_OF_A_RELEASE):
                locked[runtime] = found[0]
    for name in ENGINES:
        if release := seen.facts.get(f"npm.{name}"):
            locked[name] = release
    if "python.version" in seen.facts and "python" not in locked:
        locked["python"] = seen.facts["python.version"].rpartition(".")[0]
    return locked | dict(_pins(leaves, versions))


def _host_as_virtualenv(leaves: FlatSettings, seen: EnvironmentFingerprint) -> FlatSettings | None:
    """Returns settings that rebuild a host's Python as a virtualenv, or None if that cannot be
    done.

    A host has many unrelated packages, so only the packages that the worker imported are pinned.
    """
    versions = _versions(seen)
    runtimes = set(filter(engine_of_distribution, seen.loaded))
    from_conda = any(
        name.startswith(CONDA_PREFIX) and engine_of_distribution(name) for name in versions
    )
    if not runtimes or from_conda:
        return None
    has_code = any(SETTINGS.has_trait(leaf, SettingTrait.RUNS_USER_CODE) for leaf in leaves)
    needed = set(seen.loaded) if has_code else {*runtimes, "numpy"}
    moved = {**leaves, "launcher": VENV_LAUNCHER}
    return _pinned(moved, seen, {name: v for name, v in versions.items() if name in needed})


def _portable(leaves: FlatSettings, notes: list[str]) -> FlatSettings:
    kept = dict(leaves)
    notes += export_notes(leaves)
    launcher = launcher_named(leaves.get("launcher"))
    for leaf, value in leaves.items():
        if secrets.HIDDEN_LABEL_PATTERN.fullmatch(str(value)) and not leaf.startswith(
            VARIABLE_PREFIXES
        ):
            notes.append(f"{leaf} was a credential, and is not set.")
        elif top_level_setting(leaf) == "machine":
            notes.append("This environment ran on another machine, and now runs on this machine.")
        elif leaf != "interpreter" or launcher.is_portable_interpreter(value):
            continue
        del kept[leaf]
    return kept


def pin_recorded_versions(
    leaves: FlatSettings, seen: EnvironmentFingerprint, lock: bool
) -> tuple[FlatSettings, list[str]]:
    """Returns the settings for a replay, and notes about them for the user."""
    notes: list[str] = []
    kept = _portable(leaves, notes)
    if "image" in kept or "dockerfile" in kept:
        return kept, [
            *notes,
            "This environment's image is used unchanged, so its versions are not locked.",
        ]
    if not launcher_named(kept.get("launcher")).builds_from(kept):
        if lock and "interpreter" not in kept and (moved := _host_as_virtualenv(kept, seen)):
            return moved, [
                *notes,
                "This environment was a host's Python, and is rebuilt as a virtualenv.",
            ]
        return kept, [
            *notes,
            "This environment uses this machine's Python, so its versions are not locked.",
        ]
    if lock and not seen.facts:
        notes.append("This environment never ran, so it has no versions to lock.")
    return _pinned(kept, seen, _versions(seen)) if lock else kept, notes
