"""Reads deployments: a Compose service, a Kubernetes manifest, a `docker run` line or a container.

Each deployment expands to ordinary settings.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matrix.errors import MatrixError
from matrix.spec.deployments import compose, docker_run
from matrix.spec.deployments.base import Deployment
from matrix.spec.deployments.compose import read_compose
from matrix.spec.deployments.container import read_container
from matrix.spec.deployments.docker_run import read_docker_run
from matrix.spec.deployments.kubernetes import read_kubernetes
from matrix.spec.document import error_at


@dataclass(frozen=True)
class DeploymentFormat:
    """One spec key that names a deployment, with the function that reads its value."""

    description: str
    # The function takes the setting's value and the spec's folder.
    read: Callable[[Any, Path], Deployment]


DEPLOYMENTS = {
    "compose": DeploymentFormat(
        "A Compose file or folder, optionally followed by `:SERVICE`, or a list of Compose files.",
        read_compose,
    ),
    "kubernetes": DeploymentFormat(
        "A Kubernetes manifest, optionally followed by `:NAME` to choose a container.",
        read_kubernetes,
    ),
    "docker_run": DeploymentFormat("A `docker run` line.", read_docker_run),
    "container": DeploymentFormat(
        "The name of an existing container. matrix only inspects the container.", read_container
    ),
}


def read_deployment(key: str, value: Any, folder: Path) -> Deployment:
    try:
        deployment = DEPLOYMENTS[key.lower()].read(value, folder)
    except MatrixError as error:
        raise error_at(key, f"{key.lower()}: {error}") from error
    deployment.format, deployment.reference = key.lower(), value
    return deployment


def setting_for_docker_term(word: str) -> str | None:
    """Returns the setting that corresponds to a Compose key or a `docker run` flag, if any."""
    terms = (*compose.COMPOSE_KEYS.items(), *docker_run.FLAGS.items())
    normalized = word.lower().replace("_", "-").lstrip("-")
    return next(
        (name for name, term in terms if term.replace("_", "-").lstrip("-") == normalized), None
    )
