"""Predicts failures for `matrix plan`: packages that cannot be installed, and too new models."""

import contextlib
import functools
import logging
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from matrix.catalogue import entry_for, load_catalogue, nearest_first
from matrix.engines import engine_of_distribution, model_format_of
from matrix.engines.onnx_format import ONNX, read_proto
from matrix.provision.builds.base import Build
from matrix.provision.plan import ResolvedEnvironment
from matrix.provision.versions.markers import evaluate_marker, marker_variables
from matrix.provision.versions.releases import releases_on_indexes
from matrix.requirements import exact_release
from matrix.spec.annotated_string import is_from_a_file
from matrix.spec.environment import Environment
from matrix.workload.model import is_local

_INDEX_TIMEOUT_SECONDS = 5
# A package name, and the indexes that the spec adds.
IndexQuery = tuple[str, tuple[str, ...]]


@functools.cache
def _requirements(build: Build) -> list[Requirement]:
    if not (install_plan := build.install_plan):
        return []
    words = [word for install in install_plan.installs for word in install.requirements]
    words += [source.release for source in install_plan.compiles if source.release]
    requirements = []
    for word in dict.fromkeys(words):
        with contextlib.suppress(InvalidRequirement):
            requirements.append(Requirement(word))
    return requirements


def wrong_platform_notes(resolved: ResolvedEnvironment) -> Iterator[str]:
    """Yields a note for each package that has no wheel for the environment's operating system.

    Such a runtime is not dropped automatically, because a different runtime would then be measured.
    """
    settings, install_plan = resolved.environment.settings, resolved.build.install_plan
    for requirement in _requirements(resolved.build):
        only_on = load_catalogue()["only_on"].get(requirement.name)
        if not (install_plan and only_on) or requirement.url:
            continue
        marker_applies = evaluate_marker(
            str(requirement.marker or ""), settings, install_plan.python
        )
        if marker_applies and marker_variables(settings)["sys_platform"] != only_on["platform"]:
            yield (
                f"{requirement.name} has wheels only for {only_on['system']}, so this build will "
                f"fail. Set `packages.{requirement.name}: null`, or use launcher: venv on that "
                "system."
            )


def _pins_to_check(resolved: ResolvedEnvironment) -> Iterator[Requirement]:
    """Yields the pinned runtimes, and the packages that the spec itself pins.

    Other pins from a file are skipped: there may be hundreds, and they existed when it was written.
    """
    if "--no-index" in resolved.environment.settings.pip_options:
        return
    for requirement in _requirements(resolved.build):
        value = resolved.environment.flat_settings.get(f"packages.{requirement.name}")
        is_in_spec = value is not None and not is_from_a_file(value)
        is_pinned = exact_release(str(requirement.specifier)) and not requirement.marker
        if is_pinned and (is_in_spec or engine_of_distribution(requirement.name)):
            yield requirement


def _query_indexes(queries: set[IndexQuery]) -> dict[IndexQuery, list[Version]]:
    """Returns the releases for each query that is answered before the timeout.

    A slow or unreachable index must not delay `matrix plan`.
    """
    releases: dict[IndexQuery, list[Version]] = {}

    def ask(query: IndexQuery) -> None:
        try:
            releases[query] = releases_on_indexes(*query, usable_only=False)
        except Exception:
            releases[query] = []

    logging.getLogger("unearth").setLevel(logging.CRITICAL)
    threads = [threading.Thread(target=ask, args=[query], daemon=True) for query in queries]
    deadline = time.monotonic() + _INDEX_TIMEOUT_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return dict(releases)


def missing_release_notes(environments: list[ResolvedEnvironment]) -> dict[str, list[str]]:
    """Returns notes about pinned releases that no index has, by environment name."""
    pins = [
        (resolved.environment.name, pin, (pin.name, resolved.build.install_plan.indexes))
        for resolved in environments
        for pin in _pins_to_check(resolved)
        if resolved.build.install_plan
    ]
    releases_by_query = _query_indexes({query for _, _, query in pins})
    notes: dict[str, list[str]] = {}
    for name, pin, query in pins:
        releases, pinned_release = releases_by_query.get(query), exact_release(str(pin.specifier))
        if releases and not any(pin.specifier.filter(releases, prereleases=True)):
            final = [str(release) for release in releases if not release.is_prerelease]
            nearest = sorted(nearest_first(final, pinned_release)[:2], key=Version)
            advice = (f" Nearest available release: {' or '.join(nearest)}.") if nearest else ""
            notes.setdefault(name, []).append(f"No index has {pin.name} {pinned_release}.{advice}")
    return notes


@functools.cache
def _ir_version(model: str) -> int:
    return int(read_proto(Path(model)).ir_version)


def unreadable_model_notes(environment: Environment, release: str | None) -> Iterator[str]:
    """Yields a note for each local ONNX model whose IR version is too new for the engine.

    `release` is the release of the environment's engine, or None if the release is not known.
    """
    settings = environment.settings
    max_ir_versions = load_catalogue().get(settings.engine, {}).get("newest_ir", {})
    # A bare major version means the newest release of that version, so it is not checked.
    if (
        not release
        or "." not in release
        or not (max_ir_version := entry_for(max_ir_versions, release))
    ):
        return
    for model in dict.fromkeys(settings.models):
        if is_local(model) and model_format_of(model) is ONNX:
            model_ir_version = _ir_version(model)
            if model_ir_version > max_ir_version:
                supporting = [
                    span for span, version in max_ir_versions.items() if version >= model_ir_version
                ]
                first_release = supporting[0].partition(",")[0].lstrip(">=") if supporting else None
                yield (
                    f"{settings.engine} {release} reads ONNX models up to IR version "
                    f"{max_ir_version}, and {Path(model).name} has {model_ir_version}. Use "
                    + (f"{first_release} or later" if first_release else "a later release")
                    + f", or export the model with ir_version={max_ir_version}."
                )
