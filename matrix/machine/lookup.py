"""Finds the `Machine` for a `machine` setting, and locks all the machines that a run uses."""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator

from matrix.catalogue import default_base_image
from matrix.docker_api.address import LOCAL_SCHEMES, find_context, remote_daemon_address
from matrix.errors import EnvironmentFailure
from matrix.machine.base import Machine
from matrix.machine.daemon import DockerDaemon
from matrix.machine.daemon_only import DaemonOnlyMachine
from matrix.machine.local_machine import LocalMachine
from matrix.machine.ssh import SshMachine
from matrix.machine.wsl import WindowsHostMachine, WslMachine
from matrix.progress import Progress
from matrix.spec.launchers import DOCKER_LAUNCHER, VENV_LAUNCHER, launcher_of
from matrix.spec.settings import Settings
from matrix.spec.wsl import WINDOWS_HOST, WSL_PREFIX

LOCAL_MACHINE = LocalMachine(DockerDaemon())


@functools.cache
def machine_at(address: str | None) -> Machine:
    """Returns the machine for an SSH host, a daemon URL, a Docker context or a WSL address."""
    if address in (None, "local"):
        return LOCAL_MACHINE
    assert address
    if address.startswith(WSL_PREFIX):
        return WslMachine(address.removeprefix(WSL_PREFIX), LOCAL_MACHINE)
    if address == WINDOWS_HOST:
        return WindowsHostMachine(LOCAL_MACHINE.daemon)
    url, certificates = (None if "://" in address else find_context(address)) or (address, {})
    if "://" not in url or url.startswith("ssh://"):
        return SshMachine(url)
    daemon = DockerDaemon(lambda: {"DOCKER_HOST": url, "DOCKER_CONTEXT": "", **certificates})
    # A local socket leads to this machine, or to a virtual machine that shares its processor.
    return (
        LocalMachine(daemon)
        if url.startswith(LOCAL_SCHEMES)
        else DaemonOnlyMachine(address, daemon, default_base_image())
    )


def default_machine() -> Machine:
    """Returns the machine on which containers run when the spec does not name a machine."""
    return machine_at(remote_daemon_address())


def default_daemon() -> DockerDaemon:
    return default_machine().daemon


def machine_of(settings: Settings) -> Machine:
    return machine_at(settings.machine or launcher_of(settings).default_address())


def default_launcher(address: str | None = None) -> str:
    """Returns the launcher to use on a machine when the spec does not name a launcher."""
    if not address and (override := os.environ.get("MATRIX_LAUNCHER")):
        return override
    machine = machine_at(address or remote_daemon_address())
    if isinstance(machine, WslMachine):
        return VENV_LAUNCHER
    has_no_shell = (
        bool(address) and not isinstance(machine, SshMachine) and machine is not LOCAL_MACHINE
    )
    return DOCKER_LAUNCHER if has_no_shell or machine.daemon.exists else VENV_LAUNCHER


@contextlib.contextmanager
def lock_machines(
    machines: Iterable[Machine], progress: Progress
) -> Iterator[dict[Machine, EnvironmentFailure]]:
    """Holds the timing lock of each physical machine once.

    Yields the machines that could not be reached or locked, each with its error.
    """
    failures: dict[Machine, EnvironmentFailure] = {}
    by_identity: dict[str, list[Machine]] = {}
    for machine in dict.fromkeys(machines):
        try:
            by_identity.setdefault(machine.identity, []).append(machine)
        except EnvironmentFailure as failure:
            failures[machine] = failure
    with contextlib.ExitStack() as locks:
        # Every run takes the locks in the same order, which prevents deadlocks.
        for identity in sorted(by_identity):
            try:
                holder = (
                    LOCAL_MACHINE
                    if identity == LOCAL_MACHINE.identity
                    else by_identity[identity][0]
                )
                locks.enter_context(holder.timing_lock(progress))
            except EnvironmentFailure as failure:
                failures |= dict.fromkeys(by_identity[identity], failure)
        yield failures
