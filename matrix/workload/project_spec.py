"""Renders the spec that `matrix init` writes for a script, a deployment or a file of packages."""

import contextlib
import json
import os
import re
import shlex
from pathlib import Path
from typing import Any

from matrix import secrets
from matrix.engines import (
    DEFAULT_ENGINE,
    ENGINES,
    engine_of_distribution,
    engines_that_read,
    model_format_of,
)
from matrix.errors import MatrixError
from matrix.spec.deployments import read_deployment
from matrix.spec.deployments.compose import split_service
from matrix.spec.deployments.compose_files import find_compose_project
from matrix.spec.deployments.run_command import has_docker_run
from matrix.spec.document import as_document
from matrix.spec.launchers import DOCKER_LAUNCHER, HOST_LAUNCHER, VENV_LAUNCHER
from matrix.spec.load import parse_spec
from matrix.spec.package_files import KNOWN_FORMAT_NAMES, has_package_file_name, split_extras
from matrix.spec.packages import flatten_package_setting
from matrix.spec.values import PYTHON, existing_path
from matrix.workload.model import is_local
from matrix.workload.project import (
    dockerfile_command,
    find_package_file,
    find_project_python,
    is_dockerfile,
    lists_packages,
)

RawSettings = dict[str, Any]
# The environments by name, and the workload if the source file names one.
Started = tuple[dict[str, RawSettings], RawSettings | None]
# Starts each line of the spec that describes a choice that was made for the user.
NOTE_PREFIX = "# Note: "
_USUAL_SCRIPTS = ("app.py", "main.py")


def is_project_file(reference: str) -> bool:
    """Returns whether the argument of `matrix init` is a script, a deployment or a file of
    packages.
    """
    path = reference if os.path.exists(reference) else split_service(reference)[0]
    is_deployed = has_docker_run(reference) or is_dockerfile(Path(path)) or os.path.isdir(path)
    is_script = reference.lower().endswith(".py")
    return is_script or is_deployed or has_package_file_name(split_extras(path)[0])


def reject_unknown_text_file(reference: str) -> None:
    """Raises MatrixError for a text file, which its unknown suffix would make an ONNX model."""
    path = Path(reference)
    if path.suffix.lower() in model_format_of(reference).suffixes or not os.path.isfile(path):
        return
    with contextlib.suppress(OSError), path.open("rb") as file:
        if (head := file.read(512)) and not re.search(rb"[\0-\x08]", head):
            raise MatrixError(
                f"{reference} is text of a kind that `init` does not read. Name a model, a Python "
                "script, a Dockerfile, a compose file, a quoted `docker run` line, or one of "
                f"{KNOWN_FORMAT_NAMES}."
            )


def _runtime(listed: list[str], model: str | None) -> str:
    """Chooses the engine to test among the listed engines, regardless of their order in the file.

    An engine that reads images comes last, because projects mostly use OpenCV for that purpose.
    """
    able = engines_that_read(model_format_of(model)) if model else list(ENGINES)
    ranked = sorted(
        (name for name in able if name in listed),
        key=lambda name: (ENGINES[name].reads_images, name != DEFAULT_ENGINE),
    )
    return next(iter(ranked), DEFAULT_ENGINE if DEFAULT_ENGINE in able else able[0])


