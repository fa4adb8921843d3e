"""Handles an `interpreter` that crosses between Windows and WSL.

Such an interpreter is treated as a Python on another machine.
"""

import re
import shutil

from matrix.spec.settings import Settings

WSL_PREFIX, WINDOWS_HOST = "wsl://", "windows://"
_WSL = re.compile(r"(^|[/\\])wsl(\.exe)?$", re.IGNORECASE)


def is_inside_wsl() -> bool:
    # The kernel's name is no evidence: a custom WSL kernel may omit "Microsoft", and some cloud
    # kernels include it.
    return bool(shutil.which("wslpath"))


def _parse_wsl_arguments(words: list[str]) -> tuple[str, tuple[str, ...]]:
    name = ""
    while words and words[0].startswith("-"):
        option = words.pop(0)
        if option in ("-d", "--distribution") and words:
            name = words.pop(0)
        elif option not in ("-e", "--exec", "--"):
            raise ValueError(f"wsl takes only -d NAME here. Remove {option}.")
    return WSL_PREFIX + name, tuple(words)


def with_wsl_machine(settings: Settings, installs_packages: bool) -> Settings:
    """Returns the settings with `machine` set to the system that the interpreter runs on.

    Raises ValueError for a combination that cannot work.
    """
    program, *rest = settings.interpreter
    if _WSL.search(program):
        machine, interpreter = _parse_wsl_arguments(rest)
        return settings.model_copy(update={"machine": machine, "interpreter": interpreter})
    if program.lower().endswith(".exe") and is_inside_wsl():
        if installs_packages:
            raise ValueError(
                "nothing can be installed for Windows from inside WSL. Use launcher: host without "
                "overlay, or run matrix on Windows with interpreter: [wsl, python3]."
            )
        return settings.model_copy(update={"machine": WINDOWS_HOST})
    return settings
