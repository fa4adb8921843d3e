"""The settings with parts that say what is installed."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from matrix.spec.traits import SettingInfo, SettingTrait, setting_info
from matrix.spec.values import (
    Architecture,
    AsList,
    CompoundSetting,
    ExistingPath,
    Identifier,
    ImageName,
    SingleLine,
    Url,
    Version,
    Word,
    matching_pattern,
    one_of,
)


class PythonConfig(CompoundSetting):
    version: Annotated[
        Annotated[str, matching_pattern(r"3\.([89]|\d\d)(\.\d+)?", "Python 3.8 or later")] | None,
        SettingInfo("3.8 or later."),
    ] = None
    source: Annotated[
        Annotated[str, one_of("system", "uv", "conda-forge")] | None,
        SettingInfo("Where it comes from."),
    ] = Field(default=None, alias="from")


class CudaConfig(CompoundSetting):
    version: Annotated[
        str,
        matching_pattern(r"\d\d\.\d\d?(\.\d{1,3})?", "a version such as 12.4"),
        SettingInfo("A version such as 12.4. Without it, one is chosen to fit."),
    ] = ""
    source: Annotated[
        Annotated[str, one_of("image", "conda-forge", "wheels")] | None,
        SettingInfo("Where it comes from."),
    ] = Field(default=None, alias="from")
    runtime: Annotated[ImageName | None, SettingInfo("Your own CUDA image to run on.")] = None
    devel: Annotated[ImageName | None, SettingInfo("Your own CUDA image to compile on.")] = None
    arch: Annotated[
        tuple[Architecture, ...],
        AsList,
        SettingInfo(
            "The compute capabilities to compile for.",
            default="Those of the cards in sight, else 7.5",
        ),
    ] = ()

    @model_validator(mode="after")
    def _own_image_has_a_version(self) -> Self:
        if (self.runtime or self.devel) and not self.version:
            raise ValueError("your own CUDA image needs its version too, as cuda.version.")
        return self


class ReleasedRuntimeConfig(CompoundSetting):
    """A runtime that comes as a release or as a local wheel."""

    version: Annotated[Version | None, SettingInfo("A version, or `latest`.")] = None
    wheel: Annotated[ExistingPath | None, SettingInfo("A local wheel.", files="sources")] = None
    index: Annotated[Url | None, SettingInfo("A package index to try first.")] = None

    @property
    def from_source(self) -> bool:
        fields = type(self).model_fields
        return any(
            getattr(self, n)
            for n in fields
            if SettingTrait.COMPILES in setting_info(fields[n]).traits
        )

    @property
    def pinned(self) -> str | None:
        return None if self.version == "latest" else self.version


class BuildableRuntimeConfig(ReleasedRuntimeConfig):
    """A runtime that can also be compiled."""

    ref: Annotated[
        Word | None, SettingInfo("A git tag, branch or commit to compile.", SettingTrait.COMPILES)
    ] = None
    repository: Annotated[
        Url | None,
        SettingInfo(
            "A git repository to compile, such as a fork.",
            SettingTrait.COMPILES | SettingTrait.IN_DOCKERFILE,
        ),
    ] = None
    folder: Annotated[
        ExistingPath | None,
        SettingInfo("A local checkout to compile.", SettingTrait.COMPILES, files="sources"),
    ] = None
    build: Annotated[
        bool,
        SettingInfo("`true` compiles the release, with the default flags.", SettingTrait.COMPILES),
    ] = False
    flags: Annotated[
        dict[Identifier, SingleLine],
        SettingInfo("CMake flags, as a mapping, pasted text or a file.", SettingTrait.COMPILES),
    ] = {}
    compiler: Annotated[
        Annotated[str, matching_pattern(r"(gcc|clang)(-\d+)?", "gcc-12, clang or the like")] | None,
        SettingInfo(
            "The compiler, from the base's packages: `gcc`, `clang`, `gcc-12` or the like.",
            SettingTrait.COMPILES,
        ),
    ] = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.wheel and self.from_source:
            raise ValueError("a wheel is already compiled. Remove wheel, or the build settings.")
        return self


class OpenCVConfig(BuildableRuntimeConfig):
    contrib: Annotated[bool, SettingInfo("`true` takes the contrib wheel or sources.")] = False
    modules: Annotated[
        tuple[Identifier, ...],
        AsList,
        SettingInfo("More modules to compile, or `all`.", SettingTrait.COMPILES),
    ] = ()


class OnnxRuntimeConfig(BuildableRuntimeConfig):
    variant: Annotated[
        Annotated[str, one_of("cpu", "gpu", "openvino")] | None,
        SettingInfo("Which wheel.", default="Follows `device` and `cuda`"),
    ] = None
    arguments: Annotated[
        tuple[SingleLine, ...],
        SettingInfo("A list of arguments for its `build.py`.", SettingTrait.COMPILES),
    ] = ()


class TorchConfig(ReleasedRuntimeConfig):
    variant: Annotated[
        Annotated[str, one_of("cpu")] | None, SettingInfo("`cpu` takes the build without CUDA.")
    ] = None


class DockerfileConfig(CompoundSetting):
    head = "path"
    path: Annotated[ExistingPath, SettingInfo("The file, or its folder.")]
    context: Annotated[ExistingPath | None, SettingInfo("The build context.", files="sources")] = (
        None
    )
    target: Annotated[Word | None, SettingInfo("The stage to build.")] = None
    args: Annotated[
        dict[Identifier, SingleLine], SettingInfo("Build arguments.", SettingTrait.SECRET)
    ] = {}
