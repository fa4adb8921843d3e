"""Proposes to run the models on a GPU that the environment already has and does not use."""

from collections.abc import Iterator
from dataclasses import replace

from matrix.compare.unused_gpu import find_unused_gpu
from matrix.engines.tuning import DEVICE, OptionValue
from matrix.investigate.tuning.candidate import TuningCandidate
from matrix.investigate.tuning.changes.runtime_options import (
    forced,
    option_candidate,
    spec_settings,
    tuning_of,
    values_in_use,
)
from matrix.investigate.tuning.observation import Observation

_NOT_ASKED_FOR = {"not_requested", "cpu_setting"}


def propose(observation: Observation) -> Iterator[TuningCandidate]:
    # For a bare model, `device: cuda` would also give the container a GPU that it does not have.
    if observation.settings.uses_user_image and not observation.settings.uses_gpu:
        return
    unused = find_unused_gpu(observation.series.fingerprint)
    kinds = {obstacle.kind for entry in unused for obstacle in entry.obstacles}
    # Any other obstacle needs another package or access to the GPU, and the report only names it.
    for engine in observation.engines if kinds and kinds <= _NOT_ASKED_FOR else ():
        tuning, gpu = tuning_of(engine), unused[0].gpu
        options = tuning.gpu_options(observation.facts)
        if options and values_in_use(observation, engine, DEVICE) == {"cpu"}:
            text = f"Run {tuning.title} on the GPU, at full precision. The {gpu} is not used."
            option = OptionValue("device", DEVICE, options[DEVICE], text, is_indicated=True)
            remedies = (forced(observation, engine, options),)
            candidate = option_candidate(observation, engine, option, remedies)
            yield replace(candidate, settings=spec_settings(options))


def unused_gpu_sentences(observation: Observation) -> list[str]:
    unused = find_unused_gpu(observation.series.fingerprint)
    return [f"{' and '.join(entry.models)} {entry.event}" for entry in unused]
