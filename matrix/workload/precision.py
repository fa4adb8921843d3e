"""Converts a model as the `precision` setting asks, with onnxruntime's tools, and caches the
result.
"""

import contextlib
import dataclasses
import hashlib
import io
import logging
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matrix.engines.onnx_format import ONNX, read_proto
from matrix.errors import MatrixError
from matrix.machine.cache_and_lock import cache_folder
from matrix.machine.file_set import file_set_of, text_hash
from matrix.machine.writable import require_writable_cache
from matrix.spec.settings import Settings
from matrix.spec.work_settings import PrecisionConfig
from matrix.workload.input_generator import InputGenerator
from matrix.workload.inputs import make_tensors
from matrix.workload.model import ModelFile
from matrix.workload.tensor_file import NamedTensors, pack_tensors

# Static quantisation covers layers with weights, and layers that pass 8-bit values through. A
# detector's head is left out, because one scale for both pixels and scores would round every score
# to zero.
_STATIC_OPERATORS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Relu", "Clip", "MaxPool")
_QUANTISED_OPERATOR_MARKERS = (
    "QuantizeLinear",
    "DequantizeLinear",
    "QLinear",
    "Integer",
    "NBits",
    "FakeQuantize",
)
_FIRST_PER_CHANNEL_OPSET = 13
_MAX_MODEL_BYTES = 2**31 - 2**24


def _is_quantised(operators: list[str]) -> bool:
    return any(
        marker in operator for operator in operators for marker in _QUANTISED_OPERATOR_MARKERS
    )


def _check_is_fp32(model: ModelFile) -> None:
    import onnx

    half_types = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
    weights = read_proto(model.files.path).graph.initializer if model.format is ONNX else ()
    is_half = any(tensor.data_type in half_types for tensor in weights)
    if is_half or _is_quantised([node[1] for node in model.nodes]):
        raise MatrixError(
            f"{model.files.path.name} is already {'16-bit' if is_half else 'quantised'}. "
            "Name the fp32 model, or remove precision to run this model unchanged."
        )


@contextlib.contextmanager
def _suppress_tool_output() -> Iterator[None]:
    """Silences onnxruntime's tools, which log advice and print while standard output may carry
    JSON.
    """
    logging.disable(logging.WARNING)
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


class _CalibrationReader:
    """Supplies calibration inputs through the interface of onnxruntime's CalibrationDataReader."""

    def __init__(self, feeds: list[NamedTensors]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> NamedTensors | None:
        return next(self._feeds, None)


def _convert(
    source: Path, target: Path, precision: PrecisionConfig, feeds: list[NamedTensors]
) -> None:
    import onnx
    from onnxruntime import quantization

    proto: Any = onnx.load(source, format="protobuf")
    if precision.type == "fp16":
        from onnxruntime.transformers.float16 import convert_float_to_float16

        # Inputs and outputs stay fp32, so every environment gets the same bytes.
        onnx.save(convert_float_to_float16(proto, keep_io_types=True), target, format="protobuf")
        return
    opset = next(entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx"))
    if precision.per_channel and opset < _FIRST_PER_CHANNEL_OPSET:
        proto = onnx.version_converter.convert_version(proto, _FIRST_PER_CHANNEL_OPSET)
    # Use a copy, because the tools write files next to the model that they are given.
    copy = target.with_name(f"fp32-{target.stem}.onnx")
    onnx.save(proto, copy)
    common_options = precision.model_dump(include={"per_channel", "reduce_range"})
    if precision.is_static:
        quantization.quantize_static(
            *(copy, target, _CalibrationReader(feeds)),
            op_types_to_quantize=list(precision.operators or _STATIC_OPERATORS),
            activation_type=quantization.QuantType.QUInt8,
            **common_options,
        )
    else:
        # Most onnxruntime releases have no ConvInteger kernel for signed weights.
        has_conv = any(node.op_type == "Conv" for node in proto.graph.node)
        quantization.quantize_dynamic(
            *(copy, target, list(precision.operators) or None),
            weight_type=quantization.QuantType["QUInt8" if has_conv else "QInt8"],
            **common_options,
        )
    if not _is_quantised([node.op_type for node in read_proto(target).graph.node]):
        raise MatrixError(f"{source.name} has no layer that {precision.label} applies to.")


def _converted_model_path(
    model: ModelFile, precision: PrecisionConfig, generator: InputGenerator
) -> Path:
    import onnxruntime

    if model.size > _MAX_MODEL_BYTES:
        raise MatrixError("a model over 2 GB cannot be converted here. Give a converted `model`.")
    # Use another seed, so that generated calibration inputs differ from the inputs that are
    # compared.
    calibration_generator = dataclasses.replace(generator, seed=generator.seed + 1)
    feeds = (
        make_tensors(model.inputs or (), precision.calibration, calibration_generator)
        if precision.is_static
        else []
    )
    options_json = precision.model_dump_json(exclude={"calibration", "tolerance", "method"})
    key = text_hash(
        model.files.digest,
        options_json,
        hashlib.sha256(pack_tensors(feeds)).hexdigest(),
        onnxruntime.__version__,
    )
    path = cache_folder("files") / key[:24] / f"{model.files.path.stem}.onnx"
    if not path.is_file():
        require_writable_cache(path.parent)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch, _suppress_tool_output():
            try:
                _convert(model.files.path, Path(scratch, path.name), precision, feeds)
            except (MatrixError, OSError):
                raise
            except Exception as error:
                reason = " ".join(str(error).split())[:300] or type(error).__name__
                raise MatrixError(
                    f"onnxruntime cannot convert {model.files.path.name} to {precision.label} "
                    f"({reason}). Give a converted `model` instead."
                ) from error
            shutil.move(Path(scratch, path.name), path)
    return path


def convert_to_precision(
    model: ModelFile, settings: Settings, generator: InputGenerator
) -> ModelFile:
    """Returns the model at the precision that the settings ask for.

    The result keeps the original model's nodes, so that layers can be matched across precisions.
    """
    precision = settings.precision
    if not precision:
        return model
    _check_is_fp32(model)
    is_native = precision.type == "fp16" and settings.runtime.has_native_fp16
    if precision.type == "fp32" or is_native:
        return model
    file_set = file_set_of(_converted_model_path(model, precision, generator))
    return dataclasses.replace(model, files=file_set, original=model.files)
