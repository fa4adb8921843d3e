"""Defines the record of an extra launch in which hooks timed the models inside a Python server."""

from pydantic import Field, NonNegativeFloat, PositiveFloat

from matrix.results.samples import StoredModel


class ModelUse(StoredModel):
    """The time and the number of a model's calls, or of its loads, per request."""

    ms: NonNegativeFloat
    count: NonNegativeFloat


class ObservedBlock(StoredModel):
    """One block of requests. All times are means per request."""

    latency_ms: PositiveFloat
    # The most requests that were open at once.
    clients: int
    calls: dict[str, ModelUse]
    loads: dict[str, ModelUse]
    # The time during which at least one model was running or loading.
    covered_ms: NonNegativeFloat
    # The time that the hooks used for their own work.
    hooks_ms: NonNegativeFloat


class RequestPartsRecord(StoredModel):
    """Rounds of two blocks: one under the run's load, and one with a single client."""

    loaded: list[ObservedBlock] = Field(min_length=1)
    alone: list[ObservedBlock] = Field(min_length=1)
    # The file, the line and the function of the user's code that loads a model during requests.
    load_sites: dict[str, tuple[str, int, str]] = {}
