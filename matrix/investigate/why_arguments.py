"""Turns the FAST and SLOW arguments of `matrix why` into the settings of an environment."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matrix import secrets
from matrix.errors import EnvironmentFailure, MatrixError, did_you_mean
from matrix.machine.daemon import daemon_errors
from matrix.machine.lookup import default_daemon
from matrix.spec.assignments import ASSIGNMENT, parse_settings, split_assignments
from matrix.spec.deployments import read_deployment
from matrix.spec.deployments.compose import split_service
from matrix.spec.deployments.compose_files import find_compose_project
from matrix.spec.deployments.kubernetes import (
    is_manifest,
    needs_rendering,
    split_manifest_reference,
)
from matrix.spec.deployments.run_command import has_docker_run
from matrix.spec.flat_settings import display_value
from matrix.spec.git.repository import repository_of
from matrix.spec.launchers import DOCKER_LAUNCHER, HOST_LAUNCHER, VENV_LAUNCHER
from matrix.spec.package_files import split_extras
from matrix.spec.project import find_python_in, is_dockerfile, lists_packages
from matrix.spec.values import PYTHON

COMMIT_PREFIX = "git:"
ACCEPTED_ARGUMENTS = (
    "a Python or a virtualenv's folder, an image, a Dockerfile, a compose file, a Kubernetes "
    "manifest, a running container, a quoted `docker run` line, a requirements or lock file, "
    "git:REF, or KEY=VALUE"
)


@dataclass(frozen=True)
class WhyArgument:
    """One argument, as an environment name and settings."""

    name: str
    settings: dict[str, Any]
    # The argument is KEY=VALUE, which only changes the settings of another environment.
    is_change: bool = False


def _compose(text: str) -> WhyArgument:
    deployment = read_deployment("compose", text, Path.cwd())
    return WhyArgument(f"{deployment.name} ({deployment.title})", {"compose": text})


def _kubernetes(text: str) -> WhyArgument:
    deployment = read_deployment("kubernetes", text, Path.cwd())
    return WhyArgument(f"{deployment.name} ({deployment.title})", {"kubernetes": text})


def _is_compose_project(path: str) -> bool:
    """Returns whether a path is a compose project. IMAGE:TAG can look like FOLDER:SERVICE."""
    return os.path.isfile(path) or ("/" in path and bool(find_compose_project(Path(path))))


def _host(name: str, python: str) -> WhyArgument:
    return WhyArgument(name, {"launcher": HOST_LAUNCHER, "interpreter": python})


def _from_folder(text: str, path: Path) -> WhyArgument:
    if python := find_python_in(path):
        return _host(text.rstrip("/\\"), str(python))
    if compose := find_compose_project(path):
        return _compose(str(compose))
    if (path / "Dockerfile").is_file():
        return _from_file(str(path / "Dockerfile"), path / "Dockerfile")
    if needs_rendering(path):
        return _kubernetes(text)
    raise MatrixError(
        f"{text} holds no Python, compose file or Dockerfile. Name {ACCEPTED_ARGUMENTS}."
    )


def _from_file(text: str, path: Path) -> WhyArgument:
    suffix = path.suffix.lower()
    if is_dockerfile(path):
        return WhyArgument(text, {"launcher": DOCKER_LAUNCHER, "dockerfile": text})
    if lists_packages(path):
        return WhyArgument(text, {"launcher": VENV_LAUNCHER, "packages": text})
    if suffix in (".yml", ".yaml"):
        return _compose(text)
    if PYTHON.search(path.name):
        return _host(text, text if os.path.dirname(text) else f"./{text}")
    position = {".py": "after --, as in `-- python app.py`", ".onnx": "after --model"}.get(suffix)
    raise MatrixError(
        f"{text} is not an environment. "
        + (f"The file belongs {position}. " if position else "")
        + f"Name {ACCEPTED_ARGUMENTS}."
    )


def _from_docker(text: str) -> WhyArgument | None:
    daemon = default_daemon()
    if not re.fullmatch(r"\w[\w./:@-]*", text):
        return None
    if daemon.is_reachable:
        with daemon_errors("look for containers and images"):
            for container in daemon.api.containers():
                matches_id = len(text) >= 6 and container["Id"].startswith(text)
                if f"/{text}" in container["Names"] or matches_id:
                    return WhyArgument(text, {"container": text})
            if text == text.lower() and daemon.find_image(text):
                return WhyArgument(text, {"launcher": DOCKER_LAUNCHER, "image": text})
            if any(
                f"/{text}" in container["Names"] for container in daemon.api.containers(all=True)
            ):
                return WhyArgument(text, {"container": text})
    # An image that must be pulled needs a tag. Otherwise any typing mistake would start a pull.
    is_file = re.search(r"\.(ya?ml|txt|toml|lock)(:|$)", text)
    is_tagged = re.search(r"[:@][^/]+$", text) and not is_file
    return WhyArgument(text, {"launcher": DOCKER_LAUNCHER, "image": text}) if is_tagged else None


def _changes(text: str) -> WhyArgument:
    settings = parse_settings(split_assignments(text))
    for key, value in settings.items():
        if key.startswith("env.") and isinstance(value, str):
            secrets.register_variable_secrets(key[4:], value)
    names = (f"{k.removeprefix('env.')}={display_value(k, v)}" for k, v in settings.items())
    return WhyArgument(",".join(names), settings, is_change=True)


def _names_a_commit(text: str) -> bool:
    try:
        return bool(repository_of(Path.cwd()).find_commit(text))
    except MatrixError:
        return False


def parse_why_argument(text: str) -> WhyArgument:
    """Works out what kind of environment an argument names, and returns its settings."""
    if text.lower().startswith(COMMIT_PREFIX):
        return WhyArgument(text, {"git": text[len(COMMIT_PREFIX) :]})
    path = Path(os.path.expanduser(text))
    # Variables may precede a `docker run` line. A lowercase KEY= is a setting that holds such a
    # line.
    if has_docker_run(text) and not re.match(r"[a-z][\w./-]*=", text):
        return WhyArgument(
            read_deployment("docker_run", text, Path.cwd()).name, {"docker_run": text}
        )
    if is_manifest(Path(split_manifest_reference(os.path.expanduser(text))[0])):
        return _kubernetes(text)
    if text and os.path.exists(path):
        return _from_folder(text, path) if path.is_dir() else _from_file(text, path)
    if os.path.isfile(package_file := split_extras(text)[0]) and lists_packages(Path(package_file)):
        return _from_file(text, Path(package_file))
    if ASSIGNMENT.fullmatch(text):
        return _changes(text)
    if _is_compose_project(split_service(text)[0]):
        return _compose(text)
    if PYTHON.search(text) and shutil.which(text):
        return _host(text, text)
    try:
        if argument := _from_docker(text):
            return argument
    except EnvironmentFailure as failure:
        raise MatrixError(str(failure)) from failure
    if _names_a_commit(text):
        raise MatrixError(
            f"'{text}' is not a file or folder. To measure the commit of that name, write "
            f"{COMMIT_PREFIX}{text}."
        )
    neighbours = os.listdir(path.parent) if os.path.isdir(path.parent) else ()
    hint = did_you_mean(path.name, neighbours, prefix=os.path.join(os.path.dirname(text), ""))
    docker = (
        "no image or container has that name"
        if default_daemon().is_reachable
        else "Docker does not answer"
    )
    raise MatrixError(
        f"'{text.partition(' ')[0]}' is not a file or folder, and {docker}. "
        + (f"{hint} " if hint else "")
        + f"Name {ACCEPTED_ARGUMENTS}."
    )
