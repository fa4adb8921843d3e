"""A proxy or an index on this machine's loopback, which not every daemon's builds can reach."""

import contextlib
import urllib.parse
from collections.abc import Iterator

from matrix.errors import EnvironmentFailure
from matrix.machine.daemon import Daemon
from matrix.provision import network


def route_to_loopback(daemon: Daemon) -> str | None:
    """A desktop daemon's host network is its virtual machine's, which has this name for ours."""
    return "host.docker.internal" if daemon.is_desktop else None


def _host_and_port(address: str) -> str:
    place = urllib.parse.urlsplit(address if "://" in address else f"//{address}").netloc
    return place.rpartition("@")[2]


@contextlib.contextmanager
def naming_loopback(daemon: Daemon, own_indexes: tuple[str, ...]) -> Iterator[None]:
    """Adds the likely cause to a build that failed to connect."""
    try:
        yield
    except EnvironmentFailure as failure:
        places = dict.fromkeys(map(_host_and_port, network.on_loopback(own_indexes)))
        said = f"{failure} {failure.log}".lower()
        if not places or not any(sign in said for sign in ("connection refused", "not connect")):
            raise
        raise EnvironmentFailure(
            f"{str(failure).rstrip('.')}. The build was to use {', '.join(places)}, on this "
            "machine's loopback, which a remote or rootless daemon cannot reach. Check that it "
            "listens, or name it by an address that the daemon can reach.",
            failure.log,
        ) from failure
