"""Makes a commit's own Python package usable without installing it.

An installation would run the project's build for every commit. The package's folders are put on
Python's path instead, together with its metadata and its console scripts.
"""

import re
import tomllib
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

# matrix adds this folder next to each pyproject.toml of an exported commit.
METADATA_FOLDER = ".matrix-project"
PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_ENTRY_POINT = re.compile(r"\s*([\w.]+)\s*:\s*([\w.]+)\s*(\[.*\])?\s*", re.ASCII)
_SCRIPT = """\
import importlib
import operator
import sys

if __name__ == "__main__":
    sys.exit(operator.attrgetter({function!r})(importlib.import_module({module!r}))())
"""


def _read_pyproject(project: Path) -> dict[str, Any]:
    try:
        return tomllib.loads((project / "pyproject.toml").read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError):
        # If the requirements come from this file, the reader of package files reports the error.
        return {}


def _value_at(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _field(document: dict[str, Any], name: str) -> Any:
    return _value_at(document, "project", name) or _value_at(document, "tool", "poetry", name)


def project_name(project: Path) -> str | None:
    """Returns the name of the package that a project's folder defines, if pyproject.toml has it."""
    name = _field(_read_pyproject(project), "name")
    return canonicalize_name(name) if isinstance(name, str) and _NAME.fullmatch(name) else None


def console_script(project: Path, name: str) -> Path | None:
    """Returns the Python file that stands for one of the project's commands, or None."""
    path = project / METADATA_FOLDER / "scripts" / f"{name}.py"
    return path if _NAME.fullmatch(name) and path.is_file() else None


def write_project_metadata(project: Path) -> None:
    """Writes what `importlib.metadata` needs to find the project, and a file for each command."""
    document, name = _read_pyproject(project), project_name(project)
    if not name:
        return
    version = re.sub(r"[^\w.+!]", "", str(_field(document, "version") or 0))
    metadata = project / METADATA_FOLDER / f"{name.replace('-', '_')}-{version}.dist-info"
    metadata.mkdir(parents=True, exist_ok=True)
    (metadata / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n", "utf-8"
    )
    (metadata.parent / "scripts").mkdir(exist_ok=True)
    scripts = _field(document, "scripts")
    for command, target in scripts.items() if isinstance(scripts, dict) else ():
        if _NAME.fullmatch(command) and (match := _ENTRY_POINT.fullmatch(str(target))):
            text = _SCRIPT.format(module=match[1], function=match[2])
            (metadata.parent / "scripts" / f"{command}.py").write_text(text, "utf-8")


def import_folders(project: Path) -> list[Path]:
    """Returns the folders from which an installation would take the project's packages."""
    if not any((project / name).is_file() for name in PROJECT_FILES):
        return []
    tools = _read_pyproject(project).get("tool")

    def listed(*keys: str) -> list[Any]:
        value = _value_at(tools, *keys)
        return value if isinstance(value, list) else [value]

    wheel_packages = listed("hatch", "build", "targets", "wheel", "packages")
    names = [
        *listed("setuptools", "package-dir", ""),
        *listed("setuptools", "packages", "find", "where"),
        *listed("pdm", "build", "package-dir"),
        *listed("uv", "build-backend", "module-root"),
        *(_value_at(package, "from") for package in listed("poetry", "packages")),
        *(str(Path(package).parent) for package in wheel_packages if isinstance(package, str)),
    ]
    has_src_layout = (project / "src").is_dir() and not (project / "src/__init__.py").exists()
    names = [name for name in names if isinstance(name, str)]
    names = names or ["src", "."][not has_src_layout :]
    folders = (project / name for name in (*names, METADATA_FOLDER))
    return list(dict.fromkeys(folder for folder in folders if folder.is_dir()))
