"""The options of onnxruntime that are read back, whoever set them."""

SWITCHES = ("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse")
GRAPH_OPTIONS = ("enable_cuda_graph", "trt_cuda_graph_enable")
# Of a session.
READ_BACK = (
    *("graph_optimization_level", "execution_mode", "intra_op_num_threads", "inter_op_num_threads"),
    *(*SWITCHES, "use_deterministic_compute"),
)
# Of a provider.
RECORDED = (
    *("use_tf32", "cudnn_conv_algo_search", "trt_fp16_enable", "trt_int8_enable"),
    *GRAPH_OPTIONS,
)
# Of a run. A session takes it too, and ignores it.
SHRINKAGE = "memory.enable_memory_arena_shrinkage"
