"""What is true of a setting, declared beside its field. Every list of settings comes from here."""

import enum
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from matrix.spec.values import CompoundSetting

# What the files that a setting names are to a bundle.
FileKind = Literal["model", "inputs", "script", "sources"]


class SettingTrait(enum.Flag):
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
    PROGRAM_MAY_NEED = enum.auto()
    # It says where the environment runs. `explain` carries all such settings over together.
    LOCATION = enum.auto()
    # It runs the user's code in the worker.
    RUNS_USER_CODE = enum.auto()
    # Its entries are hidden where they are named like a credential.
    SECRET = enum.auto()
    # It is written into the Dockerfile, so a URL in it cannot have a login.
    IN_DOCKERFILE = enum.auto()
    # It makes a runtime compile from source.
    COMPILES = enum.auto()
    # repro.py applies it by itself or has no use for it. Any other is a step to take by hand.
    HANDLED_BY_REPRO_SCRIPT = enum.auto()
    # With nothing else running, it can leave a program waiting, or change the cores it uses.
    CAN_CAUSE_WAITING = enum.auto()
    CHANGES_CORE_USAGE = enum.auto()
    # It can only fail a build. It changes nothing that runs, and so is no difference to report.
    ONLY_VERIFIES = enum.auto()

    IMAGE = BUILD | INSTALLS
    LIMIT = CONTAINER | NEEDS_CONTAINER


@dataclass(frozen=True)
class SettingInfo:
    # Shown by editors, and in docs/settings.md.
    description: str
    traits: SettingTrait = SettingTrait.NONE
    # The fact that shows whether it took effect. For a mapping, the prefix of such facts.
    readback_key: str | None = None
    # Where no one fact has its value: the facts, or their prefix, in which it leaves a trace.
    affected_facts: str | None = None
    files: FileKind | None = None
    # The same setting in `docker run`.
    docker_flag: str | None = None
    # Why `explain` cannot test it. Every other setting is a suspect.
    untestable: str | None = None
    # What is given up by changing it as a fix would.
    caution: str | None = None
    # What holds where it is not set, if the field's own default does not say.
    default: str | None = None


def setting_info(field: FieldInfo) -> SettingInfo:
    return next(item for item in field.metadata if isinstance(item, SettingInfo))


def parts_class(field: FieldInfo) -> type[CompoundSetting] | None:
    kinds = (kind for kind in get_args(field.annotation) if isinstance(kind, type))
    return next((kind for kind in kinds if issubclass(kind, CompoundSetting)), None)


def _walk(model: type[BaseModel], prefix: str) -> Iterator[tuple[str, SettingInfo]]:
    for name, field in model.model_fields.items():
        leaf = prefix + (field.alias or name)
        yield leaf, setting_info(field)
        if parts := parts_class(field):
            yield from _walk(parts, f"{leaf}.")


class SettingRegistry:
    """The settings of a model and their parts, by dotted name."""

    def __init__(self, model: type[BaseModel]) -> None:
        self.all = dict(_walk(model, ""))
        self.having = functools.cache(self._having)

    def _having(self, trait: SettingTrait) -> tuple[str, ...]:
        return tuple(name for name, declared in self.all.items() if trait in declared.traits)

    def has_trait(self, leaf: str, trait: SettingTrait) -> bool:
        """Whether a leaf, or the setting that it is a part or an entry of, has the trait."""
        return any(leaf == name or leaf.startswith(f"{name}.") for name in self.having(trait))

    def traits_of(self, leaf: str) -> SettingTrait:
        """Returns the traits of a key, with those of the setting that the key belongs to."""
        traits = SettingTrait.NONE
        for name, declared in self.all.items():
            if leaf == name or leaf.startswith(f"{name}."):
                traits |= declared.traits
        return traits

    def info(self, leaf: str) -> SettingInfo:
        """The declaration of exactly this leaf. An entry of a mapping has an empty one."""
        return self.all.get(leaf, SettingInfo(""))

    def readback_key_of(self, leaf: str) -> str | None:
        """The fact that has a leaf's value, as the worker found it."""
        if leaf in self.all:
            return self.all[leaf].readback_key
        setting, _, entry = leaf.partition(".")
        prefix = self.info(setting).readback_key
        return f"{prefix}.{entry}" if prefix and ":" not in entry else None
