"""The connection to a Docker daemon, or to Podman's service."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

from matrix.errors import EnvironmentFailure
from matrix.machine import janitor
from matrix.machine.local import lock_identity

LABEL = "io.repro-matrix"
_PING_SECONDS = 5
_REQUEST_SECONDS = 600


@contextlib.contextmanager
def daemon_errors(doing: str) -> Iterator[None]:
    import docker
    import urllib3

    try:
        yield
    except docker.errors.APIError as error:
        raise EnvironmentFailure(f"Docker could not {doing}: {error.explanation}") from error
    except (docker.errors.DockerException, urllib3.exceptions.HTTPError, OSError) as error:
        raise EnvironmentFailure(f"Docker could not {doing}: {error}") from error


class Daemon:
    def __init__(self, locate: Callable[[], dict[str, str]] = dict) -> None:
        """`locate` gives the variables that point the `docker` command at this daemon."""
        self._locate = locate

    @functools.cached_property
    def variables(self) -> dict[str, str]:
        return self._locate()

    @functools.cached_property
    def _connection(self) -> Any:
        """A client, or the reason why there is none."""
        import docker

        connect = functools.partial(docker.from_env, environment={**os.environ, **self.variables})
        try:
            version = connect(timeout=_PING_SECONDS).api.api_version
            return connect(version=version, timeout=_REQUEST_SECONDS, max_pool_size=32)
        except (docker.errors.DockerException, OSError) as error:
            return "permission denied" if "Permission" in str(error) else "nothing is listening"

    @property
    def answers(self) -> bool:
        with contextlib.suppress(EnvironmentFailure):
            return not isinstance(self._connection, str)
        return False

    @property
    def client(self) -> Any:
        if isinstance(self._connection, str):
            address = self.variables.get("DOCKER_HOST")
            where, how = (
                (f" at {address}", "check `machine`") if address else ("", "set DOCKER_HOST")
            )
            raise EnvironmentFailure(
                f"no Docker daemon answers{where} ({self._connection}). Start one, {how}, "
                "or use launcher: venv."
            )
        return self._connection

    @property
    def api(self) -> Any:
        return self.client.api

    @functools.cached_property
    def janitor_label(self) -> dict[str, str]:
        return janitor.start(self.variables)

    @functools.cached_property
    def is_podman(self) -> bool:
        parts = self.client.version().get("Components", [])
        return any("podman" in part["Name"].lower() for part in parts)

    def find_image(self, name: str) -> Any | None:
        import docker

        try:
            return self.client.images.get(name)
        except docker.errors.NotFound:
            return None


def run_labels(daemon: Daemon) -> dict[str, str]:
    return {LABEL: "run", f"{LABEL}.lock": lock_identity(), **daemon.janitor_label}


def sharing_our_lock() -> dict[str, str]:
    """A filter. Another lock's containers may belong to a run that is going on."""
    return {"label": f"{LABEL}.lock={lock_identity()}"}
