"""What the source builds of all runtimes share."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path

from matrix.engines.cuda_plan import CudaPlan
from matrix.engines.settings import SourceSettings
from matrix.errors import SettingsConflict

TOOLCHAIN = ("binutils", "ccache", "cmake", "g++", "git", "ninja-build")
# Runs on every GPU from Turing on, by compiling its PTX at the first inference.
PORTABLE_ARCHITECTURE = "7.5"


@dataclass(frozen=True)
class SourceBuild:
    name: str
    title: str
    command: tuple[str, ...]
    toolchain: tuple[str, ...]
    release: str | None = None
    repositories: dict[str, tuple[str, str]] = field(default_factory=dict)
    folders: dict[str, Path] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    # With an empty compiler cache. None where it has never been timed.
    core_minutes: int | None = None
    # It makes a wheel, whose own needs must not replace NumPy.
    makes_wheel: bool = False

    def minutes(self, cores: int) -> int | None:
        """Roughly, to the next five. Fetching and linking do not share out over cores."""
        return self.core_minutes and 5 * math.ceil((self.core_minutes / cores + 2) / 5)


def source_build_title(name: str, runtime: SourceSettings, cuda: CudaPlan | None) -> str:
    parts = (name, runtime.ref or runtime.pinned, f"with CUDA {cuda.version}" if cuda else None)
    return " ".join(filter(None, parts))


def compiler_setup(runtime: SourceSettings) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The packages to install, and the variables that select the compiler."""
    if not runtime.compiler:
        return (), ()
    cxx = runtime.compiler.replace("clang", "clang++").replace("gcc", "g++")
    package = runtime.compiler if "clang" in cxx else cxx
    return (package,), ("env", f"CC={runtime.compiler}", f"CXX={cxx}")


def require_literal_flags(flags: dict[str, str], runtime: str) -> dict[str, str]:
    # $ORIGIN is the linker's own.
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
