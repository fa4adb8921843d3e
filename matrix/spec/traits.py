"""What is true of a setting, declared beside its field. Every list of settings comes from here."""

import enum
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from matrix.spec.values import WithParts

# What the files that a setting names are to a bundle.
FileKind = Literal["model", "inputs", "script", "sources"]


class Trait(enum.Flag):
    NONE = 0
    # Environments that differ in it may need different builds.
    BUILD = enum.auto()
    # It says what is installed, so a host or the user's own image cannot take it.
    INSTALLS = enum.auto()
    NEEDS_CONTAINER = enum.auto()
    # It is given to the container when that is created.
    CONTAINER = enum.auto()
    # It reaches the worker as it stands, in runner.protocol.WorkerSettings.
    WORKER = enum.auto()
    # A `command` decides it for itself.
    NEEDS_ENGINE = enum.auto()
    # A `program` decides it for itself.
    NEEDS_MODEL = enum.auto()
    # A program may not run in its container without it.
    SUPPORTS = enum.auto()
    # It says where the environment runs. `explain` carries all such settings over together.
    PLACE = enum.auto()
    # It runs the user's code in the worker.
    OWN_CODE = enum.auto()
    # Its entries are hidden where they are named like a credential.
    SECRET = enum.auto()
    # It is written into the Dockerfile, so a URL in it cannot have a login.
    IN_DOCKERFILE = enum.auto()
    # It makes a runtime compile from source.
    COMPILES = enum.auto()
    # repro.py applies it by itself or has no use for it. Any other is a step to take by hand.
    IN_SCRIPT = enum.auto()
    # With nothing else running, it can leave a program waiting, or change the cores it uses.
    WAITS = enum.auto()
    SPREADS = enum.auto()
    # It can only fail a build. It changes nothing that runs, and so is no difference to report.
    VERIFIES = enum.auto()

    IMAGE = BUILD | INSTALLS
    LIMIT = CONTAINER | NEEDS_CONTAINER


@dataclass(frozen=True)
class About:
    # Shown by editors, and in docs/settings.md.
    description: str
    traits: Trait = Trait.NONE
    # The fact that shows whether it took effect. For a mapping, the prefix of such facts.
    witness: str | None = None
    # Where no one fact has its value: the facts, or their prefix, in which it leaves a trace.
    shown_by: str | None = None
    files: FileKind | None = None
    # The same setting in `docker run`.
    docker_flag: str | None = None
    # Why `explain` cannot test it. Every other setting is a suspect.
    untestable: str | None = None
    # What is given up by changing it as a fix would.
    caution: str | None = None
    # What holds where it is not set, if the field's own default does not say.
    default: str | None = None


def about(field: FieldInfo) -> About:
    return next(item for item in field.metadata if isinstance(item, About))


def parts_class(field: FieldInfo) -> type[WithParts] | None:
    kinds = (kind for kind in get_args(field.annotation) if isinstance(kind, type))
    return next((kind for kind in kinds if issubclass(kind, WithParts)), None)


def _walk(model: type[BaseModel], prefix: str) -> Iterator[tuple[str, About]]:
    for name, field in model.model_fields.items():
        leaf = prefix + (field.alias or name)
        yield leaf, about(field)
        if parts := parts_class(field):
            yield from _walk(parts, f"{leaf}.")


class Declared:
    """The settings of a model and their parts, by dotted name."""

    def __init__(self, model: type[BaseModel]) -> None:
        self.all = dict(_walk(model, ""))
        self.having = functools.cache(self._having)

    def _having(self, trait: Trait) -> tuple[str, ...]:
        return tuple(name for name, declared in self.all.items() if trait in declared.traits)

    def has(self, leaf: str, trait: Trait) -> bool:
        """Whether a leaf, or the setting that it is a part or an entry of, has the trait."""
        return any(leaf == name or leaf.startswith(f"{name}.") for name in self.having(trait))

    def traits_of(self, leaf: str) -> Trait:
        """Returns the traits of a key, with those of the setting that the key belongs to."""
        traits = Trait.NONE
        for name, declared in self.all.items():
            if leaf == name or leaf.startswith(f"{name}."):
                traits |= declared.traits
        return traits

    def of(self, leaf: str) -> About:
        """The declaration of exactly this leaf. An entry of a mapping has an empty one."""
        return self.all.get(leaf, About(""))

    def witness_of(self, leaf: str) -> str | None:
        """The fact that has a leaf's value, as the worker found it."""
        if leaf in self.all:
            return self.all[leaf].witness
        setting, _, entry = leaf.partition(".")
        prefix = self.of(setting).witness
        return f"{prefix}.{entry}" if prefix and ":" not in entry else None
