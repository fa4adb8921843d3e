"""The names of the onnxruntime options that both the engine and the program hooks use."""

from __future__ import annotations

import os
from typing import Any

SWITCHES = ("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse")
GRAPH_OPTIONS = ("enable_cuda_graph", "trt_cuda_graph_enable")
# The session options that are read back.
READ_BACK = (
    *("graph_optimization_level", "execution_mode", "intra_op_num_threads", "inter_op_num_threads"),
    *(*SWITCHES, "use_deterministic_compute"),
)
# The provider options that are recorded in the fingerprint.
RECORDED = (
    *("use_tf32", "cudnn_conv_algo_search", "trt_fp16_enable", "trt_int8_enable"),
    *GRAPH_OPTIONS,
)
# This is a run option. A session also accepts the option, but ignores it.
SHRINKAGE = "memory.enable_memory_arena_shrinkage"
# TensorRT's boolean options whose names do not end in `_enable`.
TENSORRT_SWITCHES = (
    *("trt_int8_use_native_calibration_table", "trt_dump_subgraphs", "trt_force_timing_cache"),
    *("trt_force_sequential_engine_build", "trt_layer_norm_fp32_fallback"),
    *("trt_detailed_build_log", "trt_dump_ep_context_model", "trt_engine_hw_compatible"),
)
_FIRST_WITH_POOL_VARIABLES = (1, 29)


def pool_size(options: Any, name: str, release: str) -> int:
    """Returns the effective `intra_op_num_threads` or `inter_op_num_threads`.

    0 means one thread for each core.
    """
    if (requested := int(getattr(options, name))) > 0:
        return requested
    variable = os.environ.get(f"ORT_{name.upper()}", "")
    is_read = tuple(map(int, release.split(".")[:2])) >= _FIRST_WITH_POOL_VARIABLES
    return int(variable) if is_read and variable.isdecimal() else 0
