"""Finds the file and line of the requirement that installs a package."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from matrix.errors import MatrixError
from matrix.requirements import CONDA_PREFIX, LINE_SEPARATOR, exact_release, format_requirement
from matrix.spec.deployments.base import SourceLocation
from matrix.spec.package_files import read_package_file
from matrix.spec.package_files.listing import PackageListing, read_package_file_text
from matrix.spec.package_files.requirements_txt import RequirementsReader


@dataclass(frozen=True)
class PackagePin:
    """A requirement on a package, and where the requirement is written."""

    location: SourceLocation
    requirement: str

    @property
    def strictness(self) -> int:
        """2 for an exact release or a URL, 1 for a version range, and 0 for any version."""
        if exact_release(self.requirement.rpartition("]")[2]) or re.match(
            r"[^;]*(@|==)", self.requirement
        ):
            return 2
        return int(bool(re.match(r"[^;]*[<>=]", self.requirement)))

    def is_met_by(self, earlier: "PackagePin") -> bool:
        """Returns whether an installer keeps the release that `earlier` installed."""
        release = exact_release(earlier.requirement)
        if not self.strictness:
            return True
        try:
            is_range = self.strictness == 1
            return is_range and bool(release) and str(release) in SpecifierSet(self.requirement)
        except InvalidSpecifier:
            return False


def package_name_pattern(package: str) -> re.Pattern[str]:
    """Returns a pattern that matches any spelling of a package's name as a whole word."""
    name = "[-_.]+".join(map(re.escape, package.removeprefix(CONDA_PREFIX).split("-")))
    return re.compile(rf"(?i)(?<![\w./-]){name}(?![\w./-])")


def _is_line_certain(package: str, requirement: str, path: Path, number: int) -> bool:
    lines = read_package_file_text(path).split("\n")
    line = "".join(lines[number - 1 : number])
    if path.suffix.lower() in (".toml", ".lock") and _is_toml(lines):
        # tomllib gives no positions, so these lines come from a search of the text.
        if re.fullmatch(r"\[\[packages?\]\]\s*", "".join(lines[number - 2 : number - 1])):
            return LINE_SEPARATOR not in requirement
        return [
            n for n, text in enumerate(lines, 1) if package_name_pattern(package).search(text)
        ] == [number]
    # Several lines for one package are joined into one value, which records only the last line.
    parts = format_requirement("", requirement).split(",") if "," in requirement else []
    return LINE_SEPARATOR not in requirement and all(
        part in line.replace(" ", "") for part in parts
    )


def _is_toml(lines: list[str]) -> bool:
    return any(line.startswith("[") for line in lines)


def location_of(package: str, requirement: str) -> SourceLocation:
    """Returns where a requirement that was read from a package file is written."""
    written = getattr(requirement, "place", "")
    if not (match := re.fullmatch(r"(.*):(\d+)", written)):
        return SourceLocation(Path(written))
    path, line = Path(match[1]), int(match[2])
    try:
        return SourceLocation(
            path, line if _is_line_certain(package, requirement, path, line) else None
        )
    except MatrixError:
        return SourceLocation(path)


class _Mentions(PackageListing):
    """Collects each line for one package separately, where `PackageListing` would join them."""

    def __init__(self, path: Path, package: str) -> None:
        super().__init__(path)
        self._package = package
        self.requirements: list[str] = []

    def merge_requirement(self, key: str, requirement: str) -> None:
        if key.partition(".")[2] == self._package:
            self.requirements.append(requirement)


class _LenientReader(RequirementsReader):
    def read_lines(self, lines: Iterable[str], folder: Path, setting: str = "packages") -> None:
        for line in lines:
            # A line may need a variable or a file that only the image has.
            with contextlib.suppress(MatrixError):
                super().read_lines([line], folder, setting)


def pins_in_requirements(package: str, path: Path) -> list[PackagePin]:
    """Returns the package's pins in a requirements file and in the files that it includes."""
    mentions = _Mentions(path, package)
    _LenientReader(mentions).read_file(path)
    return [
        PackagePin(location_of(package, requirement), requirement)
        for requirement in mentions.requirements
    ]


def pins_in_project(package: str, path: Path) -> Iterator[PackagePin]:
    """Yields the package's pins in a pyproject.toml, a lock file or a conda environment file."""
    flat_settings = read_package_file(path, [], path).flat_settings
    for name in dict.fromkeys((package, CONDA_PREFIX + package)):
        if requirement := flat_settings.get(f"packages.{name}"):
            location = (
                location_of(package, requirement)
                if getattr(requirement, "place", "")
                else SourceLocation(path)
            )
            yield PackagePin(location, requirement)


def strictest(pins: list[PackagePin]) -> PackagePin:
    """Returns the pin that decides one installation. If several tie, the line is left out."""
    highest_strictness = max(pin.strictness for pin in pins)
    first, *others = dict.fromkeys(pin for pin in pins if pin.strictness == highest_strictness)
    return PackagePin(SourceLocation(first.location.file), first.requirement) if others else first
