"""Lists the onnxruntime options that `matrix tune` tries, and writes the code that sets them."""

import re
from itertools import starmap

from packaging.version import Version

from matrix.engines.onnxruntime.repro_script import session_line
from matrix.engines.tuning import DEVICE, REUSE, THREADS, ModelValues, OptionValue, RuntimeTuning

# Release 1.29 is the first that reads the variable.
THREAD_VARIABLE = ("ORT_INTRA_OP_NUM_THREADS", "1.29")
_PACKAGE = re.compile(r"packages\.onnxruntime(-gpu|-openvino|-directml)?")
_SPINNING = "session.intra_op.allow_spinning"
_LEVEL, _MODE, _SEARCH = "graph_optimization_level", "execution_mode", "cudnn_conv_algo_search"
_CUDA = "CUDAExecutionProvider"
_CUDA_OPTIONS = (_SEARCH, "use_tf32")
_MEMORY_SWITCHES = {
    "enable_cpu_mem_arena": "memory arena",
    "enable_mem_pattern": "memory pattern planning",
}


def _provider_lines(options: dict[str, str]) -> list[str]:
    cuda_options = {name: options[name] for name in _CUDA_OPTIONS if name in options}
    if DEVICE in options:
        return [
            f"providers = [({_CUDA!r}, {cuda_options!r}), 'CPUExecutionProvider']",
            "provider_options = None",
        ]
    if not cuda_options:
        return []
    return [
        "providers = providers or ['CPUExecutionProvider']",
        "listed = zip(providers, provider_options or [{}] * len(providers))",
        "pairs = dict((p, given) if isinstance(p, str) else p for p, given in listed)",
        f"if {_CUDA!r} in pairs:",
        f"    pairs[{_CUDA!r}] = dict(pairs[{_CUDA!r}], **{cuda_options!r})",
        "providers, provider_options = list(pairs.items()), None",
    ]


class OnnxRuntimeTuning(RuntimeTuning):
    title = "onnxruntime"
    thread_arguments = {"RapidOCR": "intra_op_num_threads"}
    thread_safe_loaders = ("InferenceSession",)

    def owns(self, model: ModelValues) -> bool:
        return _LEVEL in model

    def read_back(self, model: ModelValues, name: str) -> str | None:
        if name == THREADS:
            return model.get("threads.runtime", model["intra_op_num_threads"]).replace(
                "default", "0"
            )
        if name == DEVICE:
            return "cuda" if _CUDA in model.get("provider", "") else "cpu"
        value = model.get(name, "1" if name == _SPINNING else "")
        if name in (_LEVEL, _MODE):
            return "disable" if "DISABLE" in value else value.rpartition("_")[2].lower()
        return {"True": "1", "False": "0"}.get(value, value) or None

    def _graph_options(self, model: ModelValues, cores: int) -> list[OptionValue]:
        level, is_parallel = self.read_back(model, _LEVEL), "PARALLEL" in model[_MODE]
        if level == "all":
            text = "Stop onnxruntime's graph optimisation at `extended`, before the layout changes."
            options = [OptionValue("option", _LEVEL, "extended", text)]
        else:
            text = f"Turn on all of onnxruntime's graph optimisations. The level is `{level}`."
            options = [OptionValue("option", _LEVEL, "all", text, is_indicated=True)]
        if is_parallel:
            text = "Let onnxruntime run one node at a time. The parallel mode adds a thread pool."
            options.append(OptionValue("option", _MODE, "sequential", text, is_indicated=True))
        elif cores > 2:
            text = "Let onnxruntime run independent nodes in parallel."
            options.append(OptionValue("option", _MODE, "parallel", text))
        return options

    def options_to_try(self, model: ModelValues, cores: int) -> list[OptionValue]:
        options = self._graph_options(model, cores)
        for name, title in _MEMORY_SWITCHES.items():
            if self.read_back(model, name) == "0":
                text = f"Turn on onnxruntime's {title}, which reuses buffers between inferences."
                options.append(OptionValue("allocator", name, "1", text))
        if self.read_back(model, THREADS) != "1":
            spins = self.read_back(model, _SPINNING) == "1"
            text = (
                "Let onnxruntime's idle threads sleep. They spin, which takes CPU time from others."
                if spins
                else "Let onnxruntime's idle threads spin, so that they start work sooner."
            )
            options.append(OptionValue("spinning", _SPINNING, "0" if spins else "1", text))
        if search := model.get(_SEARCH):
            options += [
                OptionValue("option", _SEARCH, value, f"Set {_SEARCH} to {value}, not {search}.")
                for value in ("HEURISTIC", "EXHAUSTIVE", "DEFAULT")
            ]
        return options

    def gpu_options(self, facts: dict[str, str]) -> dict[str, str]:
        has_cuda = "packages.onnxruntime-gpu" in facts
        return {DEVICE: "cuda", "use_tf32": "0"} if has_cuda else {}

    def thread_variables(self, facts: dict[str, str]) -> tuple[str, ...]:
        variable, first_release = THREAD_VARIABLE
        releases = [value for key, value in facts.items() if _PACKAGE.fullmatch(key)]
        name, _, release = facts.get("runtime", "").partition(" ")
        release = release if name == self.title else next(iter(releases), "0")
        return (variable,) if Version(release) >= Version(first_release) else ()

    def session_option(self, name: str, value: str) -> tuple[str, str] | None:
        if name == _SPINNING:
            return name, f'"{value}"'
        name = "intra_op_num_threads" if name == THREADS else name
        line = session_line(name, value, ())
        return (
            (name, line.partition(" = ")[2].replace("runtime.", "onnxruntime.")) if line else None
        )

    def startup_lines(self, options: dict[str, str]) -> list[str]:
        assignments = [
            f'sess_options.add_session_config_entry("{name}", {value})'
            if "." in name
            else f"sess_options.{name} = {value}"
            for name, value in filter(None, starmap(self.session_option, options.items()))
        ]
        if assignments:
            assignments.insert(0, "sess_options = sess_options or onnxruntime.SessionOptions()")
        providers = _provider_lines(options)
        signature, arguments = "*args, **kwargs", "*args, **kwargs"
        if providers:
            signature = "providers=None, provider_options=None, **kwargs"
            arguments = "providers, provider_options, **kwargs"
        body = [f"_open_session(self, path_or_bytes, sess_options, {arguments})"]
        if REUSE in options:
            body = [
                f"key = path_or_bytes, repr(({arguments.replace('*', '')}))",
                "if key not in _sessions:",
                f"    {body[0]}",
                "    _sessions[key] = self.__dict__",
                "self.__dict__ = _sessions[key]",
            ]
        return [
            "import onnxruntime",
            "",
            "_open_session = onnxruntime.InferenceSession.__init__",
            *(["_sessions = {}"] if REUSE in options else []),
            "",
            f"def _open_tuned(self, path_or_bytes, sess_options=None, {signature}):",
            *(f"    {line}" for line in (*assignments, *providers, *body)),
            "",
            "onnxruntime.InferenceSession.__init__ = _open_tuned",
        ]
