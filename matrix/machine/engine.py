"""The connection to a Docker engine."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from matrix.errors import EnvironmentFailure

LABEL = "io.repro-matrix"
_PING_SECONDS = 5
_REQUEST_SECONDS = 600


@functools.cache
def _connect() -> Any:
    """A client, or the reason why there is none."""
    import docker

    try:
        version = docker.from_env(timeout=_PING_SECONDS).api.api_version
        return docker.from_env(version=version, timeout=_REQUEST_SECONDS, max_pool_size=32)
    except (docker.errors.DockerException, OSError) as error:
        return "permission denied" if "Permission" in str(error) else "nothing is listening"


def engine_answers() -> bool:
    return not isinstance(_connect(), str)


def default_launcher() -> str:
    return "docker" if engine_answers() else "venv"


def client() -> Any:
    if not engine_answers():
        raise EnvironmentFailure(
            f"no Docker engine answers ({_connect()}). Start one, set DOCKER_HOST, "
            "or use launcher: venv."
        )
    return _connect()


@contextlib.contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    import docker
    import urllib3

    try:
        yield
    except docker.errors.APIError as error:
        raise EnvironmentFailure(f"Docker could not {doing}: {error.explanation}") from error
    except (docker.errors.DockerException, urllib3.exceptions.HTTPError, OSError) as error:
        raise EnvironmentFailure(f"Docker could not {doing}: {error}") from error


def find_image(name: str) -> Any | None:
    import docker

    try:
        return client().images.get(name)
    except docker.errors.NotFound:
        return None


@functools.cache
def is_podman() -> bool:
    return any(
        "podman" in part["Name"].lower() for part in client().version().get("Components", [])
    )
