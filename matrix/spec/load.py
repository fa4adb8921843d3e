"""Reads a spec file into its environments, its workloads and the settings of the whole run."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from matrix.engines import model_format_of
from matrix.engines.formats import split_model_reference
from matrix.errors import MatrixError, suggest_or_list_choices
from matrix.spec.deployments.kubernetes import is_manifest
from matrix.spec.document import as_document, error_at, located_string, read_document
from matrix.spec.environment import Environment, error_at_key
from matrix.spec.expand import (
    WHOLE_RUN_KEYS,
    combinations,
    expand_environments,
    flatten_entry,
    matches,
)
from matrix.spec.flat_settings import FlatSettings, SettingChanges, flatten, validate_settings
from matrix.spec.ineffective import refuse_ineffective_axes
from matrix.spec.run_settings import RunSettings

_STRUCTURE_KEYS = ("matrix", "environments", *WHOLE_RUN_KEYS)


@dataclass(frozen=True)
class Spec:
    """A parsed spec: the environments to compare, the workloads to time, and how to measure."""

    path: Path
    environments: list[Environment]
    baseline: str
    # For each workload's name, the flat settings that the workload applies to every environment.
    workloads: dict[str, FlatSettings]
    run: RunSettings
    # The first model that names its inputs, typically the ONNX export of a PyTorch model. A model
    # that takes its inputs by position is given the same inputs as this model.
    export: str | None = None

    def environment(self, name: str) -> Environment:
        return find_environment(self.environments, name)

    def with_run_settings(self, **changes: object) -> "Spec":
        return replace(self, run=self.run.model_copy(update=changes))

    def with_budget(self, seconds: float | None) -> "Spec":
        return self.with_run_settings(budget=seconds)

    def with_workload_names(self, workloads: list[str]) -> "Spec":
        """Returns the spec with its only workload renamed to match a stored run.

        A spec without `models` names its workload after a file, and the run may have used another
        name.
        """
        if len(workloads) != 1 or len(self.workloads) != 1:
            return self
        return replace(self, workloads=dict(zip(workloads, self.workloads.values(), strict=True)))

    def environment_for_workload(self, environment: Environment, workload: str) -> Environment:
        changes = self.workloads[workload]
        return environment.with_changes(environment.name, changes) if changes else environment

    @property
    def workload_environments(self) -> Iterator[Environment]:
        """Every environment, combined with the settings of every workload."""
        return (
            self.environment_for_workload(environment, name)
            for name in self.workloads
            for environment in self.environments
        )


def find_environment(environments: list[Environment], name: str) -> Environment:
    """Returns the environment with this name. Case is ignored if no name matches exactly."""
    for normalize in (str, str.lower):
        for environment in environments:
            if normalize(environment.name) == normalize(name):
                return environment
    hint = suggest_or_list_choices(name, [environment.name for environment in environments])
    raise error_at(name, f"there is no environment '{name}'. {hint}")


def load_spec(path: Path, default_launcher: Callable[..., str]) -> Spec:
    """Reads a spec file.

    `default_launcher` chooses the launcher of an environment that names none, and is passed the
    environment's `machine` if there is one.
    """
    if path.is_dir():
        raise MatrixError(f"{path} is a folder. This command takes the YAML spec.")
    if path.suffix.lower() == ".onnx":
        raise MatrixError(
            f"{path} is a model, not a spec. `matrix init {path}` writes a spec for the model, "
            f"and `matrix run {path} threads=1,2` needs no spec."
        )
    if is_manifest(path):
        raise MatrixError(
            f"{path} is a Kubernetes manifest. `matrix init {path}` writes a spec for it."
        )
    document = read_document(path)
    if isinstance(document, dict) and "services" in document:
        raise MatrixError(f"{path} is a compose file. `matrix init {path}` writes a spec for it.")
    if path.name == "spec.yaml" and path.with_name("run.json").is_file():
        document = with_original_input_generator(document)
    return parse_spec(document, _original_spec_path(path), default_launcher)


def with_original_input_generator(document: Any) -> Any:
    """Adds `input_generator: 1` to an old run folder's spec, which did not record the version."""
    if not isinstance(document, dict) or "input_generator" in document:
        return document
    return {**document, "input_generator": "1"}


def _original_spec_path(path: Path) -> Path:
    """Returns the path of the original spec, if `path` is the copy in a run folder.

    The relative paths in the copy start from the folder of the original.
    """
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        if path.name == "spec.yaml":
            original = path.parent / json.loads(path.with_name("run.json").read_bytes())["spec"]
            return original if original.parent.is_dir() else path
    return path


def spec_of_model(
    model: str, axes: dict[str, list[Any]], default_launcher: Callable[..., str]
) -> Spec:
    """Builds a spec from a command line that has no spec file.

    A key with one value is a shared setting, and a key with several values is an axis.
    """
    document: dict[str, Any] = {key: values[0] for key, values in axes.items() if len(values) == 1}
    varied = {key: values for key, values in axes.items() if len(values) > 1}
    if "model" in document:
        raise MatrixError("model is given twice. To compare with other models, write model=A,B.")
    document |= {"model": model, "matrix": varied}
    path = Path(f"{model_name(split_model_reference(model)[0])}.yaml")
    return parse_spec(as_document(document, ""), path, default_launcher)


