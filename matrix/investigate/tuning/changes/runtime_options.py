"""Turns the option values that a runtime suggests into candidates."""

from collections.abc import Iterator

from matrix.engines import PYTHON_ENGINES
from matrix.engines.tuning import DEVICE, THREADS, ChangeKind, OptionValue, RuntimeTuning
from matrix.investigate.tuning.candidate import Remedy, TuningCandidate
from matrix.investigate.tuning.observation import Observation


def tuning_of(engine: str) -> RuntimeTuning:
    tuning = PYTHON_ENGINES[engine].tuning
    assert tuning
    return tuning


def spec_settings(options: dict[str, str]) -> dict[str, str]:
    """Returns a runtime's options under the keys that a spec uses."""
    return {k if k in (THREADS, DEVICE) else f"options.{k}": v for k, v in options.items()}


def values_in_use(observation: Observation, engine: str, name: str) -> set[str | None]:
    """Returns the values that an option has in the engine's models."""
    models = observation.models_of(engine).values()
    return {tuning_of(engine).read_back(model, name) for model in models}


def forced(observation: Observation, engine: str, options: dict[str, str]) -> Remedy:
    """Returns the remedy that sets the options, whatever the user's code or a library asks for."""
    if observation.settings.application:
        return Remedy(overrides={engine: options})
    return Remedy(model_settings=spec_settings(options))


def option_candidate(
    observation: Observation,
    engine: str,
    option: OptionValue,
    remedies: tuple[Remedy, ...] = (),
) -> TuningCandidate:
    """Returns the candidate for one option. By default, its remedy forces the option."""
    options = {option.name: option.value}
    return TuningCandidate(
        f"{engine} {option.name}={option.value}",
        option.kind,
        frozenset({f"{engine} {option.name}"}),
        spec_settings(options),
        option.text,
        remedies or (forced(observation, engine, options),),
        lambda after: values_in_use(after, engine, option.name) == {option.value},
        option.is_indicated,
    )


def suggested_options(observation: Observation, kind: ChangeKind) -> Iterator[TuningCandidate]:
    """Yields the runtimes' own suggestions of one kind, except for values that are in use."""
    for engine in observation.engines:
        for model in observation.models_of(engine).values():
            for option in tuning_of(engine).options_to_try(model, observation.cores):
                is_in_use = values_in_use(observation, engine, option.name) == {option.value}
                if option.kind == kind and not is_in_use:
                    yield option_candidate(observation, engine, option)
