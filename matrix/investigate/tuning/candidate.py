"""Defines a change that `tune` can try, and the ways in which a change can be made."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from matrix.engines.tuning import ChangeKind
from matrix.investigate.patches.changes import SetFlag
from matrix.investigate.tuning.observation import Observation


@dataclass(frozen=True)
class Remedy:
    """One way to make a change."""

    variables: dict[str, str] = field(default_factory=dict)
    # For a program or a server: the options that start-up code forces, by the engine's name.
    overrides: dict[str, dict[str, str]] = field(default_factory=dict)
    # For a bare model: the settings of a spec, such as `threads`.
    model_settings: dict[str, str] = field(default_factory=dict)
    # For a server: the flags to set in the command, such as `--workers`.
    flags: list[SetFlag] = field(default_factory=list)


def merge_remedies(remedies: Iterable[Remedy]) -> Remedy:
    merged = Remedy()
    for remedy in remedies:
        merged.variables.update(remedy.variables)
        merged.model_settings.update(remedy.model_settings)
        merged.flags.extend(remedy.flags)
        for engine, options in remedy.overrides.items():
            merged.overrides.setdefault(engine, {}).update(options)
    return merged


@dataclass(frozen=True)
class TuningCandidate:
    """A change that may make the work faster. Two candidates with one label are the same."""

    label: str
    kind: ChangeKind = field(compare=False)
    # The names of what the change sets. Two changes that set the same thing cannot be combined.
    controls: frozenset[str] = field(compare=False)
    # The change as reports list it, such as {"threads": "1"}.
    settings: dict[str, str] = field(compare=False)
    text: str = field(compare=False)
    # The smallest remedy comes first. The next is used if the change is not read back.
    remedies: tuple[Remedy, ...] = field(compare=False)
    is_read_back: Callable[[Observation], bool] = field(compare=False)
    # The counters or the read-back values suggest that this change helps.
    is_indicated: bool = field(default=False, compare=False)

    def competes_with(self, other: "TuningCandidate") -> bool:
        return bool(self.controls & other.controls)


# Changes that are applied together. The empty combination is the deployment as it is.
Combination = tuple[TuningCandidate, ...]


def with_candidate(base: Combination, candidate: TuningCandidate) -> Combination:
    """Returns `base` with the candidate added, in place of any change that sets the same thing."""
    return (*(other for other in base if not other.competes_with(candidate)), candidate)
