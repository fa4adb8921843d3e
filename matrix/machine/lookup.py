"""From the `machine` setting to a machine, and the locks of all that a run uses."""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator

from matrix.catalogue import default_base
from matrix.docker_api.address import LOCAL_SCHEMES, find_context, remote_daemon_address
from matrix.errors import EnvironmentFailure
from matrix.machine.base import Machine
from matrix.machine.daemon import Daemon
from matrix.machine.daemon_only import DaemonOnly
from matrix.machine.here import Here
from matrix.machine.ssh import SshMachine
from matrix.machine.wsl import Distribution, WindowsOutside
from matrix.progress import Progress
from matrix.spec.launchers import IN_CONTAINER, IN_VIRTUALENV, launcher_of
from matrix.spec.settings import Settings
from matrix.spec.wsl import DISTRIBUTION, WINDOWS_OUTSIDE

HERE = Here(Daemon())


@functools.cache
def machine_at(address: str | None) -> Machine:
    if address in (None, "local"):
        return HERE
    assert address
    if address.startswith(DISTRIBUTION):
        return Distribution(address.removeprefix(DISTRIBUTION), HERE)
    if address == WINDOWS_OUTSIDE:
        return WindowsOutside(HERE.daemon)
    url, certificates = (None if "://" in address else find_context(address)) or (address, {})
    if "://" not in url or url.startswith("ssh://"):
        return SshMachine(url)
    daemon = Daemon(lambda: {"DOCKER_HOST": url, "DOCKER_CONTEXT": "", **certificates})
    # Behind a local socket is this machine, or a virtual one that shares its processor.
    return (
        Here(daemon)
        if url.startswith(LOCAL_SCHEMES)
        else DaemonOnly(address, daemon, default_base())
    )


def default_machine() -> Machine:
    """Where containers run when the spec does not say."""
    return machine_at(remote_daemon_address())


def default_daemon() -> Daemon:
    return default_machine().daemon


def machine_of(settings: Settings) -> Machine:
    return machine_at(settings.machine or launcher_of(settings).default_address())


def default_launcher(address: str | None = None) -> str:
    if not address and (chosen := os.environ.get("MATRIX_LAUNCHER")):
        return chosen
    machine = machine_at(address or remote_daemon_address())
    if isinstance(machine, Distribution):
        return IN_VIRTUALENV
    has_no_shell = bool(address) and not isinstance(machine, SshMachine) and machine is not HERE
    return IN_CONTAINER if has_no_shell or machine.daemon.exists else IN_VIRTUALENV


@contextlib.contextmanager
def locked(
    machines: Iterable[Machine], progress: Progress
) -> Iterator[dict[Machine, EnvironmentFailure]]:
    """Holds each physical machine once. Gives those that could not be reached."""
    unreached: dict[Machine, EnvironmentFailure] = {}
    ways: dict[str, list[Machine]] = {}
    for machine in dict.fromkeys(machines):
        try:
            ways.setdefault(machine.identity, []).append(machine)
        except EnvironmentFailure as failure:
            unreached[machine] = failure
    with contextlib.ExitStack() as held:
        # In one order everywhere, so that two runs never wait for each other.
        for identity in sorted(ways):
            try:
                holder = HERE if identity == HERE.identity else ways[identity][0]
                held.enter_context(holder.exclusive(progress))
            except EnvironmentFailure as failure:
                unreached |= dict.fromkeys(ways[identity], failure)
        yield unreached
