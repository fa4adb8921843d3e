"""The settings with parts that say what is installed."""

from typing import Annotated, Self

from pydantic import Field, model_validator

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
    version: Annotated[str, shaped(r"3\.([89]|\d\d)(\.\d+)?", "Python 3.8 or later")] | None = None
    source: Annotated[str, one_of("system", "uv", "conda-forge")] | None = Field(
        default=None, alias="from"
    )


class Cuda(WithParts):
    version: Annotated[str, shaped(r"\d\d\.\d\d?(\.\d{1,3})?", "a version such as 12.4")]
    source: Annotated[str, one_of("image", "conda-forge", "wheels")] | None = Field(
        default=None, alias="from"
    )
    runtime: ImageName | None = None
    devel: ImageName | None = None
    arch: Annotated[tuple[Architecture, ...], Listed] = ()


class Released(WithParts):
    """A runtime that comes as a release or as a local wheel."""

    version: Version | None = None
    wheel: ExistingPath | None = None
    index: Url | None = None

    @property
    def from_source(self) -> bool:
        return False

    @property
    def pinned(self) -> str | None:
        return None if self.version == "latest" else self.version


class Runtime(Released):
    """A runtime that can also be compiled."""

    ref: Word | None = None
    repository: Url | None = None
    folder: ExistingPath | None = None
    build: bool = False
    flags: dict[Name, Line] = {}
    compiler: Annotated[str, shaped(r"(gcc|clang)(-\d+)?", "gcc-12, clang or the like")] | None = (
        None
    )

    @property
    def from_source(self) -> bool:
        asked = (self.build, self.ref, self.repository, self.folder, self.flags, self.compiler)
        return any(asked)

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.wheel and self.from_source:
            raise ValueError("a wheel is already compiled. Remove wheel, or the build settings.")
        return self


class OpenCV(Runtime):
    contrib: bool = False
    modules: Annotated[tuple[Name, ...], Listed] = ()

    @property
    def from_source(self) -> bool:
        return super().from_source or bool(self.modules)


class OnnxRuntime(Runtime):
    variant: Annotated[str, one_of("cpu", "gpu", "openvino")] | None = None
    arguments: tuple[Line, ...] = ()

    @property
    def from_source(self) -> bool:
        return super().from_source or bool(self.arguments)


class Dockerfile(WithParts):
    head = "path"
    path: ExistingPath
    context: ExistingPath | None = None
    target: Word | None = None
    args: dict[Name, Line] = {}
