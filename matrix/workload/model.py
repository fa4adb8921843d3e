"""Finds, checks and describes an ONNX model."""

import functools
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from matrix.errors import MatrixError
from matrix.machine.file_set import FileSet, file_hash, file_set_of, write_whole
from matrix.machine.local import cache_folder
from matrix.spec.engines import model_format
from matrix.spec.environment import blaming
from matrix.spec.load import Spec
from matrix.workload import onnx_schema

_KEEPS_VALUES = ("Cast", "Reshape", "Squeeze", "Unsqueeze", "Identity", "Flatten")


@dataclass(frozen=True)
class ModelInput:
    name: str
    dtype: str
    # A size, or the name of a dynamic dimension ("" where it has none).
    shape: tuple[int | str, ...]
    # The number of rows in the table that this input indexes, if it indexes one.
    table_rows: int | None
    # An empty shape is a scalar's only where the model gives the rank.
    has_rank: bool = True


@dataclass(frozen=True)
class ModelFile:
    files: FileSet
    inputs: tuple[ModelInput, ...]
    # Name, operator, inputs and outputs, in the graph's order.
    nodes: tuple[tuple[str, str, list[str], list[str]], ...]
    # The file that `precision` made this one from.
    original: FileSet | None = None

    @property
    def size(self) -> int:
        return sum((self.files.path.parent / name).stat().st_size for name, _ in self.files.hashes)


def _download(reference: str, file: str) -> Path:
    import huggingface_hub

    owner, repository, _ = reference.split("/", 2)
    name, _, revision = repository.partition("@")
    huggingface_hub.logging.set_verbosity(logging.ERROR)
    try:
        # A plain folder: onnxruntime refuses external data behind the hub cache's links.
        folder = cache_folder("hub") / owner / repository
        found = huggingface_hub.hf_hub_download(
            f"{owner}/{name}", file, revision=revision or None, local_dir=folder
        )
    except Exception as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise MatrixError(
            f"hf:{reference}: cannot download {file} ({reason}). Check the name and the network; "
            "a private model needs HF_TOKEN."
        ) from error
    return Path(found)


def read_proto(path: Path) -> Any:
    from google.protobuf.message import DecodeError

    if not path.is_file():
        raise MatrixError(f"{path} is a folder. Name the .onnx file in it.")
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise MatrixError(f"{path} is empty. Export or download the model again.")
    if start.startswith(b"version https://git-lfs"):
        raise MatrixError(f"{path} is a Git LFS pointer, not a model. Run `git lfs pull`.")
    if start.startswith((b"PK\x03\x04", b"\x80\x02", b"\x89HDF")):
        raise MatrixError(f"{path} is a checkpoint or an archive. Export the model to ONNX first.")
    try:
        proto = onnx_schema.messages().ModelProto.FromString(path.read_bytes())
    except DecodeError:
        proto = None
    if proto is None or not proto.graph.output or not proto.opset_import:
        raise MatrixError(
            f"{path} is cut short or is not an ONNX model. Export or download it again."
        )
    return proto


def _tensors(graph: Any) -> Iterator[Any]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from _tensors(attribute.g)


def _external_files(path: Path, graph: Any) -> list[str]:
    entries = (entry for tensor in _tensors(graph) for entry in tensor.external_data)
    names = sorted({entry.value for entry in entries if entry.key == "location"})
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise MatrixError(f"{path}: its weights, {name}, lie outside its folder. Export again.")
    return names


def _check_weights(path: Path, graph: Any) -> None:
    for tensor in _tensors(graph):
        about = {entry.key: entry.value for entry in tensor.external_data}
        if name := about.get("location"):
            if not (path.parent / name).is_file():
                raise MatrixError(f"{path}: its weights, {name}, are missing. Put them beside it.")
            end = sum(int(about[k]) for k in ("offset", "length") if about.get(k, "").isdecimal())
            if (path.parent / name).stat().st_size < end:
                raise MatrixError(
                    f"{path}: its weights, {name}, are cut short or a Git LFS pointer. "
                    "Download them again."
                )


def _table_rows(graph: Any, name: str) -> int | None:
    sizes = {tensor.name: tensor.dims for tensor in graph.initializer}
    carriers, rows = {name}, []
    for node in graph.node:
        if node.op_type in _KEEPS_VALUES and node.input[0] in carriers:
            carriers.add(node.output[0])
        elif node.op_type == "Gather" and node.input[1] in carriers and node.input[0] in sizes:
            axis = next((item.i for item in node.attribute if item.name == "axis"), 0)
            rows.append(sizes[node.input[0]][axis])
    return min(rows, default=None)


def _inputs(path: Path, graph: Any) -> Iterator[ModelInput]:
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {tensor.values.name for tensor in graph.sparse_initializer}
    for value in graph.input:
        if value.name in weights:
            continue
        if not value.type.HasField("tensor_type"):
            raise MatrixError(f"{path}: input '{value.name}' is not a tensor. Use `command`.")
        tensor = value.type.tensor_type
        if not onnx_schema.is_type(tensor.elem_type):
            raise MatrixError(f"{path}: input '{value.name}' has no known type. Export it again.")
        dtype = onnx_schema.dtype_name(tensor.elem_type)
        shape = tuple(d.dim_value if d.dim_value > 0 else d.dim_param for d in tensor.shape.dim)
        rows = _table_rows(graph, value.name)
        yield ModelInput(value.name, dtype, shape, rows, tensor.HasField("shape"))


def _other_format(reference: str, path: Path, kind: str) -> ModelFile:
    from matrix.workload.other_formats import READERS

    def fetch(name: str) -> None:
        if reference.startswith("hf:"):
            _download(reference[3:], str(PurePosixPath(reference.split("/", 2)[2]).parent / name))

    return READERS[kind](path, fetch)


def _builtin(name: str) -> Path:
    """Generated once for each version of the generator."""
    generator = file_hash(Path(__file__).with_name("builtin.py"))
    path = cache_folder("files") / f"builtin-{generator[:16]}" / f"{name}.onnx"
    if not path.is_file():
        from matrix.workload.builtin import MODELS

        write_whole(path, MODELS[name]().SerializeToString())
    return path


@functools.cache
def load_model(reference: str) -> ModelFile:
    scheme, _, rest = reference.partition(":")
    if scheme == "builtin":
        path = _builtin(rest)
    else:
        path = _download(rest, rest.split("/", 2)[2]) if scheme == "hf" else Path(reference)
    if (kind := model_format(reference)) != "onnx":
        return _other_format(reference, path, kind)
    graph = read_proto(path).graph
    external = _external_files(path, graph)
    for name in external if scheme == "hf" else ():
        _download(rest, str(PurePosixPath(rest.split("/", 2)[2]).parent / name))
    _check_weights(path, graph)
    nodes = tuple((n.name, n.op_type, list(n.input), list(n.output)) for n in graph.node)
    return ModelFile(file_set_of(path, external), tuple(_inputs(path, graph)), nodes)


def check_local_models(spec: Spec) -> None:
    """Needs little of matrix, so a bad file is refused before the rest is imported."""
    for working in spec.working:
        if Path(model := working.settings.model or "").is_file():
            with blaming(working, "model"):
                load_model(model)
