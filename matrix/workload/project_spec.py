"""The spec that `matrix init` writes for a script, a compose file or a requirements file."""

import json
import os
import shlex
from pathlib import Path
from typing import Any

from matrix import secrets
from matrix.engines import DEFAULT_ENGINE, provider_of
from matrix.errors import MatrixError
from matrix.spec.deployments import read_deployment
from matrix.spec.deployments.compose import split_service, usual_file
from matrix.spec.document import as_document
from matrix.spec.launchers import AS_IT_IS, IN_CONTAINER, IN_VIRTUALENV
from matrix.spec.load import parse_spec
from matrix.spec.package_files import is_named_as_a_list, split_choice
from matrix.spec.packages import package_leaves
from matrix.spec.values import PYTHON, existing_path
from matrix.workload.model import is_local
from matrix.workload.project import command_in, lists_packages, own_python, usual_package_file

Settings = dict[str, Any]
_USUAL_SCRIPTS = ("app.py", "main.py")


def is_of_a_project(reference: str) -> bool:
    path = reference if os.path.exists(reference) else split_service(reference)[0]
    is_script = reference.lower().endswith(".py")
    return is_script or is_named_as_a_list(split_choice(path)[0])


class _Starter:
    def __init__(self, project: Path, folder: Path) -> None:
        """`folder` is where the spec will be saved."""
        self._project, self._folder = project, folder

    def _path(self, path: Path | str) -> str:
        return Path(os.path.relpath(path, self._folder)).as_posix()

    def _here(self) -> Settings:
        python = own_python(self._project)
        return {"launcher": AS_IT_IS, "interpreter": self._path(python) if python else "python3"}

    def program(self, words: list[str]) -> Settings:
        secrets.remember_arguments(words)
        line, folder = secrets.redact(shlex.join(words)), self._path(self._project)
        return {"program": line if folder == "." else {"run": line, "folder": folder}}

    def model(self, model: str) -> Settings:
        return {"model": self._path(model) if is_local(model) else model}

    def usual_work(self) -> Settings | None:
        scripts = [name for name in _USUAL_SCRIPTS if (self._project / name).is_file()]
        models = list(self._project.glob("*.onnx"))
        if scripts:
            return self.program(["python", scripts[0]])
        return self.model(str(models[0])) if len(models) == 1 else None

    def of_compose(self, reference: str) -> tuple[dict[str, Settings], Settings | None]:
        found = read_deployment("compose", reference, Path.cwd())
        file, service = split_service(reference)
        deployed = {"compose": self._path(file) + (f":{service}" if service else "")}
        own = found.leaves.get("dockerfile")
        words = list(found.command or (command_in(Path(own)) if own else ()))
        first = next((n for n, word in enumerate(words) if PYTHON.search(word)), None)
        work = None if first is None else self.program(["python", *words[first + 1 :]])
        return {"here": self._here(), found.name.replace("here", "deployed"): deployed}, work

    def of_requirements(self, file: Path, choice: str = "") -> dict[str, Settings]:
        """`choice` is what follows the file's name in pyproject.toml[gpu]."""
        listed = package_leaves("packages", "packages", f"{file.absolute()}{choice}", Path.cwd())
        engines = filter(None, (provider_of(leaf.removeprefix("packages.")) for leaf, _ in listed))
        runtime = next((engine.name for engine in engines), DEFAULT_ENGINE)
        packages = self._path(file) + choice
        pinned = {"launcher": IN_VIRTUALENV, "packages": packages, "engine": runtime}
        return {"pinned": pinned, "newest": {**pinned, runtime: "latest"}}

    def of_script(self) -> dict[str, Settings]:
        if compose := usual_file(self._project):
            return {"here": self._here(), "deployed": {"compose": self._path(compose)}}
        if (dockerfile := self._project / "Dockerfile").is_file():
            built = {"launcher": IN_CONTAINER, "dockerfile": self._path(dockerfile)}
            return {"here": self._here(), "deployed": built}
        if requirements := usual_package_file(self._project):
            return self.of_requirements(requirements)
        newest = {**self._here(), "overlay": {DEFAULT_ENGINE: "latest"}}
        return {"here": self._here(), "newest": newest}


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    is_plain = value.replace("/", "").replace(".", "").replace("-", "").replace("_", "").isalnum()
    return (
        str(value)
        if is_plain and value.lower() != "null"
        else json.dumps(value, ensure_ascii=False)
    )


def project_spec(reference: str, model: str | None, program: list[str], folder: Path) -> str:
    """Its text, to be saved in `folder`. `program` is a command line, or a script's arguments."""
    named = split_choice(reference)[0]
    try:
        file = Path(existing_path(split_service(named)[0], Path.cwd()))
    except ValueError as error:
        raise MatrixError(
            str(error).replace("Paths are relative to the spec.", "Check the path.")
        ) from error
    is_script = file.suffix.lower() == ".py"
    starter = _Starter(Path.cwd() if is_script else file.parent, folder)
    work = None
    if is_script:
        environments, program = starter.of_script(), ["python", reference, *program]
    elif lists_packages(file):
        environments = starter.of_requirements(file, reference.removeprefix(named))
    else:
        environments, work = starter.of_compose(reference)
    work = starter.program(program) if program else starter.model(model) if model else work
    if not (work := work or starter.usual_work()):
        raise MatrixError(
            f"{reference} does not say what to run. Add `-- python app.py ARGS` or `--model FILE`."
        )
    document = as_document({**work, "environments": environments}, "")
    folder.mkdir(parents=True, exist_ok=True)
    parse_spec(document, folder / "matrix.yaml", lambda: IN_VIRTUALENV)
    return "\n".join(
        [
            *(f"{key}: {_flow(value)}" for key, value in work.items()),
            "",
            "# The first is the baseline. `matrix explain` finds what makes another slower.",
            "environments:",
            *(f"  {_flow(name)}: {_flow(own)}" for name, own in environments.items()),
            "",
        ]
    )
