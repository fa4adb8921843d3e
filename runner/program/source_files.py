"""Hashes a program's source files, because the same command may run different code in each
environment.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

from ..fingerprint import file_hash
from ..protocol import FolderJob, ProgramJob
from .working_folder import first_missing_file

_MAX_FILES = 200
_MAX_FILE_BYTES = 2**26
_MAX_NAMES_IN_NOTE = 3


def imported_files() -> list[str]:
    """Returns the file of each module that this process has imported."""
    files = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    return [os.path.abspath(path) for path in files if isinstance(path, str)]


def _used_files(program: ProgramJob, folder: str, module_files: list[str]) -> list[str]:
    """Returns the files on the command line and the imported modules, relative to `folder`."""
    imported = [Path(path) for path in module_files]
    inside = [
        path.relative_to(folder).as_posix()
        for path in imported
        if Path(folder) in path.parents and "-packages" not in str(path)
        if not str(path).startswith((os.path.dirname(os.__file__), str(Path(__file__).parents[2])))
    ]
    on_command_line = [*program["needs"], *([] if program["is_module"] else [program["target"]])]
    return list(dict.fromkeys(map(os.path.normpath, [*on_command_line, *sorted(inside)])))[
        :_MAX_FILES
    ]


def _hashes(names: list[str], folder: str) -> dict[str, str]:
    paths = {name.replace(os.sep, "/"): os.path.join(folder, name) for name in names}
    return {
        name: file_hash(path)[:12]
        for name, path in paths.items()
        if os.path.isfile(path)
        and os.access(path, os.R_OK)
        and os.path.getsize(path) <= _MAX_FILE_BYTES
    }


def _notes(program: FolderJob, folder: str, hashes: dict[str, str]) -> list[str]:
    image, user_folder = program["image_folder"], program["folder"]
    if not (image and user_folder):
        return []
    if folder != image:
        missing = first_missing_file(image, program)
        opening = f"The image's {image} has no {missing}, so the" if missing else "The"
        return [f"{opening} program ran in a copy of your folder."]
    user_hashes = _hashes([name for name in hashes if not os.path.isabs(name)], user_folder)
    changed = [name for name, digest in user_hashes.items() if digest != hashes[name]]
    if not changed:
        return []
    more = (
        f" and {len(changed) - _MAX_NAMES_IN_NOTE} more"
        if len(changed) > _MAX_NAMES_IN_NOTE
        else ""
    )
    return [
        f"The program ran the image's own {', '.join(changed[:_MAX_NAMES_IN_NOTE])}{more}. "
        "Your copy is "
        "different."
    ]


def describe_source_files(
    program: ProgramJob, folder: str, module_files: list[str]
) -> tuple[dict[str, str], list[str]]:
    """Returns facts for the fingerprint, and notes for the report."""
    # The script has the same name in every environment, also if one of them gives its full path.
    if Path(folder) in Path(program["target"]).parents:
        program = {**program, "target": os.path.relpath(program["target"], folder)}
    hashes = _hashes(_used_files(program, folder, module_files), folder)
    # An argument may be a file that the program writes, so only code files are compared.
    code = {
        name: digest
        for name, digest in hashes.items()
        if name.endswith((".py", ".so", ".pyd", ".sh"))
    }
    target = os.path.normpath(program["target"]).replace(os.sep, "/")
    code.update({target: hashes[target]} if target in hashes else {})
    return _describe(program, folder, code)


def describe_server_files(server: FolderJob, folder: str) -> tuple[dict[str, str], list[str]]:
    """Returns the same for a server, of which only the files on the command line are known."""
    code = [name for name in server["needs"] if name.endswith((".py", ".sh", ".js"))]
    return _describe(server, folder, _hashes(list(map(os.path.normpath, code)), folder))


def _describe(
    program: FolderJob, folder: str, code: dict[str, str]
) -> tuple[dict[str, str], list[str]]:
    facts = {f"program.files.{name}": digest for name, digest in code.items()}
    facts["program_source"] = "image" if folder == program["image_folder"] else "folder"
    return facts, _notes(program, folder, code)
