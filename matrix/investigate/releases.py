"""Lists the releases that a bisection can try, and builds the environment for each release."""

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from matrix.engines import ENGINES, PYTHON_ENGINES, engine_of_distribution
from matrix.engines.base import Engine
from matrix.errors import MatrixError, suggest_or_list_choices
from matrix.investigate.history import History
from matrix.provision.versions.releases import releases_on_indexes
from matrix.requirements import looks_like_file_name
from matrix.spec.environment import Environment
from matrix.spec.flat_settings import top_level_setting
from matrix.spec.settings import Settings
from matrix.workload import npm


def list_releases(distribution: str, extra_indexes: tuple[str, ...]) -> list[str]:
    """Returns the releases, oldest first, without pre-releases and yanked releases."""
    try:
        versions = releases_on_indexes(distribution, extra_indexes, usable_only=True)
    except Exception as error:
        raise MatrixError(
            f"cannot list the releases of {distribution}: {error}. Check the network."
        ) from error
    if not versions:
        raise MatrixError(
            f"no index has wheels of '{distribution}'. Check the package name and the network."
        )
    return [str(version) for version in versions if not version.is_prerelease]


def find_release(releases: list[str], requested: str) -> str:
    """Returns the matching release: `4.6.0` matches 4.6.0.66, and `latest` is the newest."""
    if requested.lower() == "latest":
        return releases[-1]
    try:
        version = str(Version(requested))
    except InvalidVersion:
        version = requested
    fitting = [release for release in releases if f"{release}.".startswith(f"{version}.")]
    if not fitting:
        raise MatrixError(
            f"there is no release {requested}. {suggest_or_list_choices(requested, releases)}"
        )
    return version if version in fitting else fitting[-1]


def releases_between(releases: list[str], good: str, bad: str) -> list[str]:
    first, last = releases.index(good), releases.index(bad)
    if first == last:
        raise MatrixError(f"GOOD and BAD are both {good}. Name two releases.")
    return releases[first : last + 1] if first < last else releases[last : first + 1][::-1]


def _never_loaded_error(settings: Settings, package: str, engine: Engine) -> MatrixError:
    return MatrixError(
        f"{settings.engine} never loads {package}. Set `engine: {engine.name}` in the spec."
    )


class PackageReleases(History):
    """The releases of one package, and the same environment with each release installed."""

    kind = "release"
    distribution: str
    # The keys that are removed because they would override the varied version.
    _removed: dict[str, None]

    def __init__(self, environment: Environment, package: str, good: str, bad: str) -> None:
        if looks_like_file_name(package):
            raise MatrixError(f"{package} looks like a file. Name one package, such as numpy.")
        self._environment = environment
        self.package = str(canonicalize_name(package))
        engine = ENGINES.get(self.package)
        self.all = (
            self._npm_releases(engine) if engine and engine.in_browser else self._wheel_releases()
        )
        self.in_range = releases_between(
            self.all, find_release(self.all, good), find_release(self.all, bad)
        )
        self.newest = self.all[-1]
        self.set_sequence(self.in_range)

    def _npm_releases(self, engine: Engine) -> list[str]:
        settings = self._environment.settings
        library = engine.npm_library(settings)
        if not library or not engine.is_chosen(settings):
            raise _never_loaded_error(settings, self.package, engine)
        self.distribution, self._version_key, self._removed = (
            next(iter(library.files)),
            engine.name,
            {},
        )
        return npm.list_releases(self.distribution)

    def _wheel_releases(self) -> list[str]:
        environment, settings, name = self._environment, self._environment.settings, self.package
        named = PYTHON_ENGINES.get(name)
        self.distribution = named.distribution(settings) if named else name
        runtime = engine_of_distribution(self.distribution)
        has_own_code = settings.user_work or settings.stages
        if runtime and not runtime.is_chosen(settings) and not has_own_code:
            raise _never_loaded_error(settings, name, runtime)
        self._version_key = name if named else f"packages.{name}"
        if environment.is_prebuilt:
            self._version_key = f"overlay.{self.distribution}"
        # A runtime's setting would override the version of the package that is varied.
        replaced = runtime.name if runtime and self._version_key.startswith("packages.") else None
        self._removed = {
            key: None for key in environment.flat_settings if top_level_setting(key) == replaced
        }
        runtime_index = settings.release_of(name).index if named else None
        return list_releases(self.distribution, (*filter(None, [runtime_index]), *settings.indexes))

    def environment_at(self, version: str) -> Environment:
        changes = {
            **self._removed,
            "engine": self._environment.settings.engine,
            self._version_key: version,
        }
        return self._environment.with_changes(f"{self.package}={version}", changes)
