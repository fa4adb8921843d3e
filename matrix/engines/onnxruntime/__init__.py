"""The onnxruntime engine, with any execution provider."""

import difflib
import re
from pathlib import Path

from matrix.catalogue import default_cuda_for, load_catalogue, major
from matrix.engines.base import BOOLEAN_VALUES, Engine, SettingProblem, is_on
from matrix.engines.cuda_plan import CudaPlan, CudaRequirements
from matrix.engines.gpu_advice import GpuAdvice
from matrix.engines.onnx_format import ONNX, read_proto
from matrix.engines.onnxruntime import gpu_wheels
from matrix.engines.onnxruntime.ort_format import ORT
from matrix.engines.onnxruntime.repro_script import ARENA_SHRINKAGE_OPTION, script_lines
from matrix.engines.onnxruntime.source_build import plan_source_build
from matrix.engines.onnxruntime.tuning import THREAD_VARIABLE, OnnxRuntimeTuning
from matrix.engines.settings import EngineSettings
from matrix.engines.source_builds import SourceBuild
from matrix.errors import ConflictFixes, SettingsConflict
from matrix.requirements import CONDA_PREFIX, exact_release

OPTIMIZATION_LEVELS = ("disable", "off", "basic", "extended", "all", "on")
_NATIVE_LEVELS = ("ort_disable_all", "ort_enable_basic", "ort_enable_extended", "ort_enable_all")
_CONFIG_PREFIXES = ("session.", "optimization.", "ep.", "mlas.", "memory.")
_GPU_WHEEL = "onnxruntime-gpu"
# The highest ONNX IR version that onnxruntime 1.20.1 loads. `init` suggests that release.
_MAX_IR_OF_1_20 = 10
_COMMON_PROVIDERS = ("cpu", "cuda", "tensorrt", "openvino", "nvtensorrtrtx")
_PROVIDER_NICKNAMES = {"gpu": "cuda", "nvidia": "cuda", "trt": "tensorrt"}


def _provider(settings: EngineSettings) -> str:
    return settings.device.lower().partition(":")[0]


def _intended_provider(provider: str) -> str | None:
    """Returns the common provider that the user probably meant, if the name looks like a mistake.

    Every other provider name is accepted.
    """
    name = provider.removesuffix("executionprovider")
    close = difflib.get_close_matches(name, _COMMON_PROVIDERS, n=1, cutoff=0.75)
    return _PROVIDER_NICKNAMES.get(name) or (close[0] if close and close[0] != name else None)


