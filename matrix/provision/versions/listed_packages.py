"""Works out which of the user's listed packages and constraints apply in one environment."""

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
    """The packages that the user listed, evaluated for one environment.

    The installer receives each line with its marker and makes the final decision. This class
    evaluates a marker only if the choice of Python, NumPy, CUDA or the runtime depends on it.
    """

    settings: Settings
    python: str | None
    # The version constraint that applies, by package name. It is ANY_VERSION if the lines that may
    # apply disagree.
    packages: dict[str, str] = field(default_factory=dict)
    # The (name, line) pairs whose markers only the installer can evaluate.
    undecided: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name, constraint in self.settings.packages.items():
            affects_choices = name.startswith((CONDA_PREFIX, "tensorrt")) or engine_of_distribution(
                name
            )
            if not (affects_choices or name == "numpy" or WHEEL_PREFIX in constraint):
                self.packages[name] = constraint
            elif lines := self._applicable_lines(name, constraint):
                self.packages[name] = _combine_constraints(
                    name, lines + self._constraints_on(name, lines)
                )
        all_constraints = " ".join(self.settings.packages.values())
        if unused_wheels := [
            Path(p).name for p in self.settings.wheels if Path(p).name not in all_constraints
        ]:
            self.notes.append(
                "These wheels are not installed, because `packages` does not name them: "
                f"{abbreviate_list(unused_wheels)}."
            )
        self._keep_one_of_each_runtime()
        self._port_conda_packages()

    def _applicable_lines(self, name: str, value: str) -> list[str]:
        lines = []
        for line in value.split(LINE_SEPARATOR):
            constraint, marker = split_marker(line)
            applies = evaluate_marker(marker, self.settings, self.python)
            if applies is None:
                self.undecided.append((name, line))
            if applies is not False:
                lines.append(constraint if applies or WHEEL_PREFIX in constraint else ANY_VERSION)
        return lines

    def _constraints_on(self, name: str, lines: list[str]) -> list[str]:
        is_pinned = any("@" in line or _pinned_release(name, line) for line in lines)
        is_constrained = name in self.settings.constraints and not is_pinned
        return (
            self._applicable_lines(name, self.settings.constraints[name]) if is_constrained else []
        )

    def adopt(self, name: str) -> None:
        """Treats a package that is installed anyway as listed, if a constraint applies to it."""
        if name not in self.packages and (lines := self._constraints_on(name, [])):
            self.packages[name] = _combine_constraints(name, lines)

    def _keep_one_of_each_runtime(self) -> None:
        """Keeps one distribution of each runtime, because they all install into the same folder."""
        settings = self.settings
        for name, engine in PYTHON_ENGINES.items():
            # The runtime's distributions, ordered from the most features to the fewest.
            fullest_first = load_catalogue()[name].get("fullest_first", ())
            listed = [package for package in fullest_first if package in self.packages]
            is_undecided = any(package in listed for package, _ in self.undecided)
            if len(listed) < 2 or is_undecided or getattr(settings, name):
                continue
            default = engine.distribution(settings)
            chosen = default if default in listed and not settings.runs_user_code else listed[0]
            others = [package for package in listed if package != chosen]
            for other in others:
                del self.packages[other]
            self.notes.append(
                f"{' and '.join([chosen, *others])} overwrite each other, so only {chosen} is "
                f"installed. To use another, set `packages.{chosen}: null`."
            )

    def _port_conda_packages(self) -> None:
        """Drops the platform-specific parts of a conda export that was made on another platform."""
        conda_packages = {
            k.removeprefix(CONDA_PREFIX): v
            for k, v in self.packages.items()
            if k.startswith(CONDA_PREFIX)
        }
        if not (
            origin := exported_platform(
                name for name, constraint in conda_packages.items() if constraint != ANY_VERSION
            )
        ):
            return
        target = marker_variables(self.settings)
        target_platform = f"{target['sys_platform']} {target.get('platform_machine', '')}".strip()
        if target_platform.startswith(origin) or origin.startswith(target_platform):
            return
        portable = portable_packages(conda_packages)
        for name in conda_packages:
            del self.packages[CONDA_PREFIX + name]
        self.packages |= {CONDA_PREFIX + name: constraint for name, constraint in portable.items()}
        self.notes.append(
            f"The conda packages were exported on {origin} and this is {target_platform}, so "
            "their build strings are ignored and these system libraries are left out: "
            f"{abbreviate_list(name for name in conda_packages if name not in portable)}."
        )

    def lines(self, name: str) -> list[str]:
        """Returns the installer's arguments for a package. A local wheel is given as its path."""
        constraint = self.packages.get(name, "")
        if WHEEL_PREFIX not in constraint:
            value = self.settings.packages.get(name, constraint)
            lines = zip(format_requirements(name, value), value.split(LINE_SEPARATOR), strict=True)
            return [line for line, original in lines if f"@ {WHEEL_PREFIX}" not in original]
        file = constraint.partition(WHEEL_PREFIX)[2]
        paths = [path for path in self.settings.wheels if Path(path).name == file]
        if len(paths) != 1:
            raise SettingsConflict(
                f"wheels must have one file called {file}", {}, "its path under packages"
            )
        return paths

    def constraints(self, replaced: set[str]) -> list[str]:
        """Returns the lines of the constraints file.

        A runtime's setting overrides a constraint, and so does a pin under `packages`. `replaced`
        names the distributions of the runtimes that are installed from their settings.
        """
        lines = []
        for name, value in sorted(self.settings.constraints.items()):
            if name.startswith((URL_PREFIX, CONDA_PREFIX)):
                reason = f"a constraint needs the name of a pip package, and {name} has none"
                raise SettingsConflict(reason, {}, "`NAME @ URL`, or listing it under packages")
            listed = self.settings.packages.get(name, ANY_VERSION)
            pinned = _pinned_release(name, listed) if LINE_SEPARATOR not in listed else None
            if name in replaced or pinned or "@" in listed:
                ranges = (_specifiers(name, line) for line in value.split(LINE_SEPARATOR))
                if not (pinned and any(pinned in allowed for allowed in ranges)):
                    self.notes.append(
                        f"The constraint on {name} is ignored, because another setting chooses "
                        f"the version of {name}."
                    )
            elif name != "python":
                lines += format_requirements(name, value)
        return lines


