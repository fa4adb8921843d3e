"""What the packages that a user lists come to in one environment."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from matrix.catalogue import load_catalogue, minor, version
from matrix.engines import PYTHON_ENGINES, engine_of_distribution
from matrix.errors import SettingsConflict
from matrix.provision.versions.markers import PYTHON_VERSIONS, evaluate_marker, marker_variables
from matrix.requirements import (
    ANY_VERSION,
    CONDA_PREFIX,
    LINE_SEPARATOR,
    URL_PREFIX,
    WHEEL_PREFIX,
    exact_release,
    format_requirement,
    format_requirements,
    split_marker,
)
from matrix.spec.annotated_string import abbreviate_list
from matrix.spec.conda_exports import exported_platform, portable_packages
from matrix.spec.settings import Settings


@dataclass
class ListedPackages:
    """The installer is given each line with its marker, and so has the last word. Here they are
    judged only where a choice depends on them: of Python, NumPy, CUDA or the runtime."""

    settings: Settings
    python: str | None
    # By name, what is in force. ANY where the lines that may hold disagree.
    packages: dict[str, str] = field(default_factory=dict)
    # The lines of which only the installer can tell whether they hold.
    undecided: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name, wanted in self.settings.packages.items():
            is_decisive = name.startswith((CONDA_PREFIX, "tensorrt")) or engine_of_distribution(
                name
            )
            if not (is_decisive or name == "numpy" or WHEEL_PREFIX in wanted):
                self.packages[name] = wanted
            elif lines := self._holding(name, wanted):
                self.packages[name] = _together(name, lines + self._constraints_on(name, lines))
        named = " ".join(self.settings.packages.values())
        if idle := [Path(p).name for p in self.settings.wheels if Path(p).name not in named]:
            self.notes.append(
                f"Not installed, since `packages` does not name it: {abbreviate_list(idle)}."
            )
        self._keep_one_of_each_runtime()
        self._carry_conda_over()

    def _holding(self, name: str, leaf: str) -> list[str]:
        lines = []
        for line in leaf.split(LINE_SEPARATOR):
            wanted, marker = split_marker(line)
            verdict = evaluate_marker(marker, self.settings, self.python)
            if verdict is None:
                self.undecided.append((name, line))
            if verdict is not False:
                lines.append(wanted if verdict or WHEEL_PREFIX in wanted else ANY_VERSION)
        return lines

    def _constraints_on(self, name: str, lines: list[str]) -> list[str]:
        is_pinned = any("@" in line or _pin(name, line) for line in lines)
        has_some = name in self.settings.constraints and not is_pinned
        return self._holding(name, self.settings.constraints[name]) if has_some else []

    def adopt(self, name: str) -> None:
        """A package that is installed in any case counts as listed where it is constrained."""
        if name not in self.packages and (lines := self._constraints_on(name, [])):
            self.packages[name] = _together(name, lines)

    def _keep_one_of_each_runtime(self) -> None:
        """All the distributions of a runtime write to the same folder."""
        settings = self.settings
        for name, engine in PYTHON_ENGINES.items():
            fullest_first = load_catalogue()[name].get("fullest_first", ())
            listed = [one for one in fullest_first if one in self.packages]
            is_unsure = any(one in listed for one, _ in self.undecided)
            if len(listed) < 2 or is_unsure or getattr(settings, name):
                continue
            usual = engine.distribution(settings)
            kept = usual if usual in listed and not settings.runs_user_code else listed[0]
            others = [one for one in listed if one != kept]
            for other in others:
                del self.packages[other]
            self.notes.append(
                f"{' and '.join([kept, *others])} overwrite each other, so only {kept} is "
                f"installed. For another, set `packages.{kept}: null`."
            )

    def _carry_conda_over(self) -> None:
        own = {
            k.removeprefix(CONDA_PREFIX): v
            for k, v in self.packages.items()
            if k.startswith(CONDA_PREFIX)
        }
        if not (
            origin := exported_platform(
                name for name, wanted in own.items() if wanted != ANY_VERSION
            )
        ):
            return
        target = marker_variables(self.settings)
        here = f"{target['sys_platform']} {target.get('platform_machine', '')}".strip()
        if here.startswith(origin) or origin.startswith(here):
            return
        kept = portable_packages(own)
        for name in own:
            del self.packages[CONDA_PREFIX + name]
        self.packages |= {CONDA_PREFIX + name: wanted for name, wanted in kept.items()}
        self.notes.append(
            f"Its conda packages were exported on {origin} and this is {here}, so their build "
            "strings are left out, and with them that system's libraries: "
            f"{abbreviate_list(name for name in own if name not in kept)}."
        )

    def lines(self, name: str) -> list[str]:
        """What the installer is given for a package. A local wheel is its path."""
        wanted = self.packages.get(name, "")
        if WHEEL_PREFIX not in wanted:
            leaf = self.settings.packages.get(name, wanted)
            lines = zip(format_requirements(name, leaf), leaf.split(LINE_SEPARATOR), strict=True)
            return [line for line, written in lines if f"@ {WHEEL_PREFIX}" not in written]
        file = wanted.partition(WHEEL_PREFIX)[2]
        paths = [path for path in self.settings.wheels if Path(path).name == file]
        if len(paths) != 1:
            raise SettingsConflict(
                f"wheels must have one file called {file}", {}, "its path under packages"
            )
        return paths

    def constraints(self, replaced: set[str]) -> list[str]:
        """A runtime's own setting beats a constraint, and so does a pin under `packages`."""
        lines = []
        for name, leaf in sorted(self.settings.constraints.items()):
            if name.startswith((URL_PREFIX, CONDA_PREFIX)):
                reason = f"a constraint needs the name of a pip package, and {name} has none"
                raise SettingsConflict(reason, {}, "`NAME @ URL`, or listing it under packages")
            wanted = self.settings.packages.get(name, ANY_VERSION)
            pinned = _pin(name, wanted) if LINE_SEPARATOR not in wanted else None
            if name in replaced or pinned or "@" in wanted:
                own = (_range(name, line) for line in leaf.split(LINE_SEPARATOR))
                if not (pinned and any(pinned in allowed for allowed in own)):
                    self.notes.append(f"The constraint on {name} gives way to its own setting.")
            elif name != "python":
                lines += format_requirements(name, leaf)
        return lines