class OnnxRuntimeEngine(Engine):
    name = module = "onnxruntime"
    binary_name_pattern = r"(lib)?onnxruntime"
    distributions = (
        *("onnxruntime", _GPU_WHEEL, "onnxruntime-openvino", "onnxruntime-directml"),
        "conda:onnxruntime",
    )
    formats = (ONNX, ORT)
    takes_artifacts = True
    takes_custom_ops = True
    # disable_synchronize_execution_providers is left out, because with that option a run returns
    # before the device has finished.
    run_options = (
        ARENA_SHRINKAGE_OPTION,
        "only_execute_path_to_fetches",
        "gpu_graph_id",
        "qnn.*",
        "ep.*",
    )
    thread_option = "intra_op_num_threads"
    thread_variable = THREAD_VARIABLE
    tuning = OnnxRuntimeTuning()
    gpu_advice = GpuAdvice(
        title="onnxruntime",
        build_fix=f"Install {_GPU_WHEEL} in place of onnxruntime",
        request_fix='Create the session with `providers=["CUDAExecutionProvider"]`',
        start_fix=f"Install the CUDA and cuDNN that this {_GPU_WHEEL} needs. If they come from "
        "NVIDIA's wheels, the program must call `onnxruntime.preload_dlls()`",
        rival_wheels=("onnxruntime", _GPU_WHEEL),
    )
    options = {
        "graph_optimization_level": OPTIMIZATION_LEVELS + _NATIVE_LEVELS,
        "execution_mode": ("sequential", "parallel", "ort_sequential", "ort_parallel"),
        "intra_op_num_threads": (),
        "inter_op_num_threads": (),
        "enable_cpu_mem_arena": BOOLEAN_VALUES,
        "enable_mem_pattern": BOOLEAN_VALUES,
        "enable_mem_reuse": BOOLEAN_VALUES,
        "use_deterministic_compute": BOOLEAN_VALUES,
        "io_binding": BOOLEAN_VALUES,
        "session.intra_op.allow_spinning": BOOLEAN_VALUES,
        "session.inter_op.allow_spinning": BOOLEAN_VALUES,
        "session.disable_prepacking": BOOLEAN_VALUES,
        "session.set_denormal_as_zero": BOOLEAN_VALUES,
        "session.force_spinning_stop": BOOLEAN_VALUES,
    }

    def initial_matrix_axes(self, model: Path) -> tuple[str, str]:
        """Returns the axis to compare, and then an alternative axis.

        Releases are compared unless 1.20.1 may fail to load the model. Threads are compared then.
        """
        if model.suffix.lower() in ORT.suffixes or read_proto(model).ir_version > _MAX_IR_OF_1_20:
            return "threads: [1, 2]", "onnxruntime: [1.23.2, latest]"
        return "onnxruntime: [1.20.1, latest]", "threads: [1, 2]"

    def accepts_unlisted_option(self, settings: EngineSettings, option: str) -> bool:
        # A session accepts any configuration entry, and each provider has additional options.
        return option.startswith(_CONFIG_PREFIXES) or _provider(settings) != "cpu"

    def find_problem(self, settings: EngineSettings) -> SettingProblem:
        if intended := _intended_provider(_provider(settings)):
            return (
                "device",
                f"onnxruntime has no '{_provider(settings)}'. Did you mean '{intended}'?",
            )
        if not is_on(settings.options.get("io_binding")):
            return None
        if not settings.wants_cuda and _provider(settings) != "cpu":
            return (
                "options.io_binding",
                "this option needs cpu, cuda or tensorrt. Remove the option.",
            )
        if settings.stages:
            return (
                "options.io_binding",
                "stages need their tensors on the host. Remove stages or io_binding.",
            )
        return None

    def runs_on_cpu(self, settings: EngineSettings) -> bool:
        if _provider(settings) == "openvino":
            return settings.options.get("device_type", "").lower() == "cpu"
        return _provider(settings) in ("cpu", "xnnpack", "dnnl")

    def intel_devices(self, settings: EngineSettings) -> set[str]:
        uses_openvino = _provider(settings).startswith("openvino")
        device_type = settings.options.get("device_type", "") if uses_openvino else ""
        return set(re.findall("GPU|NPU", device_type.upper()))

    def _uses_gpu_wheel(self, settings: EngineSettings) -> bool:
        release = settings.onnxruntime_release
        if not self.is_chosen(settings) or release.from_source or release.wheel:
            return False
        return release.variant == "gpu" or (release.variant is None and settings.has_cuda)

    def _is_catalogued(self, settings: EngineSettings) -> bool:
        """Returns whether the catalogue describes the wheel.

        Another index may have other builds.
        """
        return self._uses_gpu_wheel(settings) and not settings.onnxruntime_release.index

    def _pinned(self, settings: EngineSettings) -> str | None:
        if settings.onnxruntime:
            return settings.onnxruntime_release.pinned
        return None if settings.indexes else exact_release(settings.packages.get(_GPU_WHEEL))

    def distribution(self, settings: EngineSettings) -> str:
        if self._uses_gpu_wheel(settings):
            return _GPU_WHEEL
        implied = "openvino" if _provider(settings).startswith("openvino") else "cpu"
        return f"onnxruntime-{settings.onnxruntime_release.variant or implied}".removesuffix("-cpu")

    def installer_options(self, settings: EngineSettings, cuda: CudaPlan | None) -> tuple[str, ...]:
        if settings.wants_cuda and self.is_chosen(settings) and not self._uses_gpu_wheel(settings):
            reason = f"the {settings.onnxruntime_release.variant} wheel has no CUDA"
            raise SettingsConflict(reason, {"onnxruntime.variant": ["gpu"]})
        return ()

    def check_listed_packages(self, settings: EngineSettings, listed: dict[str, str]) -> None:
        if not any(name == _GPU_WHEEL or name.startswith(CONDA_PREFIX) for name in listed):
            pinned = exact_release(listed[min(listed)])
            releases = [pinned or "latest", *gpu_wheels.releases_near(pinned), "latest"]
            raise SettingsConflict(
                f"{min(listed)} under packages has no CUDA", {self.name: releases}
            )

    def is_compiled(self, settings: EngineSettings) -> bool:
        return settings.onnxruntime_release.from_source

    def source_build(self, settings: EngineSettings, cuda: CudaPlan | None) -> SourceBuild:
        return plan_source_build(settings.onnxruntime_release, cuda)

    def preferred_cuda_versions(self, settings: EngineSettings) -> tuple[str, ...]:
        if not self._is_catalogued(settings):
            return ()
        series = gpu_wheels.default_series(self._pinned(settings))
        return (series.least_cuda or default_cuda_for(series.cuda),)

    def cuda_requirements(
        self,
        settings: EngineSettings,
        cuda: str,
        architectures: tuple[str, ...],
        other_cuda: ConflictFixes,
    ) -> CudaRequirements | None:
        pinned, is_known = self._pinned(settings), major(cuda) in load_catalogue()["cuda"]["majors"]
        if not self._is_catalogued(settings) or not (pinned or is_known):
            return None
        fitting = gpu_wheels.choose_series(pinned, cuda, architectures, other_cuda)
        newest = fitting[-1]
        return CudaRequirements(
            f"{_GPU_WHEEL} {pinned or gpu_wheels.version_range([newest])}",
            newest.cudnn,
            newest.tensorrt,
            range=None if pinned else gpu_wheels.version_range(fitting),
            releases=() if pinned else tuple(name for series in fitting for name in series.suggest),
            other_releases={self.name: gpu_wheels.releases_near(pinned)},
            notes=tuple(newest.notes(cuda, architectures)),
        )

    def setting_to_disable_tf32(self, facts: dict[str, str]) -> str | None:
        provider, option = facts.get("provider", ""), facts.get("provider.use_tf32")
        if provider.startswith("CUDAExecutionProvider") and option:
            return None if option == "0" else "options: {use_tf32: 0}"
        on_gpu = provider.startswith(("CUDAExecutionProvider", "TensorrtExecutionProvider"))
        return "env: {NVIDIA_TF32_OVERRIDE: 0}" if on_gpu else None

    def repro_script_lines(self, settings: EngineSettings) -> list[str]:
        return script_lines(settings, _CONFIG_PREFIXES)
