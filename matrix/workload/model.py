"""Loads the model that a `model` setting names: a built-in model, a download or a local file."""

import logging
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from matrix.engines import model_format_of
from matrix.engines.formats import GraphNode, ModelFormat, ModelInput, split_model_reference
from matrix.errors import MatrixError, suggest_or_list_choices
from matrix.file_caches import cached_for_run
from matrix.machine.cache_and_lock import cache_folder
from matrix.machine.file_set import FileSet, file_hash, file_set_of, write_atomically
from matrix.machine.writable import require_writable_cache
from matrix.spec.environment import errors_at_key
from matrix.spec.load import Spec


@dataclass(frozen=True)
class ModelFile:
    """A model's files on this machine, with the inputs and nodes that were read from them."""

    files: FileSet
    format: ModelFormat
    # None if the file does not declare its inputs.
    inputs: tuple[ModelInput, ...] | None
    nodes: tuple[GraphNode, ...]
    # For a Python file, the name of the function that creates the model.
    function: str | None = None
    # The equivalent model: the source of a `precision` conversion, or this model's ONNX export.
    original: FileSet | None = None

    @property
    def companion_files(self) -> list[str]:
        """The names of the files that must stay in the same folder as the model."""
        return [name for name, _ in self.files.hashes[1:]]

    @property
    def size(self) -> int:
        return sum((self.files.path.parent / name).stat().st_size for name, _ in self.files.hashes)


def _download(reference: str, file: str) -> Path:
    import huggingface_hub

    owner, repository, _ = reference.split("/", 2)
    name, _, revision = repository.partition("@")
    huggingface_hub.logging.set_verbosity(logging.ERROR)
    # Download into a plain folder, because onnxruntime rejects external data behind the hub cache's
    # symbolic links.
    folder = cache_folder("hub") / owner / repository
    try:
        path = huggingface_hub.hf_hub_download(
            f"{owner}/{name}", file, revision=revision or None, local_dir=folder
        )
    except Exception as error:
        require_writable_cache(folder)
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise MatrixError(
            f"hf:{reference}: cannot download {file} ({reason}). Check the name and the network; "
            "a private model needs HF_TOKEN."
        ) from error
    return Path(path)


def _builtin_model_path(name: str) -> Path:
    """Returns the path of a built-in model, which is generated once for each version of
    builtin.py.
    """
    source_hash = file_hash(Path(__file__).with_name("builtin.py"))
    path = cache_folder("files") / f"builtin-{source_hash[:16]}" / f"{name}.onnx"
    if not path.is_file():
        from matrix.workload.builtin import MODEL_BUILDERS

        write_atomically(path, MODEL_BUILDERS[name]().SerializeToString())
    return path


@cached_for_run
def load_model(reference: str) -> ModelFile:
    """Generates, downloads or finds the model that a `model` setting names, and reads it."""
    location, function = split_model_reference(reference)
    scheme, _, rest = location.partition(":")

    def fetch_companion(name: str) -> None:
        if scheme == "hf":
            _download(rest, str(PurePosixPath(rest.split("/", 2)[2]).parent / name))

    if scheme == "builtin":
        path = _builtin_model_path(rest)
    else:
        path = _download(rest, rest.split("/", 2)[2]) if scheme == "hf" else Path(location)
    model_format = model_format_of(reference)
    contents = model_format.read(path, fetch_companion)
    if contents.functions is not None and function not in contents.functions:
        problem = (
            f"has no function or class '{function}'"
            if function
            else "needs a function, as FILE.py:FUNCTION"
        )
        raise MatrixError(
            f"{path} {problem}. {suggest_or_list_choices(function or '', contents.functions)}"
        )
    return ModelFile(
        file_set_of(path, contents.companions),
        model_format,
        contents.inputs,
        contents.nodes,
        function,
    )


def is_local(reference: str | None) -> bool:
    return Path(split_model_reference(reference or "")[0]).is_file()


def check_local_models(spec: Spec) -> None:
    """Raises MatrixError if a local model file cannot be read.

    This check imports little, so a bad file is rejected before the slow imports.
    """
    for environment in spec.workload_environments:
        if (model := environment.settings.model) and is_local(model):
            with errors_at_key(environment, "model"):
                load_model(model)
