"""Defines the compound settings that say what is installed, such as `python` and `opencv`."""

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
        SettingInfo("The version of Python, 3.8 or later."),
    ] = None
    source: Annotated[
        Annotated[str, one_of("system", "uv", "conda-forge")] | None,
        SettingInfo("Where Python is installed from."),
    ] = Field(default=None, alias="from")


class CudaConfig(CompoundSetting):
    version: Annotated[
        str,
        matching_pattern(r"\d\d\.\d\d?(\.\d{1,3})?", "a version such as 12.4"),
        SettingInfo(
            "The version of CUDA, such as 12.4. By default, matrix chooses a compatible version."
        ),
    ] = ""
    source: Annotated[
        Annotated[str, one_of("image", "conda-forge", "wheels")] | None,
        SettingInfo("Where CUDA is installed from."),
    ] = Field(default=None, alias="from")
    runtime: Annotated[ImageName | None, SettingInfo("Your own CUDA image to run on.")] = None
    devel: Annotated[ImageName | None, SettingInfo("Your own CUDA image to compile on.")] = None
    arch: Annotated[
        tuple[Architecture, ...],
        AsList,
        SettingInfo(
            "The compute capabilities to compile for.",
            default="Those of the visible GPUs, else 7.5",
        ),
    ] = ()

    @model_validator(mode="after")
    def _check_user_image_has_version(self) -> Self:
        if (self.runtime or self.devel) and not self.version:
            raise ValueError("your own CUDA image needs its version too, as cuda.version.")
        return self


class ReleasedRuntimeConfig(CompoundSetting):
    """A runtime that is installed from a published release or a local wheel."""

    version: Annotated[Version | None, SettingInfo("The version to install, or `latest`.")] = None
    wheel: Annotated[
        ExistingPath | None, SettingInfo("A local wheel to install.", files="sources")
    ] = None
    index: Annotated[Url | None, SettingInfo("A package index to try first.")] = None

    @property
    def from_source(self) -> bool:
        fields = type(self).model_fields
        return any(
            getattr(self, name)
            for name in fields
            if SettingTrait.COMPILES in setting_info(fields[name]).traits
        )

    @property
    def pinned(self) -> str | None:
        """The exact version, or None if the version is `latest` or is not set."""
        return None if self.version == "latest" else self.version


class BuildableRuntimeConfig(ReleasedRuntimeConfig):
    """A runtime that can also be compiled from source."""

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
        SettingInfo(
            "`true` compiles the release from source, with the default flags.",
            SettingTrait.COMPILES,
        ),
    ] = False
    flags: Annotated[
        dict[Identifier, SingleLine],
        SettingInfo("CMake flags, as a mapping, pasted text or a file.", SettingTrait.COMPILES),
    ] = {}
    compiler: Annotated[
        Annotated[str, matching_pattern(r"(gcc|clang)(-\d+)?", "gcc-12, clang or the like")] | None,
        SettingInfo(
            "The compiler, installed from the base image's packages, such as `gcc`, `clang` or "
            "`gcc-12`.",
            SettingTrait.COMPILES,
        ),
    ] = None

    @model_validator(mode="after")
    def _check_wheel_or_source(self) -> Self:
        if self.wheel and self.from_source:
            raise ValueError("a wheel is already compiled. Remove wheel, or the build settings.")
        return self


class OpenCVConfig(BuildableRuntimeConfig):
    contrib: Annotated[
        bool, SettingInfo("`true` uses the contrib wheel or the contrib sources.")
    ] = False
    modules: Annotated[
        tuple[Identifier, ...],
        AsList,
        SettingInfo("More modules to compile, or `all`.", SettingTrait.COMPILES),
    ] = ()


class OnnxRuntimeConfig(BuildableRuntimeConfig):
    variant: Annotated[
        Annotated[str, one_of("cpu", "gpu", "openvino")] | None,
        SettingInfo(
            "Which variant of the wheel to install.", default="Follows `device` and `cuda`"
        ),
    ] = None
    arguments: Annotated[
        tuple[SingleLine, ...],
        SettingInfo("A list of arguments for onnxruntime's `build.py`.", SettingTrait.COMPILES),
    ] = ()


class TorchConfig(ReleasedRuntimeConfig):
    variant: Annotated[
        Annotated[str, one_of("cpu")] | None, SettingInfo("`cpu` installs the build without CUDA.")
    ] = None


class DockerfileConfig(CompoundSetting):
    head = "path"
    path: Annotated[ExistingPath, SettingInfo("The Dockerfile, or the folder that holds it.")]
    context: Annotated[ExistingPath | None, SettingInfo("The build context.", files="sources")] = (
        None
    )
    target: Annotated[Word | None, SettingInfo("The stage to build.")] = None
    args: Annotated[
        dict[Identifier, SingleLine],
        SettingInfo("The build arguments, as for `docker build --build-arg`.", SettingTrait.SECRET),
    ] = {}
