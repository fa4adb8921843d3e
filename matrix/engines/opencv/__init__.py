"""The OpenCV engine, which runs ONNX models with OpenCV's DNN module."""

from matrix.catalogue import (
    default_cuda_for,
    load_catalogue,
    nearest_first,
    requirement_for_release,
    version,
)
from matrix.engines.base import BOOLEAN_VALUES, Engine, SettingProblem, is_on
from matrix.engines.cuda_plan import CudaPlan
from matrix.engines.gpu_advice import GpuAdvice
from matrix.engines.opencv.source_build import plan_source_build
from matrix.engines.opencv.tuning import OpenCVTuning
from matrix.engines.settings import EngineSettings
from matrix.engines.source_builds import SourceBuild
from matrix.errors import ConflictFixes, SettingsConflict
from matrix.requirements import CONDA_PREFIX, exact_release

_GUI_DISTRIBUTIONS = ("opencv-python", "opencv-contrib-python")


class OpenCVEngine(Engine):
    name = "opencv"
    tuning = OpenCVTuning()
    gpu_advice = GpuAdvice(
        title="OpenCV",
        build_fix="No wheel of OpenCV has CUDA, so compile OpenCV with `WITH_CUDA=ON` and "
        "`OPENCV_DNN_CUDA=ON`",
        request_fix="Call `setPreferableBackend(cv2.dnn.DNN_BACKEND_CUDA)` and "
        "`setPreferableTarget(cv2.dnn.DNN_TARGET_CUDA)`",
        start_fix="Run `matrix doctor --gpu`",
    )
    binary_name_pattern = r"cv2\.|libopencv_"
    module = "cv2"
    distributions = (
        *("opencv-python-headless", "opencv-contrib-python-headless", *_GUI_DISTRIBUTIONS),
        *("conda:opencv", "conda:py-opencv"),
    )
    devices = ("cpu", "cuda", "opencl")
    options = {
        "backend": (),
        "target": (),
        "engine": (),
        "fusion": BOOLEAN_VALUES,
        "winograd": BOOLEAN_VALUES,
    }
    reads_images = has_native_fp16 = True

    def find_problem(self, settings: EngineSettings) -> SettingProblem:
        target = settings.options.get("target", "").lower()
        if settings.precision and settings.precision.type == "fp32" and target.endswith("fp16"):
            return "precision", f"options.target is {target}. Keep only one of the two settings."
        return None

    def system_libraries(self, settings: EngineSettings) -> tuple[str, ...]:
        has_gui = not settings.opencv and settings.packages.keys() & _GUI_DISTRIBUTIONS
        return ("libgl1", "libglib2.0-0") if has_gui else ()

    def distribution(self, settings: EngineSettings) -> str:
        return f"opencv{'-contrib' if settings.opencv_release.contrib else ''}-python-headless"

    def check_listed_packages(self, settings: EngineSettings, listed: dict[str, str]) -> None:
        """Rejects an OpenCV wheel under `packages`. Called only when the settings ask for CUDA.

        `listed` holds only OpenCV distributions. The error suggests values for the `opencv`
        setting, which compiles OpenCV with CUDA.
        """
        if not any(name.startswith(CONDA_PREFIX) for name in listed):
            releases = [exact_release(listed[min(listed)]) or "latest", "latest"]
            raise SettingsConflict(
                f"{min(listed)} under packages has no CUDA", {self.name: releases}
            )

    def is_compiled(self, settings: EngineSettings) -> bool:
        release = settings.opencv_release
        # OpenCV's wheels are built without CUDA.
        needs_cuda = self.is_chosen(settings) and (settings.wants_cuda or bool(settings.cuda))
        return not release.wheel and (release.from_source or needs_cuda)

    def source_build(self, settings: EngineSettings, cuda: CudaPlan | None) -> SourceBuild:
        return plan_source_build(settings, cuda)

    def _version_compiled_with_cuda(self, settings: EngineSettings) -> str | None:
        """Returns the OpenCV version if a pinned version will be compiled against CUDA."""
        release = settings.opencv_release
        if release.wheel or not is_on(release.flags.get("WITH_CUDA", "ON")):
            return None
        return release.pinned if self.is_chosen(settings) or release.from_source else None

    def _needs_old_cuda(self, settings: EngineSettings) -> bool:
        release = self._version_compiled_with_cuda(settings)
        return bool(release and version(release) < version("4.10"))

    def preferred_cuda_versions(self, settings: EngineSettings) -> tuple[str, ...]:
        return (default_cuda_for("11"),) if self._needs_old_cuda(settings) else ()

    def preferred_cudnn_version(self, settings: EngineSettings) -> str | None:
        return "8" if self._needs_old_cuda(settings) else None

    def check_cudnn(
        self, settings: EngineSettings, cuda: str, cudnn: str, other_cuda: ConflictFixes
    ) -> None:
        opencv = self._version_compiled_with_cuda(settings)
        if not opencv:
            return
        tables = load_catalogue()["opencv"]
        other_releases = {"opencv": nearest_first(tables["suggest"], opencv)}
        if version(opencv) < version(
            requirement_for_release(tables["first_for_cuda"], cuda) or "0"
        ):
            reason = f"OpenCV {opencv} does not compile against CUDA {cuda}"
            raise SettingsConflict(reason, {**other_releases, **other_cuda})
        if version(opencv) < version(
            requirement_for_release(tables["first_for_cudnn"], cudnn) or "0"
        ):
            reason = f"OpenCV {opencv} does not compile against cuDNN {cudnn}"
            raise SettingsConflict(reason, {**other_releases, "cudnn": ["8"]})

    def repro_script_lines(self, settings: EngineSettings) -> list[str]:
        options = settings.options
        device = settings.device.lower().partition(":")[0]
        backend = options.get("backend", "cuda" if device == "cuda" else "opencv").upper()
        target = options.get("target", device).upper()
        is_default = (backend, target) == ("OPENCV", "CPU")
        lines = ["import cv2 as runtime"]
        if settings.threads:
            lines.append(f"runtime.setNumThreads({settings.threads})")
        if backend == "CUDA":
            lines.append(f"runtime.cuda.setDevice({settings.gpu_number})")
        if "engine" in options:
            lines.append(f"engine = [{_constant('ENGINE_' + options['engine'].upper())}]")
        elif is_default:
            lines.append("engine = []")
        else:
            # The default engine of OpenCV 5.0 ignores every backend except the CPU.
            has_classic = 'hasattr(runtime.dnn, "ENGINE_CLASSIC")'
            lines.append(f"engine = [runtime.dnn.ENGINE_CLASSIC] if {has_classic} else []")
        lines.append("net = runtime.dnn.readNetFromONNX(model, *engine)")
        if not is_default:
            lines.append(f"net.setPreferableBackend({_constant('DNN_BACKEND_' + backend)})")
            lines.append(f"net.setPreferableTarget({_constant('DNN_TARGET_' + target)})")
        for name in sorted(options.keys() & {"fusion", "winograd"}):
            lines.append(f"net.enable{name.title()}({is_on(options[name])})")
        return [
            *lines,
            "names = net.getUnconnectedOutLayersNames()",
            # OpenCV may list the outputs in a different order than the model does.
            "names = output_names if set(names) == set(output_names) else names",
            "def infer():",
            "    for name, tensor in feed.items():",
            "        net.setInput(tensor, name)",
            "    return net.forward(names)",
        ]


def _constant(name: str) -> str:
    """Returns code that reads a constant of cv2.dnn.

    The name is quoted, because it is user input.
    """
    return f"getattr(runtime.dnn, {name!r})"