def parse_spec(document: Any, path: Path, default_launcher: Callable[..., str]) -> Spec:
    """Builds a spec from a YAML document. Relative paths start from the folder of `path`."""
    if not isinstance(document, dict):
        raise MatrixError(
            f"{path}:1: a spec is a mapping that starts like 'model: yolo.onnx'. "
            "`matrix init MODEL` writes a spec."
        )
    folder = path.absolute().parent
    structure: dict[str, Any] = {}
    keys: dict[str, str] = {}
    for key in [key for key in document if key.lower() in _STRUCTURE_KEYS]:
        if key.lower() in keys:
            raise error_at(key, f"'{key}' is given twice. Keep one.")
        keys[key.lower()] = located_string(key.lower(), getattr(key, "place", ""))
        structure[keys[key.lower()]] = document[key]
    shared = {
        key: value
        for key, value in document.items()
        if key.lower() not in _STRUCTURE_KEYS and not key.startswith("x-")
    }
    top_level = flatten(shared, folder, _STRUCTURE_KEYS)
    run = {
        key: value
        for key, value in structure.items()
        if key in RunSettings.model_fields and value is not None
    }
    named_entries = _named_entries(
        keys.get("environments", ""), structure.get("environments"), folder
    )
    rows = combinations(keys.get("matrix", ""), structure.get("matrix"), folder, len(named_entries))
    environments = expand_environments(
        top_level, rows, named_entries, folder, functools.cache(default_launcher)
    )
    baseline = _find_baseline(
        keys.get("baseline", ""), structure.get("baseline"), environments, folder
    )
    if structure.get("models"):
        workloads = _parse_workloads(keys["models"], structure["models"], environments, folder)
    else:
        _require_work(path, environments)
        workloads = {workload_name(baseline): {}}
    whole_run = validate_settings(RunSettings, run, run, folder)
    if whole_run.metric == "gpu_memory":
        for other in (
            environment for environment in environments if not environment.settings.uses_gpu
        ):
            advice = "Give that environment `device: cuda`, or choose another metric."
            raise error_at(run["metric"], f"metric: '{other.name}' uses no GPU. {advice}")
    if whole_run.metric == "energy" and any(
        environment.settings.application or environment.settings.has_varying_shapes
        for environment in environments
    ):
        raise error_at(run["metric"], "metric: energy needs a model with inputs that repeat.")
    models = filter(None, (environment.settings.model for environment in environments))
    export = next(
        (model for model in models if not model_format_of(model).takes_inputs_in_order), None
    )
    spec = Spec(path, environments, baseline.name, workloads, whole_run, export)
    refuse_ineffective_axes(
        [
            spec.environment_for_workload(environment, next(iter(workloads)))
            for environment in environments
        ]
    )
    return spec


def _named_entries(where: str, entries: Any, folder: Path) -> dict[str, SettingChanges]:
    if not entries:
        return {"": []}
    if not isinstance(entries, dict):
        raise error_at(where, "environments: must map names to settings, as in 'old: {...}'.")
    return {str(name): flatten_entry(name, settings, folder) for name, settings in entries.items()}


def _find_baseline(
    where: str, selector: Any, environments: list[Environment], folder: Path
) -> Environment:
    if isinstance(selector, str):
        return find_environment(environments, selector)
    settings = flatten_entry(where, selector, folder)
    for environment in environments:
        if matches(environment.flat_settings, settings):
            return environment
    names = ", ".join(environment.name for environment in environments[:10])
    raise error_at(where, f"baseline: no environment has these settings. There are: {names}.")


def _require_work(path: Path, environments: list[Environment]) -> None:
    for environment in environments:
        settings = environment.settings
        user_code = settings.user_work
        # `streams` and `replicas` hold one model each per stream or replica. None means `model`.
        if not (settings.model or user_code or all(settings.streams) or all(settings.replicas)):
            raise MatrixError(
                f"{path}:1: model: '{environment.name}' has nothing to run. "
                "Add 'model: FILE.onnx', 'program: python app.py' or a 'server' section."
            )


def model_name(model: str) -> str:
    """Returns a short name for a model: the file's stem, or the repository of `hf:.../model.*`."""
    path = PurePosixPath(model.replace("\\", "/").removeprefix("builtin:"))
    is_generic = model.startswith("hf:") and path.stem == "model"
    return path.parts[1] if is_generic else path.stem


def workload_name(environment: Environment) -> str:
    settings = environment.settings
    model = settings.model or settings.streams[0] or settings.replicas[0]
    fallback = (
        settings.program.name if settings.program else "server" if settings.server else "command"
    )
    return model_name(model) if model else fallback


def _parse_workloads(
    where: str, models: Any, environments: list[Environment], folder: Path
) -> dict[str, FlatSettings]:
    for environment in environments:
        if environment.settings.model:
            raise error_at_key(environment.flat_settings, "model", "use model or models, not both.")
    model_list = models if isinstance(models, list) else [models]
    entries = models.items() if isinstance(models, dict) else [("", entry) for entry in model_list]
    workloads: dict[str, FlatSettings] = {}
    for key, entry in entries:
        model = located_string("model", getattr(entry, "place", getattr(where, "place", "")))
        flat_settings = dict(
            flatten_entry(where, entry if isinstance(entry, dict) else {model: entry}, folder)
        )
        if not flat_settings.get("model") or flat_settings.keys() - {"model", "inputs"}:
            raise error_at(key or where, "models: each entry takes a model and, if needed, inputs.")
        checked = environments[0].with_changes("", flat_settings)
        name = str(key) or workload_name(checked)
        if name in workloads:
            raise error_at(
                where,
                f"models: two are called '{name}'. Give each model a name: {{a: ..., b: ...}}.",
            )
        workloads[name] = flat_settings
    return workloads
