"""Where the requirement that installs a package is written."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from matrix.errors import MatrixError
from matrix.requirements import CONDA, NEXT_LINE, exact_release, requirement
from matrix.spec.deployments.base import Place
from matrix.spec.package_files import read_package_file
from matrix.spec.package_files.listing import Listing, text_of
from matrix.spec.package_files.requirements_txt import Reader


@dataclass(frozen=True)
class Pin:
    place: Place
    wanted: str

    @property
    def strictness(self) -> int:
        if exact_release(self.wanted.rpartition("]")[2]) or re.match(r"[^;]*(@|==)", self.wanted):
            return 2
        return int(bool(re.match(r"[^;]*[<>=]", self.wanted)))

    def is_met_by(self, earlier: "Pin") -> bool:
        """Whether an installer leaves the release that `earlier` installed."""
        release = exact_release(earlier.wanted)
        if not self.strictness:
            return True
        try:
            is_range = self.strictness == 1
            return is_range and bool(release) and str(release) in SpecifierSet(self.wanted)
        except InvalidSpecifier:
            return False


def spelling(package: str) -> re.Pattern[str]:
    """A package's name as a whole word, in any of its spellings."""
    name = "[-_.]+".join(map(re.escape, package.removeprefix(CONDA).split("-")))
    return re.compile(rf"(?i)(?<![\w./-]){name}(?![\w./-])")


def _is_sure(package: str, wanted: str, path: Path, number: int) -> bool:
    lines = text_of(path).split("\n")
    line = "".join(lines[number - 1 : number])
    if path.suffix.lower() in (".toml", ".lock") and _is_toml(lines):
        # tomllib gives no positions, so these lines come from a search of the text.
        if re.fullmatch(r"\[\[packages?\]\]\s*", "".join(lines[number - 2 : number - 1])):
            return NEXT_LINE not in wanted
        return [n for n, text in enumerate(lines, 1) if spelling(package).search(text)] == [number]
    # Several lines for one package are joined into one value, which has the place of the last.
    parts = requirement("", wanted).split(",") if "," in wanted else []
    return NEXT_LINE not in wanted and all(part in line.replace(" ", "") for part in parts)


def _is_toml(lines: list[str]) -> bool:
    return any(line.startswith("[") for line in lines)


def place_of(package: str, wanted: str) -> Place:
    """That of a value that a file of packages gave."""
    written = getattr(wanted, "place", "")
    if not (found := re.fullmatch(r"(.*):(\d+)", written)):
        return Place(Path(written))
    path, line = Path(found[1]), int(found[2])
    try:
        return Place(path, line if _is_sure(package, wanted, path, line) else None)
    except MatrixError:
        return Place(path)


class _Mentions(Listing):
    """Keeps each line for a package apart, where a Listing joins them."""

    def __init__(self, path: Path, package: str) -> None:
        super().__init__(path)
        self._package = package
        self.found: list[str] = []

    def keep(self, leaf: str, wanted: str) -> None:
        if leaf.partition(".")[2] == self._package:
            self.found.append(wanted)


class _LenientReader(Reader):
    def lines(self, lines: Iterable[str], folder: Path, setting: str = "packages") -> None:
        for line in lines:
            # A line may need a variable or a file that only the image has.
            with contextlib.suppress(MatrixError):
                super().lines([line], folder, setting)


def pins_in_requirements(package: str, path: Path) -> list[Pin]:
    """With those of the files that it includes."""
    mentions = _Mentions(path, package)
    _LenientReader(mentions).file(path)
    return [Pin(place_of(package, wanted), wanted) for wanted in mentions.found]


def pins_in_project(package: str, path: Path) -> Iterator[Pin]:
    """Those of a pyproject.toml, a lock file or a conda environment."""
    leaves = read_package_file(path, [], path).leaves
    for name in dict.fromkeys((package, CONDA + package)):
        if wanted := leaves.get(f"packages.{name}"):
            place = place_of(package, wanted) if getattr(wanted, "place", "") else Place(path)
            yield Pin(place, wanted)


def strictest(pins: list[Pin]) -> Pin:
    """The one that decides within one installation. Among equals no line is certain."""
    most = max(pin.strictness for pin in pins)
    first, *others = dict.fromkeys(pin for pin in pins if pin.strictness == most)
    return Pin(Place(first.place.file), first.wanted) if others else first
