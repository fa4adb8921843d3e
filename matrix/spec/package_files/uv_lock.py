"""Reads uv's lock file. `uv export` works out which packages each platform needs."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from matrix.errors import MatrixError
from matrix.spec.package_files.hashes import LockedFile
from matrix.spec.package_files.listing import (
    PackageListing,
    is_url_or_path,
    parse_requirement,
    with_location_of,
)
from matrix.spec.package_files.toml_file import TomlFile, TomlTable

_EXPORT_ARGUMENTS = (
    *("export", "--frozen", "--offline", "--no-config", "--no-cache", "--no-python-downloads"),
    *("--no-hashes", "--no-header", "--no-annotate", "--no-default-groups", "--no-editable"),
    *("--no-emit-workspace", "--color=never"),
)


class _UvLockFile(TomlTable):
    url: str = ""
    path: str = ""
    filename: str = ""
    hash: str = ""


class _UvLockPackage(TomlTable):
    name: str
    version: str | None = None
    source: dict[str, str] = {}
    optional_dependencies: dict[str, Any] = {}
    dev_dependencies: dict[str, Any] = {}
    resolution_markers: list[str] = []
    sdist: _UvLockFile = _UvLockFile()
    wheels: list[_UvLockFile] = []

    @property
    def files(self) -> list[LockedFile]:
        return [
            (file.url or file.path or file.filename, file.hash)
            for file in (self.sdist, *self.wheels)
        ]

    @property
    def folder(self) -> str | None:
        return self.source.get("virtual") or self.source.get("editable")


class _UvManifest(TomlTable):
    members: list[str] = []
    overrides: list[Any] = []


class _UvLock(TomlTable):
    requires_python: str | None = None
    manifest: _UvManifest = _UvManifest()
    package: list[_UvLockPackage] = []


def _write_project(folder: Path, project: _UvLockPackage) -> None:
    """Writes a minimal pyproject.toml. uv needs that file beside a lock, but reads only names."""
    lines = ["[project]", f"name = {json.dumps(project.name)}", 'version = "0"']
    lines += ["[project.optional-dependencies]"]
    lines += [f"{json.dumps(name)} = []" for name in project.optional_dependencies]
    lines += ["[dependency-groups]"]
    lines += [f"{json.dumps(name)} = []" for name in project.dev_dependencies]
    folder.mkdir(exist_ok=True)
    (folder / "pyproject.toml").write_text("\n".join(lines), "utf-8")


def _run_uv_export(
    listing: PackageListing, file: TomlFile, projects: list[_UvLockPackage], arguments: list[str]
) -> list[str]:
    import uv

    # Use a new folder, so that the lock's file name and the files beside it have no effect.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pyproject.toml").write_text('[tool.uv.workspace]\nmembers = ["member-*"]')
        for number, project in enumerate(projects):
            _write_project(
                Path(folder, "" if project.folder == "." else f"member-{number}"), project
            )
        Path(folder, "uv.lock").write_bytes(file.text.encode())
        result = subprocess.run(
            [uv.find_uv_bin(), *_EXPORT_ARGUMENTS, "--python", sys.executable, *arguments],
            cwd=folder,
            env={name: value for name, value in os.environ.items() if not name.startswith("UV_")},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    if result.returncode:
        reason = " ".join(result.stderr.replace(folder, ".").split()).rpartition("error: ")[2]
        raise MatrixError(f"{listing.path}: uv cannot export this lock: {reason[:400]}")
    return result.stdout.splitlines()


def _project_lines(
    listing: PackageListing, file: TomlFile, projects: list[_UvLockPackage]
) -> list[str]:
    """Returns the requirements of the root project, or of the whole workspace if it has no root."""
    roots = [package for package in projects if package.folder == "."]
    extras = {name for package in roots or projects for name in package.optional_dependencies}
    groups = {name for package in roots or projects for name in package.dev_dependencies}
    listing.declare_extras(extras | groups)
    if others := [package.name for package in projects if package not in roots]:
        listing.leave_out("the workspace's own projects", *others)
    arguments = [f"--extra={name}" for name in sorted(listing.extras & extras)]
    arguments += [f"--group={name}" for name in sorted(listing.extras & groups)]
    arguments += [] if roots else ["--all-packages"]
    return _run_uv_export(listing, file, roots or projects, arguments)


def _all_lines(file: TomlFile, packages: list[_UvLockPackage]) -> list[str]:
    """Returns every package of a lock that has no project, such as the lock of a script."""
    for package in packages:
        if not package.version or package.source.keys() - {"registry"}:
            where = file.locate_package(package.name).place
            raise MatrixError(
                f"{where}: {package.name} does not come from an index. Run `uv export`, and name "
                "the exported file."
            )
    markers = (
        " or ".join(f"({marker})" for marker in package.resolution_markers) for package in packages
    )
    return [
        f"{package.name}=={package.version}" + (f"; {marker}" if marker else "")
        for package, marker in zip(packages, markers, strict=True)
    ]


def read(listing: PackageListing) -> None:
    file = TomlFile(listing.path)
    lock = file.validate(_UvLock)
    projects = [
        package
        for package in lock.package
        if package.folder == "." or package.name in lock.manifest.members
    ]
    lines = _project_lines(listing, file, projects) if projects else _all_lines(file, lock.package)
    for line in filter(None, lines):
        if is_url_or_path(line):
            path = line.split()[0].removeprefix("./")
            local_packages = (
                package for package in lock.package if package.source.get("path") == path
            )
            hashes = [digest for package in local_packages for _, digest in package.files if digest]
            listing.add_requirement(file.locate_value(line, path), hashes=hashes)
            continue
        requirement = parse_requirement(line, listing.file_location)
        name = canonicalize_name(requirement.name)
        version = next((part.version for part in requirement.specifier), None)
        listing.add_requirement(with_location_of(line, file.locate_package(name, version)))
        for package in lock.package:
            if (package.name, package.version) == (name, version) and "registry" in package.source:
                listing.add_locked_index(package.source["registry"])
            has_same_url = (
                requirement.url and package.source.get("url") == requirement.url.partition("#")[0]
            )
            if package.name == name and (package.version == version or has_same_url):
                listing.add_locked_hashes(
                    with_location_of(line, file.locate_package(name, version)), package.files
                )
    listing.constrain_python(lock.requires_python)
    if lock.manifest.overrides:
        listing.leave_out("the lock's overrides")
