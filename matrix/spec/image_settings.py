"""The settings with parts that say what is installed."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from matrix.spec.traits import About, Trait, about
from matrix.spec.values import (
    Architecture,
    ExistingPath,
    ImageName,
    Line,
    Listed,
    Name,
    Url,
    Version,
    WithParts,
    Word,
    one_of,
    shaped,
)


class Python(WithParts):
    version: Annotated[
        Annotated[str, shaped(r"3\.([89]|\d\d)(\.\d+)?", "Python 3.8 or later")] | None,
        About("3.8 or later."),
    ] = None
    source: Annotated[
        Annotated[str, one_of("system", "uv", "conda-forge")] | None, About("Where it comes from.")
    ] = Field(default=None, alias="from")


class Cuda(WithParts):
    version: Annotated[
        str,
        shaped(r"\d\d\.\d\d?(\.\d{1,3})?", "a version such as 12.4"),
        About("A version such as 12.4. Without it, one is chosen to fit."),
    ] = ""
    source: Annotated[
        Annotated[str, one_of("image", "conda-forge", "wheels")] | None,
        About("Where it comes from."),
    ] = Field(default=None, alias="from")
    runtime: Annotated[ImageName | None, About("Your own CUDA image to run on.")] = None
    devel: Annotated[ImageName | None, About("Your own CUDA image to compile on.")] = None
    arch: Annotated[
        tuple[Architecture, ...],
        Listed,
        About(
            "The compute capabilities to compile for.",
            default="Those of the cards in sight, else 7.5",
        ),
    ] = ()

    @model_validator(mode="after")
    def _own_image_has_a_version(self) -> Self:
        if (self.runtime or self.devel) and not self.version:
            raise ValueError("your own CUDA image needs its version too, as cuda.version.")
        return self


class Released(WithParts):
    """A runtime that comes as a release or as a local wheel."""

    version: Annotated[Version | None, About("A version, or `latest`.")] = None
    wheel: Annotated[ExistingPath | None, About("A local wheel.", files="sources")] = None
    index: Annotated[Url | None, About("A package index to try first.")] = None

    @property
    def from_source(self) -> bool:
        fields = type(self).model_fields
        return any(getattr(self, n) for n in fields if Trait.COMPILES in about(fields[n]).traits)

    @property
    def pinned(self) -> str | None:
        return None if self.version == "latest" else self.version


class Runtime(Released):
    """A runtime that can also be compiled."""

    ref: Annotated[
        Word | None, About("A git tag, branch or commit to compile.", Trait.COMPILES)
    ] = None
    repository: Annotated[
        Url | None,
        About("A git repository to compile, such as a fork.", Trait.COMPILES | Trait.IN_DOCKERFILE),
    ] = None
    folder: Annotated[
        ExistingPath | None, About("A local checkout to compile.", Trait.COMPILES, files="sources")
    ] = None
    build: Annotated[
        bool, About("`true` compiles the release, with the default flags.", Trait.COMPILES)
    ] = False
    flags: Annotated[
        dict[Name, Line], About("CMake flags, as a mapping, pasted text or a file.", Trait.COMPILES)
    ] = {}
    compiler: Annotated[
        Annotated[str, shaped(r"(gcc|clang)(-\d+)?", "gcc-12, clang or the like")] | None,
        About(
            "The compiler, from the base's packages: `gcc`, `clang`, `gcc-12` or the like.",
            Trait.COMPILES,
        ),
    ] = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.wheel and self.from_source:
            raise ValueError("a wheel is already compiled. Remove wheel, or the build settings.")
        return self


class OpenCV(Runtime):
    contrib: Annotated[bool, About("`true` takes the contrib wheel or sources.")] = False
    modules: Annotated[
        tuple[Name, ...], Listed, About("More modules to compile, or `all`.", Trait.COMPILES)
    ] = ()


class OnnxRuntime(Runtime):
    variant: Annotated[
        Annotated[str, one_of("cpu", "gpu", "openvino")] | None,
        About("Which wheel.", default="Follows `device` and `cuda`"),
    ] = None
    arguments: Annotated[
        tuple[Line, ...], About("A list of arguments for its `build.py`.", Trait.COMPILES)
    ] = ()


class Torch(Released):
    variant: Annotated[
        Annotated[str, one_of("cpu")] | None, About("`cpu` takes the build without CUDA.")
    ] = None


class Dockerfile(WithParts):
    head = "path"
    path: Annotated[ExistingPath, About("The file, or its folder.")]
    context: Annotated[ExistingPath | None, About("The build context.", files="sources")] = None
    target: Annotated[Word | None, About("The stage to build.")] = None
    args: Annotated[dict[Name, Line], About("Build arguments.", Trait.SECRET)] = {}
