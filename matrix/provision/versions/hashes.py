"""Selects the package hashes from the spec that apply to what an environment installs."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from matrix.machine.file_set import store_in_cache
from matrix.provision.versions.markers import evaluate_marker
from matrix.requirements import HASH_OPTION
from matrix.spec.annotated_string import abbreviate_list
from matrix.spec.settings import Settings


def _pinned_releases(requirement: Requirement) -> set[str]:
    """Returns the releases or the URL that a requirement is pinned to.

    A trailing ".*" is removed, because matrix passes `1.26.4` to the installer as `1.26.4.*`.
    """
    pins = (part for part in requirement.specifier if part.operator in ("==", "==="))
    return (
        {requirement.url} if requirement.url else {part.version.removesuffix(".*") for part in pins}
    )


def _parse_requirements(words: Iterable[str]) -> Iterable[Requirement]:
    for word in dict.fromkeys(words):
        with contextlib.suppress(InvalidRequirement):
            yield Requirement(word)


@dataclass
class PackageHashes:
    """Hashes in the form of constraints, which the installer verifies but which install nothing.

    A hash belongs to one release, so the hash is included only if that release is requested.
    """

    # The lines of the constraints file, by package name.
    lines: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def write_constraints_file(self, only: str | None = None) -> str | None:
        """Writes the hashes of all packages, or of `only`.

        Returns the path, or None if there are none.
        """
        lines = [
            line
            for name, package_lines in self.lines.items()
            if only in (None, name)
            for line in package_lines
        ]
        name = f"{only}-hashes.txt" if only else "hashes.txt"
        return str(store_in_cache(name, "\n".join(lines).encode()).path) if lines else None


def hashes_for(
    settings: Settings, python: str | None, installed: list[str], constraints: Iterable[str] = ()
) -> PackageHashes:
    """Returns the hashes that apply, with a note about the packages that have no hash.

    `installed` and `constraints` are arguments for the installer. Options among them are ignored.
    """
    listed: dict[str, list[tuple[Requirement, str]]] = {}
    for line in (line for lines in settings.hashes.values() for line in lines):
        release, _, digests = line.partition(HASH_OPTION)
        hashed = Requirement(release)
        listed.setdefault(canonicalize_name(hashed.name), []).append(
            (hashed, HASH_OPTION + digests)
        )
    if not listed:
        return PackageHashes()
    hashes, installed_names, verified = PackageHashes(), dict[str, None](), set[str]()
    for requirement in _parse_requirements([*installed, *constraints]):
        name = canonicalize_name(requirement.name)
        for hashed, digests in listed.get(name, ()):
            if _pinned_releases(hashed) & _pinned_releases(requirement):
                marker = " and ".join(f"({m})" for m in (requirement.marker, hashed.marker) if m)
                release = f"{name} @ {hashed.url}" if hashed.url else f"{name}{hashed.specifier}"
                line = release + (f" ; {marker}" if marker else "") + digests
                hashes.lines[name] = list(dict.fromkeys([*hashes.lines.get(name, ()), line]))
                verified |= (
                    {name} if evaluate_marker(marker, settings, python) is not False else set()
                )
    for requirement in _parse_requirements(installed):
        if evaluate_marker(str(requirement.marker or ""), settings, python) is not False:
            installed_names[canonicalize_name(requirement.name)] = None
    if unverified := [name for name in installed_names if name not in verified]:
        hashes.notes.append(
            "These packages are not verified, because no hash is listed for the installed "
            f"release: {abbreviate_list(unverified)}."
        )
    return hashes
