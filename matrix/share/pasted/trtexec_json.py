"""Reads the JSON of TensorRT's trtexec: --exportProfile and --exportTimes."""

import re
import statistics
from typing import Annotated

from pydantic import BaseModel, Field

from matrix.errors import MatrixError
from matrix.share.pasted.json_list import take_json_objects
from matrix.share.pasted.layer_rows import PastedLayerRow, add_layers, total_if_shares_complete
from matrix.share.pasted.reader import LatencyStatistic, PastedResult, PastedText, set_timing_tool

_LAYER = re.compile(r'"averageMs"\s*:')
_INFERENCE = re.compile(r'"startComputeMs"\s*:')
_BoundedFloat = Annotated[float, Field(ge=0, lt=1e12)]


class _TrtexecLayer(BaseModel):
    """One object of --exportProfile. The first object has only the number of inferences."""

    name: str = ""
    ms: _BoundedFloat | None = Field(None, alias="averageMs")
    percentage: _BoundedFloat = 0


class _TrtexecInference(BaseModel):
    latency_ms: _BoundedFloat = Field(alias="latencyMs")
    gpu_ms: _BoundedFloat = Field(alias="computeMs")
    upload_ms: _BoundedFloat | None = Field(None, alias="h2dMs")


def _read_profile(paste: PastedText, pasted: PastedResult) -> None:
    layers, _ = take_json_objects(paste, _TrtexecLayer, _LAYER, "a layer of trtexec's profile")
    rows = [
        PastedLayerRow(1, layer.name, layer.ms)
        for layer in layers
        if layer.name and layer.ms is not None
    ]
    if not rows:
        raise MatrixError(f"{paste.place}: trtexec's profile has no layer. Use the original file.")
    percents = [layer.percentage for layer in layers if layer.name and layer.ms is not None]
    if sum(percents) > 101:
        raise MatrixError(f"{paste.place}: the layers add up to over 100%. Use the original file.")
    add_layers(rows, total_if_shares_complete(rows, percents, 0.001), paste, pasted)
    pasted.statistic = "mean"


def _read_times(paste: PastedText, pasted: PastedResult) -> None:
    inferences, is_complete = take_json_objects(
        paste, _TrtexecInference, _INFERENCE, "an inference of trtexec's"
    )
    if not (
        inferences
        and is_complete
        and all(inference.latency_ms and inference.gpu_ms for inference in inferences)
    ):
        raise MatrixError(f"{paste.place}: trtexec's times are cut off. Use the original file.")
    pasted.figures |= {
        LatencyStatistic.MEAN: statistics.fmean(inference.latency_ms for inference in inferences),
        LatencyStatistic.MEDIAN: statistics.median(
            inference.latency_ms for inference in inferences
        ),
        LatencyStatistic.GPU: statistics.fmean(inference.gpu_ms for inference in inferences),
    }
    if inferences[0].upload_ms is not None:
        pasted.conditions["data transfers"] = "included" if inferences[0].upload_ms else "left out"


def read(paste: PastedText, pasted: PastedResult) -> bool:
    for marker, read_list in ((_LAYER, _read_profile), (_INFERENCE, _read_times)):
        if marker.search(paste.text):
            set_timing_tool("trtexec", paste, pasted)
            read_list(paste, pasted)
            return True
    return False
