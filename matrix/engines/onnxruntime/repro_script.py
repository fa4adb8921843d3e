"""Generates the lines of repro.py that load and run a model with onnxruntime."""

from matrix.engines.base import BOOLEAN_VALUES, is_on
from matrix.engines.settings import EngineSettings

# This is a run option. A session also accepts the option, but ignores it.
ARENA_SHRINKAGE_OPTION = "memory.enable_memory_arena_shrinkage"
_LEVELS = {"off": "DISABLE_ALL", "disable": "DISABLE_ALL", "on": "ENABLE_ALL"}
_SWITCHES = (
    "enable_cpu_mem_arena",
    "enable_mem_pattern",
    "enable_mem_reuse",
    "use_deterministic_compute",
)
_GRAPH_OPTIONS = ("enable_cuda_graph", "trt_cuda_graph_enable")
# TensorRT's boolean options whose names do not end in `_enable`.
_TENSORRT_SWITCHES = (
    *("trt_int8_use_native_calibration_table", "trt_dump_subgraphs", "trt_force_timing_cache"),
    *("trt_force_sequential_engine_build", "trt_layer_norm_fp32_fallback"),
    *("trt_detailed_build_log", "trt_dump_ep_context_model", "trt_engine_hw_compatible"),
)
_PRELOAD = [
    "import ctypes",
    "try:",
    '    ctypes.CDLL("libcudnn.so.9")',
    "except OSError:",
    "    # CUDA may be in NVIDIA's wheels, where the loader does not look.",
    '    getattr(runtime, "preload_dlls", lambda: None)()',
]
# These providers have separate thread pools, which the session's thread count does not control.
_THREAD_OPTIONS = {"openvino": "num_of_threads", "xnnpack": "intra_op_num_threads"}


def _as_digit(value: str) -> str:
    return str(int(is_on(value))) if value.lower() in BOOLEAN_VALUES else value


def session_line(name: str, value: str, config_prefixes: tuple[str, ...]) -> str | None:
    """Returns the line that sets a session option, or None for any other option."""
    word = value.lower().replace("ort_enable_", "").replace("ort_", "").replace("_all", "")
    if name == "graph_optimization_level":
        level = _LEVELS.get(word, f"ENABLE_{word.upper()}")
        return f"options.{name} = runtime.GraphOptimizationLevel.ORT_{level}"
    if name == "execution_mode":
        return f"options.{name} = runtime.ExecutionMode.ORT_{word.upper()}"
    if name in _SWITCHES:
        return f"options.{name} = {is_on(value)}"
    if name in ("intra_op_num_threads", "inter_op_num_threads"):
        return f"options.{name} = {int(value)}"
    if name.startswith(config_prefixes):
        return f"options.add_session_config_entry({name!r}, {_as_digit(value)!r})"
    return None


def _run_lines(settings: EngineSettings) -> list[str]:
    entries = {
        name: value for name, value in settings.options.items() if name == ARENA_SHRINKAGE_OPTION
    }
    lines = [
        f"run_options.{name} = {is_on(value)}"
        if name == "only_execute_path_to_fetches"
        else f"run_options.add_run_config_entry({name!r}, {value!r})"
        for name, value in (entries | settings.run_options).items()
    ]
    return ["run_options = runtime.RunOptions()", *lines] if lines else []


def _provider_value(settings: EngineSettings, name: str, value: str) -> str:
    if name.startswith("trt_"):
        is_switch = name.endswith("_enable") or name in _TENSORRT_SWITCHES
        return str(is_on(value)) if is_switch else value
    return _as_digit(value) if settings.wants_cuda else value


def _bound_inference(
    settings: EngineSettings, stays_on_device: bool, extra_arguments: str
) -> list[str]:
    device = ("cuda", settings.gpu_number) if settings.wants_cuda else ("cpu", 0)
    run = [f"session.run_with_iobinding(binding{extra_arguments})", "binding.synchronize_outputs()"]
    lines = [
        f"device, binding = {device!r}, session.io_binding()",
        "bound = "
        "{name: runtime.OrtValue.ortvalue_from_numpy(feed[name], *device) for name in feed}",
        "for name, tensor in bound.items():",
        "    binding.bind_ortvalue_input(name, tensor)",
        "for output in session.get_outputs():",
        "    binding.bind_output(output.name, *device)",
    ]
    if stays_on_device:
        lines += [*run, "outputs = binding.copy_outputs_to_cpu()"]
        body = [*run, "return outputs"]
    else:
        copy_in = ["for name in feed:", "    bound[name].update_inplace(feed[name])"]
        body = [*copy_in, *run, "return binding.copy_outputs_to_cpu()"]
    return [*lines, "def infer():", *(f"    {line}" for line in body)]


def script_lines(settings: EngineSettings, config_prefixes: tuple[str, ...]) -> list[str]:
    """Returns the lines that open a session and define `infer()`.

    `config_prefixes` holds the name prefixes of the session's configuration entries.
    """
    device, _, number = settings.device.lower().partition(":")
    device = device.removesuffix("executionprovider")
    lines = ["import onnxruntime as runtime", "options = runtime.SessionOptions()"]
    lines += _PRELOAD if settings.wants_cuda else []
    provider_options = {"device_id": number} if number else {}
    if settings.threads:
        lines.append(f"options.intra_op_num_threads = {settings.threads}")
        if device in _THREAD_OPTIONS:
            provider_options[_THREAD_OPTIONS[device]] = str(settings.threads)
    for name, value in settings.options.items():
        if line := session_line(name, value, config_prefixes):
            lines.append(line)
        elif name != "io_binding":
            provider_options[name] = _provider_value(settings, name, value)
    lines += [
        "by_name = {name.lower(): name for name in runtime.get_available_providers()}",
        f"providers = [(by_name[{device + 'executionprovider'!r}], {provider_options!r})]",
    ]
    if settings.wants_tensorrt:
        on_cuda = ("CUDAExecutionProvider", {"device_id": str(settings.gpu_number)})
        lines.append(f"providers.append({on_cuda!r})")
    lines += [
        "session = runtime.InferenceSession(model, options, providers)",
        'assert session.get_providers()[0] == providers[0][0], "the provider did not start"',
    ]
    lines += (run_lines := _run_lines(settings))
    extra_arguments = ", run_options" if run_lines else ""
    stays_on_device = is_on(settings.options.get("io_binding"))
    if stays_on_device or any(is_on(settings.options.get(name)) for name in _GRAPH_OPTIONS):
        return lines + _bound_inference(settings, stays_on_device, extra_arguments)
    return [*lines, "def infer():", f"    return session.run(None, feed{extra_arguments})"]
