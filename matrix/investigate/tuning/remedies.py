"""Applies a remedy to an environment through settings, without a patch to any file."""

from pathlib import Path
from typing import Any

from matrix.investigate.patches.changes import SetFlag
from matrix.investigate.patches.command_words import flag_edit
from matrix.investigate.tuning.candidate import Remedy
from matrix.investigate.tuning.changes.runtime_options import tuning_of
from matrix.machine.file_set import text_hash
from matrix.spec.environment import Environment

_STARTUP_FOLDER = "startup"


def startup_code(overrides: dict[str, dict[str, str]]) -> str:
    """Returns the code that forces the options. The search runs it, and a patch may add it."""
    blocks = [
        "\n".join(tuning_of(name).startup_lines(options)) for name, options in overrides.items()
    ]
    return "\n\n".join(blocks) + "\n"


def with_flags(words: tuple[str, ...], flags: list[SetFlag]) -> list[str]:
    edited = list(words)
    for flag in flags:
        if edit := flag_edit(edited, flag):
            edited[edit.index : edit.index + 1] = (
                edit.replacement or edited[edit.index],
                *edit.added,
            )
    return edited


def _write_setup_file(target: Environment, code: str, run_folder: Path) -> Path:
    if own_file := target.settings.setup:
        code = f"{Path(own_file).read_text('utf-8-sig')}\n{code}"
    file = run_folder.absolute() / _STARTUP_FOLDER / f"overrides_{text_hash(code)[:8]}.py"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(code, "utf-8")
    return file


def with_remedy(target: Environment, name: str, remedy: Remedy, run_folder: Path) -> Environment:
    """Returns `target` with the remedy applied. Start-up code is stored in `run_folder`."""
    changes: dict[str, Any] = {f"env.{key}": value for key, value in remedy.variables.items()}
    if unset := set(target.settings.unset) & remedy.variables.keys():
        changes["unset"] = [key for key in target.settings.unset if key not in unset] or None
    changes |= remedy.model_settings
    if remedy.overrides:
        changes["setup"] = str(
            _write_setup_file(target, startup_code(remedy.overrides), run_folder)
        )
    if remedy.flags and (server := target.settings.server):
        changes["server"] = with_flags(server.run, remedy.flags)
    return target.with_changes(name, changes)
