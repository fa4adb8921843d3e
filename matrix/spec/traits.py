"""Defines the description and the traits that are declared beside each setting's field.

Code that needs a list of settings selects the settings by trait.
"""

import enum
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from matrix.spec.values import CompoundSetting

# The role that a setting's files have in a bundle.
FileKind = Literal["model", "inputs", "script", "sources"]


class SettingTrait(enum.Flag):
    """The properties of a setting that other code depends on."""

    NONE = 0
    # Environments that differ in this setting may need different builds.
    BUILD = enum.auto()
    # The setting says what is installed, so a host or the user's own image cannot use it.
    INSTALLS = enum.auto()
    NEEDS_CONTAINER = enum.auto()
    # The setting is passed to Docker when the container is created.
    CONTAINER = enum.auto()
    # The setting reaches the worker unchanged, in runner.protocol.WorkerSettings.
    WORKER = enum.auto()
    # The setting cannot be used with `command`, which runs no engine.
    NEEDS_ENGINE = enum.auto()
    # The setting cannot be used with `program`, which loads its own models.
    NEEDS_MODEL = enum.auto()
    # A program may fail in its container without this setting.
    PROGRAM_MAY_NEED = enum.auto()
    # The setting says where the environment runs. `explain` changes all such settings together.
    LOCATION = enum.auto()
    # The setting runs the user's code in the worker.
    RUNS_USER_CODE = enum.auto()
    # The setting is a mapping, in which an entry that is named like a credential is hidden.
    SECRET = enum.auto()
    # The setting is written into the Dockerfile, so its URLs cannot contain credentials.
    IN_DOCKERFILE = enum.auto()
    # The setting makes a runtime compile from source.
    COMPILES = enum.auto()
    # repro.py applies the setting or does not need it. Any other setting becomes a manual step.
    HANDLED_BY_REPRO_SCRIPT = enum.auto()
    # The setting can make the workload wait, even on an idle machine.
    CAN_CAUSE_WAITING = enum.auto()
    # The setting can change the cores that the workload uses.
    CHANGES_CORE_USAGE = enum.auto()
    # The setting can fail a build, but changes nothing that runs. Reports do not list the setting
    # as a difference.
    ONLY_VERIFIES = enum.auto()

    IMAGE = BUILD | INSTALLS
    LIMIT = CONTAINER | NEEDS_CONTAINER


@dataclass(frozen=True)
class SettingInfo:
    """The description and the properties of one setting."""

    # The text that editors and docs/settings.md show.
    description: str
    traits: SettingTrait = SettingTrait.NONE
    # The key of the read-back value, which shows whether the setting took effect in the worker. For
    # a mapping, this is the prefix of the keys.
    readback_key: str | None = None
    # The key or prefix of the recorded facts that the setting changes, if no single fact holds the
    # setting's value.
    affected_facts: str | None = None
    files: FileKind | None = None
    # The flag of `docker run` that has the same effect.
    docker_flag: str | None = None
    # The reason why `explain` cannot test the setting. `explain` can test every other setting.
    untestable: str | None = None
    # A warning to show when a suggested fix changes the setting.
    caution: str | None = None
    # A description of the default, if the field's default value does not explain it.
    default: str | None = None


def setting_info(field: FieldInfo) -> SettingInfo:
    return next(entry for entry in field.metadata if isinstance(entry, SettingInfo))


def parts_class(field: FieldInfo) -> type[CompoundSetting] | None:
    """Returns the class of a compound setting's field, or None for any other field."""
    kinds = (kind for kind in get_args(field.annotation) if isinstance(kind, type))
    return next((kind for kind in kinds if issubclass(kind, CompoundSetting)), None)


def _walk_settings(model: type[BaseModel], prefix: str) -> Iterator[tuple[str, SettingInfo]]:
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        yield key, setting_info(field)
        if parts := parts_class(field):
            yield from _walk_settings(parts, f"{key}.")


class SettingRegistry:
    """Looks up the settings of a Pydantic model, and their parts, by dotted key or by trait."""

    def __init__(self, model: type[BaseModel]) -> None:
        self.all = dict(_walk_settings(model, ""))
        self.having = functools.cache(self._having)

    def _having(self, trait: SettingTrait) -> tuple[str, ...]:
        return tuple(name for name, info in self.all.items() if trait in info.traits)

    def has_trait(self, key: str, trait: SettingTrait) -> bool:
        """Returns whether a key, or the setting that the key belongs to, has the trait."""
        return any(key == name or key.startswith(f"{name}.") for name in self.having(trait))

    def traits_of(self, key: str) -> SettingTrait:
        """Returns the traits of a key, with those of the setting that the key belongs to."""
        traits = SettingTrait.NONE
        for name, info in self.all.items():
            if key == name or key.startswith(f"{name}."):
                traits |= info.traits
        return traits

    def info(self, key: str) -> SettingInfo:
        """Returns the declaration of exactly this key. A mapping's entry has an empty one."""
        return self.all.get(key, SettingInfo(""))

    def readback_key_of(self, key: str) -> str | None:
        """Returns the key of the read-back value for a setting's key, if there is one."""
        if key in self.all:
            return self.all[key].readback_key
        setting, _, entry = key.partition(".")
        prefix = self.info(setting).readback_key
        # A name with a colon, such as the package `conda:mkl`, has no read-back value.
        return f"{prefix}.{entry}" if prefix and ":" not in entry else None
