"""Chooses versions of Python and NumPy that are compatible with the wheels of the runtimes."""

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from matrix.catalogue import entry_for, load_catalogue, minor, version
from matrix.errors import SettingsConflict
from matrix.requirements import ANY_VERSION, exact_release, format_requirement

# One release of NumPy 2 and one of NumPy 1, which is where the needs of the runtimes differ.
_NUMPY_SAMPLES = ("2.2.6", "1.26.4")
_LAST_PYTHON_OF_NUMPY_1 = "3.12"


def _specifiers(constraint: str | None) -> SpecifierSet:
    """Parses a version range. Anything else, such as a URL, allows every version."""
    try:
        return SpecifierSet(constraint or "")
    except InvalidSpecifier:
        return SpecifierSet()


def _allows_any_release(allowed: SpecifierSet) -> bool:
    """Returns whether any release is in the range.

    Testing at and just after each bound is enough.
    """
    bounds = [
        version(part.version.removesuffix(".*")) for part in allowed if part.operator != "==="
    ]
    near = [str(bound) for bound in bounds] + [f"{bound.base_version}.1" for bound in bounds]
    return any(allowed.filter([*_NUMPY_SAMPLES, "1.0", *near]))


def numpy_requirement(pinned: str | None, allowed: str) -> str:
    """Returns the requirement for NumPy.

    A loose constraint, such as a bare `numpy` in a requirements file, is narrowed to `allowed`.
    """
    if pinned in (None, "", ANY_VERSION, "latest"):
        return format_requirement("numpy", allowed or ANY_VERSION)
    is_range = _specifiers(pinned) and not exact_release(pinned)
    return format_requirement(
        "numpy", f"{pinned},{allowed}" if is_range and allowed else str(pinned)
    )


def is_numpy_1(numpy: str) -> bool:
    return not _allows_any_release(_specifiers(numpy.removeprefix("numpy")) & ">=2")


def numpy_range(runtimes: dict[str, str | None], pinned: str | None, python: str | None) -> str:
    """Returns the range of NumPy that all the runtimes accept, or raises a SettingsConflict.

    `runtimes` maps each runtime that comes as a wheel to its release, or to None if that is
    unknown.
    """
    needs = {
        f"{name} {release}": need
        for name, release in runtimes.items()
        if (need := entry_for(load_catalogue()[name]["numpy"], release))
        # On Python 3.8 every wheel accepts NumPy 1.
        and not (python and minor(python) == "3.8")
    }
    allowed = SpecifierSet(",".join(needs.values()))
    candidates = list(allowed.filter(_NUMPY_SAMPLES))
    reasons = " and ".join(f"{runtime} needs numpy{need}" for runtime, need in needs.items())
    if not candidates:
        # In the catalogue, only OpenCV 4.12 and later require NumPy 2, so the fix is OpenCV 4.11.
        raise SettingsConflict(reasons, {"opencv": ["4.11.0"]})
    release = exact_release(pinned)
    is_compatible = (
        allowed.contains(release) if release else _allows_any_release(allowed & _specifiers(pinned))
    )
    if needs and not is_compatible:
        raise SettingsConflict(
            f"{reasons}, not {release or pinned}", {"packages.numpy": candidates}
        )
    return str(allowed)


def has_wheel(runtime: str, release: str, python: str | None) -> bool:
    first, last = entry_for(load_catalogue()[runtime]["python"], release)
    return not python or version(first) <= version(minor(python)) <= version(last)


def choose_python(
    runtimes: dict[str, str | None], numpy_1: bool, requested: str | None, default: str
) -> str | None:
    """Returns the Python version to install, or None if the default version works."""
    python_ranges = {
        f"{name} {release}": span
        for name, release in runtimes.items()
        if (span := entry_for(load_catalogue()[name]["python"], release))
    }
    if numpy_1:
        python_ranges["NumPy 1"] = ["3.8", _LAST_PYTHON_OF_NUMPY_1]
    lowest = max((span[0] for span in python_ranges.values()), key=version, default="3.8")
    highest = min((span[1] for span in python_ranges.values()), key=version, default="3.99")
    if version(lowest) > version(highest):
        raise SettingsConflict(
            f"no Python has wheels of both {' and '.join(python_ranges)}", {}, "a newer opencv"
        )
    preferred = minor(requested or default)
    nearest = min(max(preferred, lowest, key=version), highest, key=version)
    if nearest == preferred:
        return requested
    if requested:
        without_wheel = next(
            name
            for name, (first, last) in python_ranges.items()
            if not version(first) <= version(preferred) <= version(last)
        )
        raise SettingsConflict(
            f"{without_wheel} has no wheel for Python {requested}", {"python": [nearest]}
        )
    return nearest
