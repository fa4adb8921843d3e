"""Proposes to open a model only once, if the work opens it again for each frame or request."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from matrix.engines.tuning import REUSE
from matrix.investigate.tuning.candidate import TuningCandidate
from matrix.investigate.tuning.changes.runtime_options import forced
from matrix.investigate.tuning.observation import Observation
from matrix.spec.annotated_string import join_with_and


def _candidate(observation: Observation, engine: str, models: list[str]) -> TuningCandidate:
    who = "The program"
    if places := observation.opened_at(models[0]):
        place = max(places, key=lambda opening: opening.later)
        line = f"{PurePosixPath(place.file).name}:{place.line}"
        who = f"{place.function} ({line})" if place.function.isidentifier() else line
    unit = "request" if observation.settings.server else "frame"
    names = join_with_and(models)
    return TuningCandidate(
        f"one load of each {engine} model",
        "reload",
        frozenset({f"{engine} {REUSE}"}),
        {REUSE: ", ".join(models)},
        f"Load {'each' if models[1:] else 'the'} model once. {who} loads {names} for every {unit}.",
        (forced(observation, engine, {REUSE: "1"}),),
        lambda after: not any(map(after.is_reloaded, models)),
        is_indicated=True,
    )


def propose(observation: Observation) -> Iterator[TuningCandidate]:
    for engine in observation.engines:
        if models := list(filter(observation.is_reloaded, observation.models_of(engine))):
            yield _candidate(observation, engine, models)