def _range(name: str, line: str) -> SpecifierSet:
    return Requirement(format_requirement(name, line)).specifier


def _pin(name: str, line: str) -> str | None:
    """The one release that a line allows, or the three parts that it starts with."""
    parts = () if name.startswith(CONDA_PREFIX) else _range(name, line)
    pins = (part.version.removesuffix(".*") for part in parts if part.operator == "==")
    is_prefix = line[:1].isdigit() or "*" in line
    return next((pin for pin in pins if pin.count(".") >= 2 or not is_prefix), None)


def _together(name: str, lines: list[str]) -> str:
    """What several lines that all hold ask for, without extras."""
    placed = [line[line.index("@") :] for line in lines if "@" in line]
    if name.startswith(CONDA_PREFIX) or (len(lines) == 1 and "[" not in lines[0]):
        return lines[0]
    if placed:
        return f" {placed[0]}"
    ranges = [_range(name, line) for line in lines]
    pinned = (str(part) for allowed in ranges for part in allowed if exact_release(str(part)))
    return next(pinned, None) or ",".join(filter(None, map(str, ranges))) or ANY_VERSION


def nearest_allowed_python(settings: Settings, usual: str) -> str | None:
    """The nearest Python that a file's `requires-python` allows, where the usual one is not."""
    if not (wanted := settings.constraints.get("python")):
        return None
    allowed = _range("python", wanted.split(LINE_SEPARATOR)[0])
    if (pinned := _pin("python", str(allowed))) and pinned.count(".") == 2:
        return pinned
    fitting = [m for m in PYTHON_VERSIONS if _allows(wanted, m)]
    if not fitting:
        raise SettingsConflict(f"no Python from 3.8 on is {allowed}", {"python": [minor(usual)]})
    if minor(usual) in fitting:
        return None
    return min(fitting, key=lambda other: abs(version(other).minor - version(usual).minor))


def _allows(wanted: str, python: str) -> bool:
    releases = [f"{python}.{patch}" for patch in range(30)] if python == minor(python) else [python]
    return any(_range("python", wanted.split(LINE_SEPARATOR)[0]).filter(releases))


def python_notes(settings: Settings, python: str | None) -> Iterator[str]:
    if not (python and (wanted := settings.constraints.get("python"))):
        return
    if not _allows(wanted, python):
        yield f"Its packages are for Python {wanted}, and it has {python}."
    elif not (settings.python and settings.python.version):
        yield f"Python {python} is chosen for its packages, which take {wanted}."
