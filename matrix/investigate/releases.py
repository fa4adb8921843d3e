"""The releases of a package that an index has wheels of."""

from packaging.version import InvalidVersion, Version

from matrix.errors import MatrixError, nearest
from matrix.provision.versions.releases import releases_on_indexes


def list_releases(distribution: str, own_indexes: tuple[str, ...]) -> list[str]:
    """Oldest first, without pre-releases and withdrawn ones."""
    try:
        found = releases_on_indexes(distribution, own_indexes, usable_only=True)
    except Exception as error:
        raise MatrixError(
            f"cannot list the releases of {distribution}: {error}. Check the network."
        ) from error
    if not found:
        raise MatrixError(
            f"no index has wheels of '{distribution}'. Check its name and the network."
        )
    return [str(version) for version in found if not version.is_prerelease]


def find_release(releases: list[str], wanted: str) -> str:
    """`4.6.0` is the wheel 4.6.0.66, and `latest` the newest."""
    if wanted.lower() == "latest":
        return releases[-1]
    try:
        version = str(Version(wanted))
    except InvalidVersion:
        version = wanted
    fitting = [release for release in releases if f"{release}.".startswith(f"{version}.")]
    if not fitting:
        raise MatrixError(f"there is no release {wanted}. {nearest(wanted, releases)}")
    return version if version in fitting else fitting[-1]


def releases_between(releases: list[str], good: str, bad: str) -> list[str]:
    first, last = releases.index(good), releases.index(bad)
    if first == last:
        raise MatrixError(f"GOOD and BAD are both {good}. Name two releases.")
    return releases[first : last + 1] if first < last else releases[last : first + 1][::-1]
