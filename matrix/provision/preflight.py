"""Failures that `plan` can see coming: what cannot be installed, or a model too new for it."""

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

_SECONDS = 5
# A package's name, and the spec's own indexes.
IndexQuery = tuple[str, tuple[str, ...]]


@functools.cache
def _requirements(build: Build) -> list[Requirement]:
    if not (recipe := build.recipe):
        return []
    words = [word for install in recipe.installs for word in install.requirements]
    words += [source.release for source in recipe.compiles if source.release]
    found = []
    for word in dict.fromkeys(words):
        with contextlib.suppress(InvalidRequirement):
            found.append(Requirement(word))
    return found


def wrong_platform_notes(item: ResolvedEnvironment) -> Iterator[str]:
    """Such a runtime is not left out as a library would be, since another would be measured."""
    settings, recipe = item.environment.settings, item.build.recipe
    for found in _requirements(item.build):
        only_on = load_catalogue()["only_on"].get(found.name)
        if not (recipe and only_on) or found.url:
            continue
        is_wanted = evaluate_marker(str(found.marker or ""), settings, recipe.python)
        if is_wanted and marker_variables(settings)["sys_platform"] != only_on["platform"]:
            yield (
                f"{found.name} has wheels only for {only_on['system']}, so this build will fail. "
                f"Set `packages.{found.name}: null`, or use launcher: venv there."
            )


def _pins(item: ResolvedEnvironment) -> Iterator[Requirement]:
    """The runtimes, and what the spec itself pins. A file may pin hundreds, which were there."""
    if "--no-index" in item.environment.settings.pip_options:
        return
    for found in _requirements(item.build):
        leaf = item.environment.leaves.get(f"packages.{found.name}")
        is_typed = leaf is not None and not is_from_a_file(leaf)
        is_pinned = exact_release(str(found.specifier)) and not found.marker
        if is_pinned and (is_typed or engine_of_distribution(found.name)):
            yield found


def _answers(questions: set[IndexQuery]) -> dict[IndexQuery, list[Version]]:
    """Those that come in time. An index that is slow or away must not hold a plan up."""
    answers: dict[IndexQuery, list[Version]] = {}

    def ask(question: IndexQuery) -> None:
        try:
            answers[question] = releases_on_indexes(*question, usable_only=False)
        except Exception:
            answers[question] = []

    logging.getLogger("unearth").setLevel(logging.CRITICAL)
    threads = [threading.Thread(target=ask, args=[one], daemon=True) for one in questions]
    deadline = time.monotonic() + _SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return dict(answers)


def missing_release_notes(planned: list[ResolvedEnvironment]) -> dict[str, list[str]]:
    """The notes for each environment, by name."""
    asked = [
        (item.environment.name, pin, (pin.name, item.build.recipe.indexes))
        for item in planned
        for pin in _pins(item)
        if item.build.recipe
    ]
    answers = _answers({question for _, _, question in asked})
    notes: dict[str, list[str]] = {}
    for name, pin, question in asked:
        releases, wanted = answers.get(question), exact_release(str(pin.specifier))
        if releases and not any(pin.specifier.filter(releases, prereleases=True)):
            final = [str(release) for release in releases if not release.is_prerelease]
            near = sorted(nearest_first(final, wanted)[:2], key=Version)
            advice = f" Nearest: {' or '.join(near)}." if near else ""
            notes.setdefault(name, []).append(f"No index has {pin.name} {wanted}.{advice}")
    return notes


@functools.cache
def _ir_version(model: str) -> int:
    return int(read_proto(Path(model)).ir_version)


def unreadable_model_notes(environment: Environment, release: str | None) -> Iterator[str]:
    """`release` is that of its engine, where that is known."""
    settings = environment.settings
    newest = load_catalogue().get(settings.engine, {}).get("newest_ir", {})
    # A bare major version is its newest release.
    if not release or "." not in release or not (most := entry_for(newest, release)):
        return
    for model in dict.fromkeys(settings.models):
        if is_local(model) and model_format_of(model) is ONNX:
            needed = _ir_version(model)
            if needed > most:
                fitting = [span for span, version in newest.items() if version >= needed]
                first = fitting[0].partition(",")[0].lstrip(">=") if fitting else None
                yield (
                    f"{settings.engine} {release} reads ONNX models up to IR version {most}, and "
                    f"{Path(model).name} has {needed}. Use "
                    + (f"{first} or later" if first else "a later release")
                    + f", or export it with ir_version={most}."
                )
