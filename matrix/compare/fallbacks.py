"""Warns when a workload ran without an accelerator that it asked for, or left a GPU unused."""

import re
from collections.abc import Iterable, Iterator

from matrix.compare.unused_gpu import CUDA_FALLBACK, ON_CUDA, find_unused_gpu
from matrix.results.manifest import EnvironmentFingerprint
from matrix.results.run_folder import RunFolder
from matrix.results.samples import RecordedLaunch
from matrix.spec.annotated_string import join_with_and

_FALLBACK = re.compile(r"(?:program\.(.*)\.)?fallback")
_MAX_NAMES_LISTED = 3


def _reported_fallbacks(side: EnvironmentFingerprint) -> Iterator[tuple[str, str]]:
    # A model that the spec itself puts on the CPU needs no warning.
    explained = {
        model: unused.event
        for unused in find_unused_gpu(side)
        for model in unused.models
        if unused.obstacles[0].kind != "cpu_setting"
    }
    yield from explained.items()
    for key, event in side.facts.items():
        if (match := _FALLBACK.fullmatch(key)) and not (
            match[1] in explained and CUDA_FALLBACK.fullmatch(event)
        ):
            yield match[1] or side.workload, event


def _idle_providers(
    side: EnvironmentFingerprint, launches: list[RecordedLaunch]
) -> Iterator[tuple[str, str]]:
    """Yields the models for which CUDA started but ran no node.

    Only the layer profile shows this.
    """
    profile = next((launch.profile for launch in launches if launch.profile), None)
    devices: dict[str, set[str]] = {}
    for layer in profile.layers if profile else ():
        devices.setdefault(layer.name.partition(": ")[0], set()).add(layer.provider)
    for model, providers in devices.items():
        has_cuda = ON_CUDA.match(side.facts.get(f"program.{model}.provider", ""))
        if has_cuda and "CPU" in providers and not any(map(ON_CUDA.match, providers)):
            yield model, "asked for CUDA and ran on the CPU: CUDA ran none of the layers."


def _sentences(fallbacks: Iterable[tuple[str, str, str]]) -> list[str]:
    """Returns warnings for (environment, model, event) triples, merging those with equal events."""
    models: dict[tuple[str, str], dict[str, None]] = {}
    for environment, model, event in fallbacks:
        models.setdefault((environment, event), {})[model] = None
    environments: dict[tuple[str, str], list[str]] = {}
    for (environment, event), model_names in models.items():
        environments.setdefault((_short_list(list(model_names)), event), []).append(environment)
    return [
        f"In {_short_list(names)}, {model_list} {event}"
        for (model_list, event), names in environments.items()
    ]


def _short_list(names: list[str]) -> str:
    if len(names) > _MAX_NAMES_LISTED:
        names = [*names[: _MAX_NAMES_LISTED - 1], f"{len(names) - _MAX_NAMES_LISTED + 1} more"]
    return join_with_and(names)


def fallback_warnings_for(
    sides: Iterable[tuple[EnvironmentFingerprint, list[RecordedLaunch]]],
) -> list[str]:
    return _sentences(
        (side.environment, *fallback)
        for side, launches in sides
        for fallback in (*_reported_fallbacks(side), *_idle_providers(side, launches))
    )


def run_fallback_warnings(run: RunFolder) -> list[str]:
    return fallback_warnings_for(
        (run.fingerprint(workload, record.name), run.launches.completed(workload, record.name))
        for record in run.manifest.environments
        for workload in run.manifest.workloads
    )