class _Starter:
    """Builds the environments and the workload of a new spec from a project's files."""

    def __init__(self, project: Path, folder: Path) -> None:
        """`folder` is the folder in which the spec will be saved."""
        self._project, self._folder = project, folder
        # The choices that were made for the user.
        self.remarks: list[str] = []

    def _path(self, path: Path | str) -> str:
        return Path(os.path.relpath(path, self._folder)).as_posix()

    def _here(self) -> RawSettings:
        python = find_project_python(self._project)
        return {
            "launcher": HOST_LAUNCHER,
            "interpreter": self._path(python) if python else "python3",
        }

    def program(self, words: list[str]) -> RawSettings:
        secrets.register_argument_secrets(words)
        line, folder = secrets.redact(shlex.join(words)), self._path(self._project)
        return {"program": line if folder == "." else {"run": line, "folder": folder}}

    def model(self, model: str) -> RawSettings:
        return {"model": self._path(model) if is_local(model) else model}

    def usual_work(self) -> RawSettings | None:
        """Returns the project's app.py or main.py as the workload, or else its only ONNX model."""
        scripts = [name for name in _USUAL_SCRIPTS if (self._project / name).is_file()]
        models = list(self._project.glob("*.onnx"))
        if scripts:
            return self.program(["python", scripts[0]])
        return self.model(str(models[0])) if len(models) == 1 else None

    def _started_by(self, words: list[str]) -> RawSettings | None:
        first = next((n for n, word in enumerate(words) if PYTHON.search(word)), None)
        return None if first is None else self.program(["python", *words[first + 1 :]])

    def of_compose(self, reference: str) -> Started:
        found = read_deployment("compose", reference, Path.cwd())
        file, service = split_service(reference)
        # Add a slash, because a one-character path before a colon would be read as a Windows drive.
        path = self._path(file) + "/" * bool(service and os.path.isdir(file))
        deployed = {"compose": path + (f":{service}" if service else "")}
        own = found.leaves.get("dockerfile")
        work = self._started_by(
            list(found.command or (dockerfile_command(Path(own)) if own else ()))
        )
        return {"here": self._here(), found.name.replace("here", "deployed"): deployed}, work

    def of_dockerfile(self, file: Path) -> Started:
        built = {"launcher": DOCKER_LAUNCHER, "dockerfile": self._path(file)}
        return {"here": self._here(), "deployed": built}, self._started_by(dockerfile_command(file))

    def of_docker_run(self, line: str) -> Started:
        found = read_deployment("docker_run", line, Path.cwd())
        if secrets.redact(line) != line:
            raise MatrixError(
                "the line holds a credential, which would be saved in the spec. Export the variable, "
                "and pass it on as `-e NAME`."
            )
        if (start := self._path(self._project)) != ".":
            line = f"cd {shlex.quote(start)}\n{line}"
        deployed: dict[str, RawSettings] = {"here": self._here(), "deployed": {"docker_run": line}}
        return deployed, self._started_by(list(found.command))

    def of_requirements(self, file: Path, model: str | None, choice: str = "") -> Started:
        """Returns pinned and newest environments. `extras` is the `[gpu]` in `pyproject.toml[gpu]`."""
        leaves = flatten_package_setting(
            "packages", "packages", f"{file.absolute()}{choice}", Path.cwd()
        )
        engines = filter(
            None, (engine_of_distribution(leaf.removeprefix("packages.")) for leaf, _ in leaves)
        )
        listed = sorted({engine.name for engine in engines})
        runtime = _runtime(listed, model)
        if others := [name for name in listed if name != runtime]:
            self.remarks.append(
                f"This spec tests an upgrade of {runtime}. {file.name} also lists {' and '.join(others)}: "
                f"to test another engine, replace {runtime} in the spec."
            )
        packages = self._path(file) + choice
        pinned = {"launcher": VENV_LAUNCHER, "packages": packages, "engine": runtime}
        return {"pinned": pinned, "newest": {**pinned, runtime: "latest"}}, None

    def of_folder(self, model: str | None) -> Started | None:
        if compose := find_compose_project(self._project):
            return self.of_compose(str(compose))
        if (dockerfile := self._project / "Dockerfile").is_file():
            return self.of_dockerfile(dockerfile)
        requirements = find_package_file(self._project)
        return self.of_requirements(requirements, model) if requirements else None

    def of_script(self) -> dict[str, RawSettings]:
        if compose := find_compose_project(self._project):
            return {"here": self._here(), "deployed": {"compose": self._path(compose)}}
        if started := self.of_folder(None):
            return started[0]
        newest = {**self._here(), "overlay": {DEFAULT_ENGINE: "latest"}}
        return {"here": self._here(), "newest": newest}


def _flow(value: Any) -> str:
    """Returns a string or a dict in YAML's flow style."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    is_plain = value.replace("/", "").replace(".", "").replace("-", "").replace("_", "").isalnum()
    return (
        str(value)
        if is_plain and value.lower() != "null"
        else json.dumps(value, ensure_ascii=False)
    )


def _existing(reference: str) -> Path:
    try:
        return Path(existing_path(split_service(split_extras(reference)[0])[0], Path.cwd()))
    except ValueError as error:
        raise MatrixError(
            str(error).replace("Paths are relative to the spec.", "Check the path.")
        ) from error


def _start(starter: _Starter, reference: str, file: Path | None, model: str | None) -> Started:
    if not file:
        return starter.of_docker_run(reference)
    if file.is_dir() and not split_service(reference)[1]:
        if not (started := starter.of_folder(model)):
            raise MatrixError(
                f"{reference} is a folder with no compose file, Dockerfile or file of packages. "
                "Name a script or a model."
            )
        return started
    if is_dockerfile(file):
        return starter.of_dockerfile(file)
    if lists_packages(file):
        choice = reference.removeprefix(split_extras(reference)[0])
        return starter.of_requirements(file, model, choice)
    return starter.of_compose(reference)


def render_project_spec(reference: str, model: str | None, program: list[str], folder: Path) -> str:
    """Returns the text of a spec that will be saved in `folder`.

    `program` is a command line, or the script's arguments if `reference` is a script.
    """
    file = None if has_docker_run(reference) else _existing(reference)
    is_script = file and file.suffix.lower() == ".py"
    project = Path.cwd() if is_script or not file else file if file.is_dir() else file.parent
    starter = _Starter(project, folder)
    if is_script:
        environments, work, program = starter.of_script(), None, ["python", reference, *program]
    else:
        environments, work = _start(starter, reference, file, model)
    work = starter.program(program) if program else starter.model(model) if model else work
    if not (work := work or starter.usual_work()):
        source = reference if file else "the line"
        raise MatrixError(
            f"{source} does not say what to run. Add `-- python app.py ARGS` or `--model FILE`."
        )
    document = as_document({**work, "environments": environments}, "")
    folder.mkdir(parents=True, exist_ok=True)
    parse_spec(document, folder / "matrix.yaml", lambda: VENV_LAUNCHER)
    return "\n".join(
        [
            *(f"{key}: {_flow(value)}" for key, value in work.items()),
            "",
            *(NOTE_PREFIX + remark for remark in starter.remarks),
            "# The first environment is the baseline. `matrix explain` finds why another is slower.",
            "environments:",
            *(f"  {_flow(name)}: {_flow(own)}" for name, own in environments.items()),
            "",
        ]
    )
