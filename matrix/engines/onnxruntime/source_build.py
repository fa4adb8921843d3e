"""Plans how to build onnxruntime from source."""

from dataclasses import replace
from pathlib import Path

from matrix.engines.cuda_plan import CudaPlan
from matrix.engines.settings import OnnxRuntimeSettings
from matrix.engines.source_builds import (
    PORTABLE_ARCHITECTURE,
    TOOLCHAIN,
    SourceBuild,
    compiler_setup,
    require_literal_flags,
    source_build_title,
)


def plan_source_build(runtime: OnnxRuntimeSettings, cuda: CudaPlan | None) -> SourceBuild:
    flags = require_literal_flags(dict(runtime.flags), "onnxruntime")
    arguments = list(runtime.arguments)
    if cuda:
        home = "/opt/matrix/cuda" if cuda.conda else "/usr/local/cuda"
        cudnn = "/opt/matrix/cuda/nvidia/cudnn" if cuda.wheels else home if cuda.conda else "/usr"
        arguments += ["--use_cuda", "--cuda_home", home, "--cudnn_home", cudnn]
        targets = ";".join(cuda.architectures or [PORTABLE_ARCHITECTURE]).replace(".", "")
        flags.setdefault("CMAKE_CUDA_ARCHITECTURES", targets)
    added = arguments[len(runtime.arguments) :]
    added += [f"{name}={value}" for name, value in flags.items() if name not in runtime.flags]
    has_user_flags = runtime.flags or runtime.arguments
    notes = (f"Added to your build flags: {' '.join(added)}.",) if has_user_flags and added else ()
    if flags:
        arguments += ["--cmake_extra_defines", *(f"{k}={v}" for k, v in sorted(flags.items()))]
    compiler, selection = compiler_setup(runtime)
    command = (*selection, "sh", "/opt/matrix/step.sh", "onnxruntime", *arguments)
    toolchain = (*TOOLCHAIN, *compiler)
    build = SourceBuild(
        "onnxruntime",
        source_build_title("onnxruntime", runtime, cuda),
        command,
        toolchain,
        notes=notes,
        makes_wheel=True,
    )
    if runtime.folder:
        return replace(build, folders={"onnxruntime": Path(runtime.folder)})
    url = runtime.repository or "https://github.com/microsoft/onnxruntime.git"
    ref = runtime.ref or (f"v{runtime.pinned}" if runtime.pinned else "HEAD")
    return replace(build, repositories={"onnxruntime": (url, ref)})
