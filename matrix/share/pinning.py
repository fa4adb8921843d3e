"""Rewrites a bundle's environment so that it builds on this machine with the recorded versions."""

from collections.abc import Iterator
from typing import Any

from matrix import secrets
from matrix.engines import ENGINES, PYTHON_ENGINES, engine_of_distribution
from matrix.requirements import CONDA_PREFIX, conda_build
from matrix.results.manifest import EnvironmentFingerprint
from matrix.share.hidden_values import export_notes
from matrix.spec.container_settings import unscoped_key
from matrix.spec.disclosure import VARIABLE_PREFIXES
from matrix.spec.flat_settings import FlatSettings, top_level_setting
from matrix.spec.launchers import VENV_LAUNCHER, launcher_named
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import SettingTrait

# With any other sub-setting, a runtime is compiled or installed from a file, so the spec already
# fixes its version.
_RELEASE_SUBSETTINGS = ("variant", "contrib", "index")
_INSTALLER_PACKAGES = ("pip", "setuptools", "wheel", "uv", "repro-matrix")


def _package_versions(fingerprint: EnvironmentFingerprint) -> dict[str, str]:
    return {
        key.removeprefix("packages."): version
        for key, version in fingerprint.facts.items()
        if key.startswith("packages.") and key.removeprefix("packages.") not in _INSTALLER_PACKAGES
    }


def _package_pins(
    flat_settings: FlatSettings, versions: dict[str, str]
) -> Iterator[tuple[str, Any]]:
    has_conda = any(name.startswith(CONDA_PREFIX) for name in versions)
    for name, version in versions.items():
        requested = str(flat_settings.get(f"packages.{name}", ""))
        if name.startswith(CONDA_PREFIX):
            if requested:
                # Keep a requested build string, because the build may select the BLAS library or
                # CUDA.
                parts = (version.partition("=")[0], conda_build(requested)[1])
                yield f"packages.{name}", "=".join(filter(None, parts))
        # conda's packages are also listed under their pip names, and must not be pinned twice.
        elif "@" not in requested and (requested or not has_conda):
            yield f"packages.{name}", f"=={version}"


def _pinned_settings(
    flat_settings: FlatSettings, fingerprint: EnvironmentFingerprint, versions: dict[str, str]
) -> FlatSettings:
    locked, versions = dict(flat_settings), dict(versions)
    for runtime, engine in PYTHON_ENGINES.items():
        subsettings = {key.split(".")[1] for key in flat_settings if key.startswith(f"{runtime}.")}
        if runtime in flat_settings or subsettings:
            wheels = [name for name in engine.distributions if CONDA_PREFIX not in name]
            installed = [versions.pop(name) for name in wheels if name in versions]
            if installed and subsettings.issubset(_RELEASE_SUBSETTINGS):
                locked[runtime] = installed[0]
    for name in ENGINES:
        if release := fingerprint.facts.get(f"npm.{name}"):
            locked[name] = release
    if "python.version" in fingerprint.facts and "python" not in locked:
        locked["python"] = fingerprint.facts["python.version"].rpartition(".")[0]
    return locked | dict(_package_pins(flat_settings, versions))


def _host_as_virtualenv(
    flat_settings: FlatSettings, fingerprint: EnvironmentFingerprint
) -> FlatSettings | None:
    """Returns settings that rebuild a host's Python as a virtualenv, or None if that cannot be
    done.

    A host has many unrelated packages, so only the packages that the worker imported are pinned.
    """
    versions = _package_versions(fingerprint)
    runtimes = set(filter(engine_of_distribution, fingerprint.loaded))
    from_conda = any(
        name.startswith(CONDA_PREFIX) and engine_of_distribution(name) for name in versions
    )
    if not runtimes or from_conda:
        return None
    has_code = any(SETTINGS.has_trait(key, SettingTrait.RUNS_USER_CODE) for key in flat_settings)
    needed = set(fingerprint.loaded) if has_code else {*runtimes, "numpy"}
    venv_settings = {**flat_settings, "launcher": VENV_LAUNCHER}
    return _pinned_settings(
        venv_settings,
        fingerprint,
        {name: version for name, version in versions.items() if name in needed},
    )


def _portable_settings(flat_settings: FlatSettings, notes: list[str]) -> FlatSettings:
    portable = dict(flat_settings)
    notes += export_notes(flat_settings)
    launcher = launcher_named(flat_settings.get("launcher"))
    for key, value in flat_settings.items():
        if secrets.HIDDEN_LABEL_PATTERN.fullmatch(str(value)) and not unscoped_key(key).startswith(
            VARIABLE_PREFIXES
        ):
            notes.append(f"{key} was a credential, and is not set.")
        elif top_level_setting(key) == "machine":
            notes.append("This environment ran on another machine, and now runs on this machine.")
        elif key != "interpreter" or launcher.is_portable_interpreter(value):
            continue
        del portable[key]
    return portable


def pin_recorded_versions(
    flat_settings: FlatSettings, fingerprint: EnvironmentFingerprint, lock: bool
) -> tuple[FlatSettings, list[str]]:
    """Returns the settings for a replay, and notes about them for the user."""
    notes: list[str] = []
    portable = _portable_settings(flat_settings, notes)
    if "image" in portable or "dockerfile" in portable:
        return portable, [
            *notes,
            "This environment's image is used unchanged, so its versions are not locked.",
        ]
    if not launcher_named(portable.get("launcher")).builds_from(portable):
        if (
            lock
            and "interpreter" not in portable
            and (venv_settings := _host_as_virtualenv(portable, fingerprint))
        ):
            return venv_settings, [
                *notes,
                "This environment was a host's Python, and is rebuilt as a virtualenv.",
            ]
        return portable, [
            *notes,
            "This environment uses this machine's Python, so its versions are not locked.",
        ]
    if lock and not fingerprint.facts:
        notes.append("This environment never ran, so it has no versions to lock.")
    return _pinned_settings(
        portable, fingerprint, _package_versions(fingerprint)
    ) if lock else portable, notes
