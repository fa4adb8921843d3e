"""Describes a source build of a runtime, with the helpers that all source builds share."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path

from matrix.engines.cuda_plan import CudaPlan
from matrix.engines.settings import SourceSettings
from matrix.errors import SettingsConflict

TOOLCHAIN = ("binutils", "ccache", "cmake", "g++", "git", "ninja-build")
# Code for this architecture runs on every GPU from Turing on, because the driver compiles the PTX
# at the first inference.
PORTABLE_ARCHITECTURE = "7.5"


@dataclass(frozen=True)
class SourceBuild:
    """The plan for compiling one runtime: the source, the tools and the command."""

    name: str
    title: str
    command: tuple[str, ...]
    toolchain: tuple[str, ...]
    release: str | None = None
    repositories: dict[str, tuple[str, str]] = field(default_factory=dict)
    folders: dict[str, Path] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    # The build time on one core with an empty compiler cache. None if the build was never timed.
    core_minutes: int | None = None
    # The build produces a wheel, whose dependencies must not replace the installed NumPy.
    makes_wheel: bool = False

    def minutes(self, cores: int) -> int | None:
        """Returns the estimated build time, rounded up to a multiple of five minutes.

        The estimate includes two minutes for fetching and linking, which more cores do not speed
        up.
        """
        return self.core_minutes and 5 * math.ceil((self.core_minutes / cores + 2) / 5)


def source_build_title(name: str, runtime: SourceSettings, cuda: CudaPlan | None) -> str:
    parts = (name, runtime.ref or runtime.pinned, f"with CUDA {cuda.version}" if cuda else None)
    return " ".join(filter(None, parts))


def compiler_setup(runtime: SourceSettings) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the compiler packages to install, and a command prefix to select the compiler."""
    if not runtime.compiler:
        return (), ()
    cxx = runtime.compiler.replace("clang", "clang++").replace("gcc", "g++")
    package = runtime.compiler if "clang" in cxx else cxx
    return (package,), ("env", f"CC={runtime.compiler}", f"CXX={cxx}")


def require_literal_flags(flags: dict[str, str], runtime: str) -> dict[str, str]:
    """Returns the flags unchanged. Raises SettingsConflict if a value contains a shell variable."""
    # $ORIGIN is allowed, because the dynamic linker expands that name.
    variable = re.compile(r"\$(?!\{?ORIGIN)[{(\w]|%[A-Za-z_]\w*%")
    if names := [name for name, value in flags.items() if variable.search(value)]:
        need = (
            "need a shell to fill in their values"
            if names[1:]
            else "needs a shell to fill in its value"
        )
        settings = " and ".join(f"`{runtime}.flags.{name}: VALUE`" for name in names)
        raise SettingsConflict(f"{' and '.join(names)} {need}", {}, f"{settings} in the spec")
    return flags
