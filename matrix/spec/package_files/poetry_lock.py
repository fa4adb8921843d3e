"""Reads Poetry's lock file, poetry.lock."""

from packaging.utils import canonicalize_name

from matrix.errors import MatrixError
from matrix.spec.package_files import pyproject_toml
from matrix.spec.package_files.listing import PackageListing
from matrix.spec.package_files.toml_file import (
    TomlFile,
    TomlTable,
    apply_extras_to_marker,
    archive_url,
    errors_at,
    git_url,
)
from matrix.spec.values import resolve_path

_MAIN = "main"


class _PoetryLockSource(TomlTable):
    type: str
    url: str
    reference: str | None = None
    resolved_reference: str | None = None
    subdirectory: str | None = None
    model_config = TomlTable.model_config | {"alias_generator": None}


class _PoetryLockFile(TomlTable):
    file: str
    hash: str


class _PoetryLockPackage(TomlTable):
    name: str
    version: str
    python_versions: str = "*"
    groups: list[str] | None = None
    markers: str | dict[str, str] = ""
    source: _PoetryLockSource | None = None
    files: list[_PoetryLockFile] = []


class _PoetryLockMetadata(TomlTable):
    # Before Poetry 1.3, each package's files are here.
    files: dict[str, list[_PoetryLockFile]] = {}
    python_versions: str = "*"


class _PoetryLock(TomlTable):
    package: list[_PoetryLockPackage] = []
    extras: dict[str, list[str]] = {}
    metadata: _PoetryLockMetadata


def _add_locked_package(
    listing: PackageListing, file: TomlFile, package: _PoetryLockPackage, marker: str, setting: str
) -> None:
    source, pin = package.source, package.version
    if source and source.type == "git":
        revision = source.resolved_reference or source.reference
        pin = f"@ {git_url(source.url, revision, source.subdirectory)}"
    elif source and source.type == "url":
        pin = f"@ {archive_url(source.url, source.subdirectory)}"
    elif source and source.type == "legacy":
        listing.add_locked_index(source.url)
    elif source and source.url.endswith(".whl") and setting == "packages":
        pin = f"@ {resolve_path(source.url, listing.path.parent).as_uri()}"
    elif source:
        listing.leave_out("local projects", package.name)
        return
    where, files = file.locate_package(package.name, package.version), package.files
    listing.add_pinned_package(
        package.name, pin, marker, where, setting, [(entry.file, entry.hash) for entry in files]
    )


def _read_by_groups(listing: PackageListing, file: TomlFile, lock: _PoetryLock) -> None:
    """Reads a lock from Poetry 2 or later, which gives each package's groups and markers."""
    groups = {name for package in lock.package for name in package.groups or ()}
    listing.declare_extras([*lock.extras, *groups], defaults=[_MAIN])
    for package in lock.package:
        where, markers = file.locate_package(package.name, package.version), package.markers
        for group in package.groups or ():
            if canonicalize_name(group) in listing.extras:
                group_marker = markers if isinstance(markers, str) else markers.get(group, "")
                if (
                    marker := apply_extras_to_marker(group_marker, listing.extras, where)
                ) is not None:
                    _add_locked_package(listing, file, package, marker, "packages")
    python = file.locate_value("python-versions", "[metadata]")
    listing.constrain_python(
        pyproject_toml.poetry_python_specifier(lock.metadata.python_versions, python)
    )


def _read_as_constraints(listing: PackageListing, file: TomlFile, lock: _PoetryLock) -> None:
    """Reads a lock from before Poetry 2, which gives versions but not which packages are needed.

    The needed packages come from pyproject.toml, and the lock constrains their versions.
    """
    from poetry.core.constraints.version import Version, parse_constraint
    from poetry.core.packages.utils.utils import create_nested_marker

    project = listing.path.with_name("pyproject.toml")
    if not project.is_file():
        raise MatrixError(
            f"{listing.path}: a lock from before Poetry 2 does not say which packages are needed. "
            "Put the project's pyproject.toml beside the lock."
        )
    pyproject_toml.read(listing, project)
    for name in dict.fromkeys(package.name for package in lock.package):
        releases = [package for package in lock.package if package.name == name]
        with errors_at(file.locate_package(name)):
            # If several releases are locked, each Python version gets the newest that supports it.
            remaining_pythons = parse_constraint("*")
            for package in sorted(
                releases, key=lambda release: Version.parse(release.version), reverse=True
            ):
                pythons = remaining_pythons.intersect(parse_constraint(package.python_versions))
                remaining_pythons = remaining_pythons.difference(pythons)
                if pythons.is_empty():
                    continue
                marker = create_nested_marker("python_version", pythons) if releases[1:] else ""
                has_url = package.source and package.source.type in ("git", "url")
                if has_url and listing.flat_settings.pop(
                    f"packages.{canonicalize_name(name)}", None
                ):
                    _add_locked_package(listing, file, package, marker, "packages")
                else:
                    _add_locked_package(listing, file, package, marker, "constraints")


def read(listing: PackageListing) -> None:
    file = TomlFile(listing.path)
    lock = file.validate(_PoetryLock)
    for package in lock.package:
        package.files += lock.metadata.files.get(package.name, [])
    has_groups = all(package.groups is not None for package in lock.package)
    (_read_by_groups if has_groups else _read_as_constraints)(listing, file, lock)
