"""Renders the spec that `matrix init` writes for a script, a deployment or a package list."""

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
from matrix.spec.deployments.kubernetes import is_manifest, split_manifest_reference
from matrix.spec.deployments.run_command import has_docker_run
from matrix.spec.document import as_document
from matrix.spec.launchers import DOCKER_LAUNCHER, HOST_LAUNCHER, VENV_LAUNCHER
from matrix.spec.load import parse_spec
from matrix.spec.package_files import KNOWN_FORMAT_NAMES, has_package_file_name, split_extras
from matrix.spec.packages import flatten_package_setting
from matrix.spec.project import (
    dockerfile_command,
    find_package_files,
    find_project_python,
    is_dockerfile,
    lists_packages,
)
from matrix.spec.values import PYTHON, existing_path
from matrix.workload.model import is_local

RawSettings = dict[str, Any]
# The environments by name, and the workload if the source file names one.
SpecDraft = tuple[dict[str, RawSettings], RawSettings | None]
# Starts each line of the spec that describes a choice that was made for the user.
NOTE_PREFIX = "# Note: "
_USUAL_SCRIPTS = ("app.py", "main.py")


def _manifest_in(reference: str) -> Path | None:
    """Returns the Kubernetes manifest that FILE[:NAME] names, if it names one."""
    file = Path(os.path.expanduser(split_manifest_reference(reference)[0]))
    return file.absolute() if is_manifest(file) else None


def is_project_file(reference: str) -> bool:
    """Returns whether the argument of `matrix init` is a script, a deployment or a file of
    packages.
    """
    path = reference if os.path.exists(reference) else split_service(reference)[0]
    is_deployed = has_docker_run(reference) or is_dockerfile(Path(path)) or os.path.isdir(path)
    is_script = reference.lower().endswith(".py")
    return (
        is_script
        or _manifest_in(reference) is not None
        or is_deployed
        or has_package_file_name(split_extras(path)[0])
    )


def reject_unknown_text_file(reference: str) -> None:
    """Raises MatrixError for a text file, which its unknown suffix would make an ONNX model."""
    path = Path(reference)
    if path.suffix.lower() in model_format_of(reference).suffixes or not os.path.isfile(path):
        return
    with contextlib.suppress(OSError), path.open("rb") as file:
        if (head := file.read(512)) and not re.search(rb"[\0-\x08]", head):
            raise MatrixError(
                f"{reference} is text of a kind that `init` does not read. Name a model, a Python "
                "script, a Dockerfile, a compose file, a Kubernetes manifest, a quoted "
                f"`docker run` line, or one of {KNOWN_FORMAT_NAMES}."
            )


def _choose_engine(listed: list[str], model: str | None) -> str:
    """Chooses the engine to test among the listed engines, regardless of their order in the file.

    An engine that reads images comes last, because projects mostly use OpenCV for that purpose.
    """
    capable = engines_that_read(model_format_of(model)) if model else list(ENGINES)
    ranked = sorted(
        (name for name in capable if name in listed),
        key=lambda name: (ENGINES[name].reads_images, name != DEFAULT_ENGINE),
    )
    return next(iter(ranked), DEFAULT_ENGINE if DEFAULT_ENGINE in capable else capable[0])


