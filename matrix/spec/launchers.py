"""What each launcher can do. Its file in launch/launchers starts it."""

from dataclasses import dataclass

from matrix.spec.traits import Trait


@dataclass(frozen=True)
class Launcher:
    title: str
    # It needs a Docker daemon, and has files and variables of its own.
    in_container: bool
    # matrix builds what it runs.
    builds: bool
    # Settings that it ignores when they are inherited, by trait and by name, and why.
    ignored_traits: tuple[Trait, ...] = ()
    ignored: tuple[str, ...] = ()
    reason: str = ""


IN_CONTAINER, IN_VIRTUALENV, AS_IT_IS = "docker", "venv", "host"
LAUNCHERS = {
    IN_CONTAINER: Launcher(
        "Docker",
        in_container=True,
        builds=True,
        ignored=("interpreter",),
        reason="it needs launcher: host or venv, or your own image",
    ),
    IN_VIRTUALENV: Launcher(
        "virtualenv",
        in_container=False,
        builds=True,
        ignored=("base",),
        reason="it needs Docker. Use launcher: docker",
    ),
    AS_IT_IS: Launcher(
        "host",
        in_container=False,
        builds=False,
        ignored_traits=(Trait.INSTALLS, Trait.CONTAINER),
        reason="a host environment is used as it is. Use launcher: venv or docker",
    ),
}


def launcher_named(name: object) -> Launcher:
    """For a leaf that is not yet checked. An unknown name is refused when it is parsed."""
    return LAUNCHERS.get(str(name).lower(), LAUNCHERS[IN_CONTAINER])


def launcher_title(name: str) -> str:
    """Stored results may name a launcher that this release lacks."""
    return LAUNCHERS[name].title if name in LAUNCHERS else name
