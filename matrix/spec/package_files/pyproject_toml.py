"""Reads pyproject.toml: the standard tables, and the tables of uv, Poetry and setuptools."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix.requirements import ANY_VERSION, FIND_LINKS_PREFIX
from matrix.spec.document import LocatedString, error_at
from matrix.spec.package_files.listing import (
    LOCAL_PROJECTS_NOTE,
    PackageListing,
    parse_requirement,
    with_location_of,
)
from matrix.spec.package_files.requirements_txt import RequirementsReader
from matrix.spec.package_files.toml_file import TomlFile, TomlTable, archive_url, errors_at, git_url
from matrix.spec.values import resolve_path

# Each dependency is a version, a table, or a list with a table for each marker.
PoetryDependencies = dict[str, str | dict[str, Any] | list[dict[str, Any]]]


class _ProjectTable(TomlTable):
    name: str = ""
    requires_python: str | None = None
    dependencies: list[str] | None = None
    optional_dependencies: dict[str, list[str]] = {}
    dynamic: list[str] = []


class _IndexTable(TomlTable):
    name: str = ""
    url: str = ""
    format: str = ""
    explicit: bool = False


class _PyprojectSource(TomlTable):
    index: str | None = None
    git: str | None = None
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    url: str | None = None
    subdirectory: str | None = None
    path: str | None = None
    marker: str = ""
    extra: str | None = None
    group: str | None = None


class _UvTable(TomlTable):
    sources: dict[str, _PyprojectSource | list[_PyprojectSource]] = {}
    index: list[_IndexTable] = []
    index_url: str | None = None
    extra_index_url: list[str] = []
    find_links: list[str] = []
    constraint_dependencies: list[str] = []
    override_dependencies: list[Any] = []
    dev_dependencies: list[str] = []


class _PoetryGroup(TomlTable):
    dependencies: PoetryDependencies = {}


class _PoetryTable(_PoetryGroup):
    dev_dependencies: PoetryDependencies = {}
    group: dict[str, _PoetryGroup] = {}
    extras: dict[str, list[str]] = {}
    source: list[_IndexTable] = []


class _PyprojectFiles(TomlTable):
    file: str | list[str] = []


class _SetuptoolsDynamicTable(TomlTable):
    dependencies: _PyprojectFiles | None = None
    optional_dependencies: dict[str, _PyprojectFiles] = {}


class _SetuptoolsTable(TomlTable):
    dynamic: _SetuptoolsDynamicTable = _SetuptoolsDynamicTable()


class _ToolTable(TomlTable):
    uv: _UvTable = _UvTable()
    poetry: _PoetryTable = _PoetryTable()
    setuptools: _SetuptoolsTable = _SetuptoolsTable()


class _PyprojectDocument(TomlTable):
    project: _ProjectTable = _ProjectTable()
    dependency_groups: dict[str, list[str | dict[str, str]]] = {}
    tool: _ToolTable = _ToolTable()


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _by_canonical_name(tables: dict[str, Any]) -> dict[str, Any]:
    return {canonicalize_name(name): value for name, value in tables.items()}


def _requirement_line(name: str, specifier: str, *markers: object) -> str:
    conditions = [str(marker) for marker in markers if marker]
    marker = (
        " and ".join(f"({text})" for text in conditions) if conditions[1:] else "".join(conditions)
    )
    return f"{name}{specifier} ; {marker}" if marker else name + specifier


def poetry_python_specifier(specifier: str, where: LocatedString) -> str:
    """Converts Poetry's version range to a PEP 440 specifier.

    PEP 440 has no `or`, so a union becomes one range from its lowest to its highest version.
    """
    from poetry.core.constraints.version import VersionRange, parse_constraint

    with errors_at(where):
        first, *others = parse_constraint(specifier).flatten()
        if others:
            last = others[-1]
            first = VersionRange(first.min, last.max, first.include_min, last.include_max)
        text = str(first)
    return f"=={text}" if text[0].isdigit() else text


class _PyprojectReader:
    def __init__(self, listing: PackageListing, path: Path) -> None:
        self._listing, self._folder = listing, path.parent
        self._file = TomlFile(path)
        self._document = self._file.validate(_PyprojectDocument)
        self._project, self._tool = self._document.project, self._document.tool
        self._expanded_extras: set[tuple[str, str]] = set()

    def read(self) -> None:
        listing, project, uv = self._listing, self._project, self._tool.uv
        dynamic, poetry = self._tool.setuptools.dynamic, self._tool.poetry
        dev_group = ["dev"] if uv.dev_dependencies or poetry.dev_dependencies else []
        extras = [*project.optional_dependencies, *dynamic.optional_dependencies, *poetry.extras]
        listing.declare_extras(
            [*extras, *self._document.dependency_groups, *poetry.group, *dev_group]
        )
        self._add_indexes()
        if project.dependencies is not None:
            self._add_requirements(project.dependencies)
        elif dynamic.dependencies:
            self._add_requirement_files(dynamic.dependencies)
        elif "dependencies" in project.dynamic and not poetry.dependencies:
            fix = "Name the file that the build reads them from, or a lock file."
            raise error_at(
                self._file.locate_value("dynamic"),
                f"the project's build computes the dependencies. {fix}",
            )
        else:
            self._add_poetry_dependencies(poetry.dependencies)
        for name in sorted(listing.extras):
            self._add_extra(name)
            self._add_group(name)
        for line in uv.constraint_dependencies:
            listing.add_requirement(self._file.locate_value(line), "constraints")
        if uv.override_dependencies:
            listing.leave_out("override-dependencies")
        listing.constrain_python(project.requires_python)
        if not project.requires_python and isinstance(
            python_range := poetry.dependencies.get("python"), str
        ):
            listing.constrain_python(
                poetry_python_specifier(python_range, self._file.locate_value("python", "\npython"))
            )

    def _add_indexes(self) -> None:
        uv = self._tool.uv
        for index in (*uv.index, *self._tool.poetry.source):
            if index.url and not index.explicit:
                self._add_index(index.url, index.format == "flat")
        for url in filter(None, (*uv.extra_index_url, uv.index_url)):
            self._add_index(url)
        for url in uv.find_links:
            self._add_index(url, is_flat=True)

    def _add_index(self, url: str, is_flat: bool = False) -> None:
        if is_flat and "://" in url:
            self._listing.append_to_setting(
                "indexes", self._file.locate_value(FIND_LINKS_PREFIX + url, url)
            )
        else:
            self._listing.add_locked_index(url)

    def _add_requirement_files(self, files: _PyprojectFiles) -> None:
        for name in _as_list(files.file):
            if not os.path.isfile(path := resolve_path(name, self._folder)):
                raise error_at(
                    self._file.locate_value(name), f"{path} does not exist. Check the path."
                )
            RequirementsReader(self._listing).read_file(path)

    def _add_extra(self, name: str, marker: str = "") -> None:
        if (name, marker) in self._expanded_extras:
            return
        self._expanded_extras.add((name, marker))
        self._add_requirements(
            _by_canonical_name(self._project.optional_dependencies).get(name, []), marker
        )
        if files := _by_canonical_name(self._tool.setuptools.dynamic.optional_dependencies).get(
            name
        ):
            self._add_requirement_files(files)
        poetry = self._tool.poetry
        package_names = set(map(canonicalize_name, _by_canonical_name(poetry.extras).get(name, [])))
        dependencies = {
            key: value
            for key, value in _by_canonical_name(poetry.dependencies).items()
            if key in package_names
        }
        self._add_poetry_dependencies(dependencies, with_optional=True)

    def _add_group(self, name: str) -> None:
        groups, poetry = self._document.dependency_groups, self._tool.poetry
        if name in _by_canonical_name(groups):
            with errors_at(self._file.locate_value("dependency-groups")):
                lines = resolve_dependency_groups(groups, name)
            self._add_requirements(list(lines))
        if group := _by_canonical_name(poetry.group).get(name):
            self._add_poetry_dependencies(group.dependencies)
        if name == "dev":
            self._add_requirements(self._tool.uv.dev_dependencies)
            self._add_poetry_dependencies(poetry.dev_dependencies)

    def _add_requirements(self, lines: list[str], marker: str = "") -> None:
        for located_line in map(self._file.locate_value, lines):
            requirement = parse_requirement(located_line, located_line)
            if canonicalize_name(requirement.name) == canonicalize_name(self._project.name):
                # A project names itself to include one extra in another. No index has the project.
                combined_marker = _requirement_line(
                    "", "", marker, requirement.marker
                ).removeprefix(" ; ")
                for extra in sorted(requirement.extras):
                    if (name := canonicalize_name(extra)) not in (
                        expanded for expanded, _ in self._expanded_extras
                    ):
                        self._add_extra(name, combined_marker)
                continue
            for line in self._lines_with_sources(requirement, marker):
                self._listing.add_requirement(
                    with_location_of(line, located_line), folder=self._folder
                )

    def _sources(self, name: str) -> Iterator[_PyprojectSource]:
        for source in _as_list(_by_canonical_name(self._tool.uv.sources).get(name, [])):
            only_with = source.extra or source.group
            if not only_with or canonicalize_name(only_with) in self._listing.extras:
                yield source
        for table in _as_list(_by_canonical_name(self._tool.poetry.dependencies).get(name, [])):
            if isinstance(table, dict) and table.keys() & {"git", "url", "path"}:
                with errors_at(self._file.locate_value(name)):
                    source = _PyprojectSource.model_validate(
                        {**table, "marker": table.get("markers", "")}
                    )
                yield source

    def _lines_with_sources(self, requirement: Requirement, marker: str) -> Iterator[str]:
        """Yields a requirement's lines, with the URLs or paths from uv's or Poetry's tables."""
        name = requirement.name + (
            f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
        )
        sources = list(self._sources(canonicalize_name(requirement.name)))
        if any(source.index and source.marker for source in sources):
            self._listing.leave_out(
                "markers on indexes, so the indexes are tried in order", requirement.name
            )
        for source in sources:
            if source.index:
                for index in (
                    candidate for candidate in self._tool.uv.index if candidate.name == source.index
                ):
                    self._add_index(index.url, index.format == "flat")
            elif location := self._location(source):
                yield _requirement_line(
                    name, f" @ {location}", marker, requirement.marker, source.marker
                )
            else:
                self._listing.leave_out(LOCAL_PROJECTS_NOTE, requirement.name)
        if all(source.index or (source.marker and self._location(source)) for source in sources):
            specifier = f" @ {requirement.url}" if requirement.url else str(requirement.specifier)
            yield _requirement_line(name, specifier, marker, requirement.marker)

    def _location(self, source: _PyprojectSource) -> str | None:
        if source.git:
            revision = source.rev or source.tag or source.branch
            return git_url(source.git, revision, source.subdirectory)
        if source.path and source.path.endswith(".whl"):
            return resolve_path(source.path, self._folder).as_uri()
        return archive_url(source.url, source.subdirectory) if source.url else None

    def _add_poetry_dependencies(
        self, dependencies: PoetryDependencies, with_optional: bool = False
    ) -> None:
        for name, value in dependencies.items():
            where = self._file.locate_value(name, f"{name} =", name)
            for table in _as_list(value) if name != "python" else ():
                table = table if isinstance(table, dict) else {"version": table or ANY_VERSION}
                if with_optional or not table.get("optional"):
                    self._add_poetry_dependency(where, table)

    def _add_poetry_dependency(self, name: LocatedString, table: dict[str, Any]) -> None:
        from poetry.core.factory import Factory

        with errors_at(name):
            source = _PyprojectSource.model_validate({"path": table.get("file"), **table})
            has_location = source.git or source.url or source.path
            without_location = {
                key: value
                for key, value in table.items()
                if key not in ("git", "url", "path", "file")
            }
            requirement = parse_requirement(
                Factory.create_dependency(name, without_location).to_pep_508(), name
            )
        requirement.url = self._location(source)
        if has_location and not requirement.url:
            self._listing.leave_out(LOCAL_PROJECTS_NOTE, name)
            return
        if requirement.url:
            requirement.specifier = type(requirement.specifier)()
        self._listing.add_requirement(with_location_of(str(requirement), name), folder=self._folder)


def read(listing: PackageListing, path: Path | None = None) -> None:
    _PyprojectReader(listing, path or listing.path).read()
