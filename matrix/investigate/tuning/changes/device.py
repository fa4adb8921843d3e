"""Proposes to run the models on a GPU that the environment already has and does not use."""

from collections.abc import Iterator
from dataclasses import replace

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


def propose(observation: Observation) -> Iterator[TuningCandidate]:
    gpu = observation.facts.get("gpu.name")
    for engine in observation.engines if gpu else ():
        tuning, models = tuning_of(engine), observation.models_of(engine).values()
        # If the code asked for the GPU and did not get it, asking again cannot help.
        has_failed = any("fallback" in model for model in models)
        options = tuning.gpu_options(observation.facts)
        if options and not has_failed and values_in_use(observation, engine, DEVICE) == {"cpu"}:
            text = f"Run {tuning.title} on the GPU, at full precision. The {gpu} is not used."
            option = OptionValue("device", DEVICE, options[DEVICE], text, is_indicated=True)
            remedies = (forced(observation, engine, options),)
            candidate = option_candidate(observation, engine, option, remedies)
            yield replace(candidate, settings=spec_settings(options))


def unused_gpu_sentences(observation: Observation) -> list[str]:
    return [model["fallback"] for model in observation.models.values() if "fallback" in model]