class _SpecDrafter:
    """Builds the environments and the workload of a new spec from a project's files."""

    def __init__(self, project: Path, folder: Path) -> None:
        """`folder` is the folder in which the spec will be saved."""
        self._project, self._folder = project, folder
        # The choices that were made for the user.
        self.notes: list[str] = []

    def _relative_path(self, path: Path | str) -> str:
        return Path(os.path.relpath(path, self._folder)).as_posix()

    def _local_environment(self) -> RawSettings:
        python = find_project_python(self._project)
        return {
            "launcher": HOST_LAUNCHER,
            "interpreter": self._relative_path(python) if python else "python3",
        }

    def program(self, words: list[str], runs_in: Path | None = None) -> RawSettings:
        secrets.register_argument_secrets(words)
        line = secrets.redact(shlex.join(words))
        folder = self._relative_path(runs_in or self._project)
        return {"program": line if folder == "." else {"run": line, "folder": folder}}

    def model(self, model: str) -> RawSettings:
        return {"model": self._relative_path(model) if is_local(model) else model}

    def default_work(self) -> RawSettings | None:
        """Returns the project's app.py or main.py as the workload, or else its only ONNX model."""
        scripts = [name for name in _USUAL_SCRIPTS if (self._project / name).is_file()]
        models = list(self._project.glob("*.onnx"))
        if scripts:
            return self.program(["python", scripts[0]])
        return self.model(str(models[0])) if len(models) == 1 else None

    def _program_in_command(
        self, words: list[str], runs_in: Path | None = None
    ) -> RawSettings | None:
        first = next((n for n, word in enumerate(words) if PYTHON.search(word)), None)
        return None if first is None else self.program(["python", *words[first + 1 :]], runs_in)

    def from_compose(self, reference: str) -> SpecDraft:
        deployment = read_deployment("compose", reference, Path.cwd())
        file, service = split_service(reference)
        # Add a slash, because a one-character path before a colon would be read as a Windows drive.
        path = self._relative_path(file) + "/" * bool(service and os.path.isdir(file))
        deployed = {"compose": path + (f":{service}" if service else "")}
        dockerfile = deployment.flat_settings.get("dockerfile")
        work = self._program_in_command(
            list(deployment.command or (dockerfile_command(Path(dockerfile)) if dockerfile else ()))
        )
        return {
            "here": self._local_environment(),
            deployment.name.replace("here", "deployed"): deployed,
        }, work

    def from_manifest(self, reference: str) -> SpecDraft:
        deployment = read_deployment("kubernetes", reference, Path.cwd())
        file, name = split_manifest_reference(reference)
        deployed = {"kubernetes": self._relative_path(file) + (f":{name}" if name else "")}
        return {
            "here": self._local_environment(),
            deployment.name.replace("here", "deployed"): deployed,
        }, self._program_in_command(list(deployment.command))

    def from_dockerfile(self, file: Path) -> SpecDraft:
        deployed = {"launcher": DOCKER_LAUNCHER, "dockerfile": self._relative_path(file)}
        return {"here": self._local_environment(), "deployed": deployed}, self._program_in_command(
            dockerfile_command(file)
        )

    def from_docker_run(self, line: str) -> SpecDraft:
        deployment = read_deployment("docker_run", line, Path.cwd())
        if secrets.redact(line) != line:
            raise MatrixError(
                "the line holds a credential, which would be saved in the spec. Export the "
                "variable, "
                "and pass it on as `-e NAME`."
            )
        if (project_path := self._relative_path(self._project)) != ".":
            line = f"cd {shlex.quote(project_path)}\n{line}"
        environments: dict[str, RawSettings] = {
            "here": self._local_environment(),
            "deployed": {"docker_run": line},
        }
        # A folder that is mounted at the container's working folder holds the program.
        settings = deployment.flat_settings
        mounted = str(settings.get(f"mounts.{settings.get('workdir')}", ""))
        runs_in = Path(mounted).absolute() if os.path.isdir(mounted) else None
        return environments, self._program_in_command(list(deployment.command), runs_in)

    def from_requirements(self, file: Path, model: str | None, extras: str = "") -> SpecDraft:
        """Returns pinned and newest environments. `extras` is the `[gpu]` in
        `pyproject.toml[gpu]`.
        """
        flat_settings = flatten_package_setting(
            "packages", "packages", f"{file.absolute()}{extras}", Path.cwd()
        )
        engines = filter(
            None,
            (engine_of_distribution(key.removeprefix("packages.")) for key, _ in flat_settings),
        )
        listed = sorted({engine.name for engine in engines})
        runtime = _choose_engine(listed, model)
        if others := [name for name in listed if name != runtime]:
            self.notes.append(
                f"This spec tests an upgrade of {runtime}. {file.name} also lists "
                f"{' and '.join(others)}: "
                f"to test another engine, replace {runtime} in the spec."
            )
        packages = self._relative_path(file) + extras
        pinned = {"launcher": VENV_LAUNCHER, "packages": packages, "engine": runtime}
        return {"pinned": pinned, "newest": {**pinned, runtime: "latest"}}, None

    def from_folder(self, model: str | None) -> SpecDraft | None:
        if compose := find_compose_project(self._project):
            return self.from_compose(str(compose))
        if (dockerfile := self._project / "Dockerfile").is_file():
            return self.from_dockerfile(dockerfile)
        requirements = find_package_files(self._project)
        return self.from_requirements(requirements[0], model) if requirements else None

    def script_environments(self) -> dict[str, RawSettings]:
        if compose := find_compose_project(self._project):
            return {
                "here": self._local_environment(),
                "deployed": {"compose": self._relative_path(compose)},
            }
        if draft := self.from_folder(None):
            return draft[0]
        newest = {**self._local_environment(), "overlay": {DEFAULT_ENGINE: "latest"}}
        return {"here": self._local_environment(), "newest": newest}


