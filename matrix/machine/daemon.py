"""Connects to a Docker daemon or a Podman service, and reports what the daemon supports."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from matrix.docker_api.address import default_daemon_variables
from matrix.docker_api.errors import DaemonError, NoDaemonError, PipeError, root_cause
from matrix.errors import EnvironmentFailure
from matrix.machine import reaper
from matrix.machine.cache_and_lock import lock_identity

DOCKER_LABEL = "io.repro-matrix"


@contextlib.contextmanager
def daemon_errors(action: str) -> Iterator[None]:
    """Converts SDK errors to an EnvironmentFailure: "Docker could not `action`: ..."."""
    import docker
    import urllib3

    try:
        yield
    except docker.errors.APIError as error:
        raise EnvironmentFailure(f"Docker could not {action}: {error.explanation}") from error
    except (
        docker.errors.DockerException,
        urllib3.exceptions.HTTPError,
        OSError,
        PipeError,
    ) as error:
        raise EnvironmentFailure(f"Docker could not {action}: {root_cause(error)}") from error


class DockerDaemon:
    """A connection to a Docker daemon or a Podman service, which is opened on first use."""

    def __init__(self, locate: Callable[[], dict[str, str]] = default_daemon_variables) -> None:
        """`locate` returns the variables that point the `docker` command at this daemon."""
        self._locate = locate

    @functools.cached_property
    def variables(self) -> dict[str, str]:
        return self._locate()

    @functools.cached_property
    def _connection(self) -> tuple[Any, dict[str, Any]] | DaemonError:
        from matrix.docker_api.client import open_client

        try:
            return open_client({**os.environ, **self.variables})
        except DaemonError as error:
            return error
        except EnvironmentFailure as failure:
            # `locate` found no daemon on the machine.
            return NoDaemonError(*str(failure).partition(". ")[::2])

    @property
    def connection_error(self) -> DaemonError | None:
        """The reason why the daemon cannot be used, or None if the connection works."""
        return self._connection if isinstance(self._connection, DaemonError) else None

    @property
    def is_reachable(self) -> bool:
        return not self.connection_error

    @property
    def exists(self) -> bool:
        """Whether a daemon exists, even a broken one.

        A broken daemon must be reported, not silently replaced by virtualenvs.
        """
        return not isinstance(self.connection_error, NoDaemonError)

    def _require_connection(self) -> tuple[Any, dict[str, Any]]:
        if isinstance(self._connection, DaemonError):
            raise self._connection
        return self._connection

    @property
    def client(self) -> Any:
        return self._require_connection()[0]

    @property
    def api(self) -> Any:
        return self.client.api

    @functools.cached_property
    def reaper_label(self) -> dict[str, str]:
        """The label that marks a container or volume for removal if this process is killed."""
        return reaper.start_reaper(self.variables)

    @property
    def components(self) -> dict[str, str]:
        """The version of each component of the daemon, such as runc, by name."""
        parts = self._require_connection()[1].get("Components") or ()
        return {part["Name"]: part.get("Version", "") for part in parts}

    @property
    def is_podman(self) -> bool:
        return any("podman" in name.lower() for name in self.components)

    @property
    def architecture(self) -> str:
        """The daemon's CPU architecture as image manifests name it, such as amd64."""
        return str(self._require_connection()[1]["Arch"])

    @functools.cached_property
    def info(self) -> dict[str, Any]:
        return dict(self.api.info())

    @property
    def is_snap(self) -> bool:
        return str(self.info.get("DockerRootDir")).startswith("/var/snap/")

    @property
    def is_rootless(self) -> bool:
        return any("rootless" in option for option in self.info.get("SecurityOptions") or ())

    @property
    def has_cgroups(self) -> bool:
        """Whether the daemon can enforce resource limits.

        Without cgroups, a daemon accepts a limit and ignores it, sometimes without a warning.
        """
        is_rootless_on_v1 = self.is_rootless and self.info.get("CgroupVersion") == "1"
        return self.info.get("CgroupDriver") != "none" and not is_rootless_on_v1

    @property
    def is_desktop(self) -> bool:
        """Whether the daemon runs in a local virtual machine, as with Docker Desktop or colima."""
        is_local = self.variables["DOCKER_HOST"].startswith(("unix:", "npipe:"))
        is_docker_desktop = "Docker Desktop" in self.info.get("OperatingSystem", "")
        return is_docker_desktop or (is_local and sys.platform != "linux")

    def now(self) -> float:
        """Returns the time on the daemon's clock.

        The clock of a virtual machine that has slept can be hours behind the local clock.
        """
        return datetime.fromisoformat(self.api.info()["SystemTime"]).timestamp()

    def find_image(self, name: str) -> Any | None:
        import docker

        try:
            return self.client.images.get(name)
        except docker.errors.NotFound:
            return None


def run_labels(daemon: DockerDaemon) -> dict[str, str]:
    """Returns the labels by which cleanup finds the containers of this run."""
    return {DOCKER_LABEL: "run", f"{DOCKER_LABEL}.lock": lock_identity(), **daemon.reaper_label}


def same_lock_filter() -> dict[str, str]:
    """Returns a Docker filter for containers that were started under this process's timing lock.

    Containers of another lock may belong to a run that is still in progress.
    """
    return {"label": f"{DOCKER_LABEL}.lock={lock_identity()}"}
