"""The table of launchers. Other code calls a launcher's methods and does not test its name."""

from matrix.spec.launchers.base import Launcher
from matrix.spec.launchers.docker import DockerLauncher
from matrix.spec.launchers.host import HostLauncher
from matrix.spec.launchers.venv import VenvLauncher
from matrix.spec.settings import Settings

DOCKER_LAUNCHER, VENV_LAUNCHER, HOST_LAUNCHER = (
    DockerLauncher.name,
    VenvLauncher.name,
    HostLauncher.name,
)
LAUNCHERS: dict[str, Launcher] = {
    launcher.name: launcher for launcher in (DockerLauncher(), VenvLauncher(), HostLauncher())
}


def launcher_of(settings: Settings) -> Launcher:
    return LAUNCHERS[settings.launcher]


def launcher_named(name: object) -> Launcher:
    """Returns the launcher for a value that is not yet validated.

    An unknown name gives the Docker launcher here, and is refused later when the settings are
    parsed.
    """
    return LAUNCHERS.get(str(name).lower(), LAUNCHERS[DOCKER_LAUNCHER])


def launcher_title(name: str) -> str:
    """Returns a launcher's title, or the name itself if stored results name an unknown launcher."""
    return LAUNCHERS[name].title if name in LAUNCHERS else name