def _flow_yaml(value: Any) -> str:
    """Returns a string or a dict in YAML's flow style."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow_yaml(entry)}" for key, entry in value.items()) + "}"
    is_plain = value.replace("/", "").replace(".", "").replace("-", "").replace("_", "").isalnum()
    return (
        str(value)
        if is_plain and value.lower() != "null"
        else json.dumps(value, ensure_ascii=False)
    )


def _existing_source(reference: str) -> Path:
    if manifest := _manifest_in(reference):
        return manifest
    try:
        return Path(existing_path(split_service(split_extras(reference)[0])[0], Path.cwd()))
    except ValueError as error:
        raise MatrixError(
            str(error).replace("Paths are relative to the spec.", "Check the path.")
        ) from error


def _draft_spec(
    drafter: _SpecDrafter, reference: str, file: Path | None, model: str | None
) -> SpecDraft:
    if not file:
        return drafter.from_docker_run(reference)
    if is_manifest(file):
        return drafter.from_manifest(reference)
    if file.is_dir() and not split_service(reference)[1]:
        if not (draft := drafter.from_folder(model)):
            raise MatrixError(
                f"{reference} is a folder with no compose file, Dockerfile, or requirements or "
                "lock file. Name a script or a model."
            )
        return draft
    if is_dockerfile(file):
        return drafter.from_dockerfile(file)
    if lists_packages(file):
        extras = reference.removeprefix(split_extras(reference)[0])
        return drafter.from_requirements(file, model, extras)
    return drafter.from_compose(reference)


def render_project_spec(reference: str, model: str | None, program: list[str], folder: Path) -> str:
    """Returns the text of a spec that will be saved in `folder`.

    `program` is a command line, or the script's arguments if `reference` is a script.
    """
    file = None if has_docker_run(reference) else _existing_source(reference)
    is_script = file and file.suffix.lower() == ".py"
    project = Path.cwd() if is_script or not file else file if file.is_dir() else file.parent
    # A manifest is often in a folder of its own, below the project.
    drafter = _SpecDrafter(Path.cwd() if _manifest_in(reference) else project, folder)
    if is_script:
        environments, work, program = (
            drafter.script_environments(),
            None,
            ["python", reference, *program],
        )
    else:
        environments, work = _draft_spec(drafter, reference, file, model)
    work = drafter.program(program) if program else drafter.model(model) if model else work
    if not (work := work or drafter.default_work()):
        source = reference if file else "the line"
        raise MatrixError(
            f"{source} does not say what to run. Add `-- python app.py ARGS` or `--model FILE`."
        )
    document = as_document({**work, "environments": environments}, "")
    folder.mkdir(parents=True, exist_ok=True)
    parse_spec(document, folder / "matrix.yaml", lambda: VENV_LAUNCHER)
    return "\n".join(
        [
            *(f"{key}: {_flow_yaml(value)}" for key, value in work.items()),
            "",
            *(NOTE_PREFIX + note for note in drafter.notes),
            "# The first environment is the baseline. `matrix explain` finds why another is "
            "slower.",
            "environments:",
            *(
                f"  {_flow_yaml(name)}: {_flow_yaml(settings)}"
                for name, settings in environments.items()
            ),
            "",
        ]
    )
