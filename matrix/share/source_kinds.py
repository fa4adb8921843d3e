"""Finds the models and the input data in a folder of sources, so that a bundle can leave
them out.
"""

import contextlib
import mimetypes
import re
from collections.abc import Iterable
from pathlib import Path

from matrix.engines import model_format_of
from matrix.engines.formats import PARSE_ERRORS
from matrix.errors import MatrixError
from matrix.machine.file_set import file_hash
from matrix.spec.inputs import IMAGE_SUFFIXES
from matrix.spec.traits import FileKind

_MODEL_FILE_NAME = re.compile(
    r".*\.(onnx|ort|pt2?|pth|ptl|pte|torchscript|jit|safetensors|ckpt|gguf|ggml|tflite|lite|pb"
    r"|pbtxt|keras|caffemodel|prototxt|weights|t7|engine|plan|trt|mlmodel|param|params|pdmodel"
    r"|pdiparams|pdparams|rknn|hef|dlc|mnn|blob|nemo|joblib|onnxtxt)([._-](data|index).*)?"
    r"|.*\.(mlpackage|mlmodelc)/.*|.*shard\d+of\d+(\.bin)?|(.*/)?variables\.(data.*|index)"
    r"|.*(model|weight)[^/]*\.(bin|h5|hdf5|npy|npz|pkl)",
    re.I,
)
_TEXT_MODEL_CONTENT = re.compile(
    rb'<net[\s>]|<opencv_storage>|"(modelTopology|weightsManifest)"\s*:|^\[(net|network)\]', re.M
)
_ARRAY_SUFFIXES = (".npy", ".npz", ".csv", ".tsv", ".jsonl", ".parquet", ".mat", ".pcd", ".ply")
_MEDIA_SUFFIXES = (
    *IMAGE_SUFFIXES,
    ".pgm",
    ".pfm",
    ".exr",
    ".dcm",
    ".yuv",
    ".y4m",
    ".h264",
    ".mkv",
    ".flac",
)
_EXECUTABLE_MAGIC = re.compile(rb"\x7fELF|MZ|!<arch>|\0asm|[\xce\xcf]\xfa\xed\xfe|\xca\xfe\xba\xbe")
_HEAD_BYTES = 2**16


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _is_text(head: bytes) -> bool:
    # Allow a few bad bytes: the last character may be cut, or a comment may use an older encoding.
    undecoded = head.decode(errors="replace").count("\ufffd")
    return not re.search(rb"[\0-\x08]", head) and undecoded <= 1 + len(head) // 50


def _weight_files(model: Path) -> list[Path]:
    with contextlib.suppress(MatrixError, *PARSE_ERRORS):
        names = model_format_of(str(model)).read(model, lambda _: None).companions
        return [(model.parent / name).resolve() for name in names]
    return []


class SourceFileClassifier:
    """Decides whether a file among the sources is a model, input data or ordinary source."""

    def __init__(self, spec_paths: Iterable[tuple[FileKind, Path]], model_hashes: set[str]) -> None:
        """`spec_paths` has the paths that the spec names, and `model_hashes` the loaded models."""
        self._spec_path_kinds = {
            path: kind for kind, path in spec_paths if kind in ("model", "inputs")
        }
        self._hashes = model_hashes

    def _is_model(self, name: str, path: Path) -> bool:
        is_document = path.suffix.lower() in (".xml", ".json", ".cfg")
        return bool(
            _MODEL_FILE_NAME.fullmatch(name)
            or self._spec_path_kinds.get(path.resolve()) == "model"
            or (is_document and _TEXT_MODEL_CONTENT.search(_head(path)))
            or (self._hashes and file_hash(path) in self._hashes)
        )

    def _kinds_of_non_model(self, path: Path) -> set[FileKind]:
        resolved, suffix, head = path.resolve(), path.suffix.lower(), _head(path)
        if kinds := {
            kind
            for spec_path, kind in self._spec_path_kinds.items()
            if resolved.is_relative_to(spec_path)
        }:
            return set(kinds)
        if suffix in (*_ARRAY_SUFFIXES, *_MEDIA_SUFFIXES):
            return {"inputs"}
        if _is_text(head) or _EXECUTABLE_MAGIC.match(head) or suffix in (".whl", ".jar"):
            return set()
        media = mimetypes.guess_type(path.name)[0] or ""
        if suffix != ".ts" and media.startswith(("image/", "video/", "audio/")):
            return {"inputs"}
        # An archive, a pickle or raw bytes may contain a model or inputs.
        return {"model", "inputs"}

    def required_kinds(self, files: dict[str, Path]) -> dict[str, set[FileKind]]:
        """Returns, for each file, the kinds besides `sources` that must be requested to
        include it.
        """
        models = [path for name, path in files.items() if self._is_model(name, path)]
        model_paths = {path.resolve() for path in models}
        for path in models:
            model_paths |= {path.with_suffix(".bin").resolve(), *_weight_files(path)}
        return {
            name: {"model"} if path.resolve() in model_paths else self._kinds_of_non_model(path)
            for name, path in files.items()
        }
