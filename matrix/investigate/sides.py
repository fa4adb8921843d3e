"""FAST and SLOW of `matrix why`: from whatever the user has to an environment's settings."""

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
from matrix.spec.assignments import ASSIGNMENT, assignments_in, settings_in
from matrix.spec.deployments import read_deployment
from matrix.spec.deployments.compose import split_service
from matrix.spec.deployments.compose_files import project_in
from matrix.spec.deployments.run_command import has_docker_run
from matrix.spec.launchers import AS_IT_IS, IN_CONTAINER, IN_VIRTUALENV
from matrix.spec.leaves import shown
from matrix.spec.package_files import split_choice
from matrix.spec.values import PYTHON
from matrix.workload.project import is_dockerfile, lists_packages, python_in

KINDS = (
    "a Python or a virtualenv's folder, an image, a Dockerfile, a compose file, a running "
    "container, a quoted `docker run` line, a file of packages, or KEY=VALUE"
)


@dataclass(frozen=True)
class Side:
    name: str
    settings: dict[str, Any]
    # Its settings only change those of some other environment.
    is_change: bool = False


def _compose(text: str) -> Side:
    found = read_deployment("compose", text, Path.cwd())
    return Side(f"{found.name} ({found.title})", {"compose": text})


def _is_a_project(path: str) -> bool:
    """An image and its tag may look like a folder and a service."""
    return os.path.isfile(path) or ("/" in path and bool(project_in(Path(path))))


def _host(name: str, python: str) -> Side:
    return Side(name, {"launcher": AS_IT_IS, "interpreter": python})


def _of_a_folder(text: str, path: Path) -> Side:
    if python := python_in(path):
        return _host(text.rstrip("/\\"), str(python))
    if compose := project_in(path):
        return _compose(str(compose))
    if (path / "Dockerfile").is_file():
        return _of_a_file(str(path / "Dockerfile"), path / "Dockerfile")
    raise MatrixError(f"{text} holds no Python, compose file or Dockerfile. Name {KINDS}.")


def _of_a_file(text: str, path: Path) -> Side:
    suffix = path.suffix.lower()
    if is_dockerfile(path):
        return Side(text, {"launcher": IN_CONTAINER, "dockerfile": text})
    if lists_packages(path):
        return Side(text, {"launcher": IN_VIRTUALENV, "packages": text})
    if suffix in (".yml", ".yaml"):
        return _compose(text)
    if PYTHON.search(path.name):
        return _host(text, text if os.path.dirname(text) else f"./{text}")
    work = {".py": "after --, as in `-- python app.py`", ".onnx": "after --model"}.get(suffix)
    raise MatrixError(
        f"{text} is no environment. " + (f"It goes {work}. " if work else "") + f"Name {KINDS}."
    )


def _in_docker(text: str) -> Side | None:
    daemon = default_daemon()
    if not re.fullmatch(r"\w[\w./:@-]*", text):
        return None
    if daemon.answers:
        with daemon_errors("look for containers and images"):
            for container in daemon.api.containers():
                is_its_id = len(text) >= 6 and container["Id"].startswith(text)
                if f"/{text}" in container["Names"] or is_its_id:
                    return Side(text, {"container": text})
            if text == text.lower() and daemon.find_image(text):
                return Side(text, {"launcher": IN_CONTAINER, "image": text})
            if any(f"/{text}" in own["Names"] for own in daemon.api.containers(all=True)):
                return Side(text, {"container": text})
    # One that is still to be pulled must have a tag, or any slip would be fetched.
    is_file = re.search(r"\.(ya?ml|txt|toml|lock)(:|$)", text)
    is_tagged = re.search(r"[:@][^/]+$", text) and not is_file
    return Side(text, {"launcher": IN_CONTAINER, "image": text}) if is_tagged else None


def _changes(text: str) -> Side:
    settings = settings_in(assignments_in(text))
    for key, value in settings.items():
        if key.startswith("env.") and isinstance(value, str):
            secrets.remember_variable(key[4:], value)
    names = (f"{k.removeprefix('env.')}={shown(k, v)}" for k, v in settings.items())
    return Side(",".join(names), settings, is_change=True)


def side_of(text: str) -> Side:
    path = Path(os.path.expanduser(text))
    # Variables may stand before the line. A setting, in small letters, may hold one.
    if has_docker_run(text) and not re.match(r"[a-z][\w./-]*=", text):
        return Side(read_deployment("docker_run", text, Path.cwd()).name, {"docker_run": text})
    if text and os.path.exists(path):
        return _of_a_folder(text, path) if path.is_dir() else _of_a_file(text, path)
    if os.path.isfile(listed := split_choice(text)[0]) and lists_packages(Path(listed)):
        return _of_a_file(text, Path(listed))
    if ASSIGNMENT.fullmatch(text):
        return _changes(text)
    if _is_a_project(split_service(text)[0]):
        return _compose(text)
    if PYTHON.search(text) and shutil.which(text):
        return _host(text, text)
    try:
        if found := _in_docker(text):
            return found
    except EnvironmentFailure as failure:
        raise MatrixError(str(failure)) from failure
    hint = did_you_mean(path.name, os.listdir(path.parent) if os.path.isdir(path.parent) else ())
    docker = (
        "no image or container has that name"
        if default_daemon().answers
        else "Docker does not answer"
    )
    raise MatrixError(
        f"'{text.partition(' ')[0]}' is no file or folder, and {docker}. "
        + (f"{hint} " if hint else "")
        + f"Name {KINDS}."
    )