def _specifiers(name: str, line: str) -> SpecifierSet:
    return Requirement(format_requirement(name, line)).specifier


def _pinned_release(name: str, line: str) -> str | None:
    """Returns the release that a line pins, or None.

    A bare version or a wildcard, such as `1.2` or `==1.2.*`, matches every release that starts with
    those numbers. Such a prefix counts as a pin only if it has three numbers, as in `1.2.3`.
    """
    parts = () if name.startswith(CONDA_PREFIX) else _specifiers(name, line)
    pins = (part.version.removesuffix(".*") for part in parts if part.operator == "==")
    is_prefix = line[:1].isdigit() or "*" in line
    return next((pin for pin in pins if pin.count(".") >= 2 or not is_prefix), None)


def _combine_constraints(name: str, lines: list[str]) -> str:
    """Returns one constraint, without extras, for several lines that all apply."""
    urls = [line[line.index("@") :] for line in lines if "@" in line]
    if name.startswith(CONDA_PREFIX) or (len(lines) == 1 and "[" not in lines[0]):
        return lines[0]
    if urls:
        return f" {urls[0]}"
    ranges = [_specifiers(name, line) for line in lines]
    pinned = (str(part) for allowed in ranges for part in allowed if exact_release(str(part)))
    return next(pinned, None) or ",".join(filter(None, map(str, ranges))) or ANY_VERSION


def nearest_allowed_python(settings: Settings, default: str) -> str | None:
    """Returns the Python nearest to `default` that a file's `requires-python` allows.

    Returns None if there is no such constraint, or if the constraint allows the default.
    """
    if not (constraint := settings.constraints.get("python")):
        return None
    allowed = _specifiers("python", constraint.split(LINE_SEPARATOR)[0])
    if (pinned := _pinned_release("python", str(allowed))) and pinned.count(".") == 2:
        return pinned
    candidates = [python for python in PYTHON_VERSIONS if _allows_python(constraint, python)]
    if not candidates:
        raise SettingsConflict(
            f"no Python from 3.8 on satisfies {allowed}", {"python": [minor(default)]}
        )
    if minor(default) in candidates:
        return None
    return min(candidates, key=lambda other: abs(version(other).minor - version(default).minor))


def _allows_python(constraint: str, python: str) -> bool:
    releases = [f"{python}.{patch}" for patch in range(30)] if python == minor(python) else [python]
    return any(_specifiers("python", constraint.split(LINE_SEPARATOR)[0]).filter(releases))


def python_notes(settings: Settings, python: str | None) -> Iterator[str]:
    if not (python and (constraint := settings.constraints.get("python"))):
        return
    if not _allows_python(constraint, python):
        yield (
            f"The packages require Python {constraint}, but the environment has Python {python}."
        )
    elif not (settings.python and settings.python.version):
        yield (f"Python {python} is chosen because the packages require Python {constraint}.")
