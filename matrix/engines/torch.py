"""The PyTorch engine. This module reads PyTorch models, and chooses the build for a CUDA version.

A model is a torch.export file, a TorchScript file, or a Python function that returns a module.
"""

import ast
import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matrix.catalogue import load_catalogue, minor, nearest_first, requirement_for_release, version
from matrix.engines.base import BOOLEAN_VALUES, Engine, SettingProblem, is_on
from matrix.engines.cuda_plan import CudaPlan, CudaRequirements
from matrix.engines.formats import (
    PARSE_ERRORS,
    FileFetcher,
    ModelContents,
    ModelFormat,
    ModelInput,
    check_download_complete,
)
from matrix.engines.gpu_advice import GpuAdvice
from matrix.engines.settings import EngineSettings
from matrix.engines.torch_tuning import TorchTuning
from matrix.errors import ConflictFixes, MatrixError, SettingsConflict

# The keys are the values of ScalarType in the schema of torch.export.
_TYPES = {
    1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64",
    6: "float16", 7: "float32", 8: "float64", 12: "bool",
}  # fmt: skip
_PROGRAM = re.compile(r"(.*/)?(models/model|serialized_exported_program)\.json")
_COMPILE_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


def _exported_input(path: Path, graph: Any, argument: Any) -> ModelInput:
    name = argument.get("as_tensor", {}).get("name")
    tensor = graph["tensor_values"].get(name, {})
    if tensor.get("dtype") not in _TYPES:
        raise MatrixError(
            f"{path}: an input is not a tensor that matrix can generate. Name a function that "
            "returns a module that wraps the model, as FILE.py:FUNCTION."
        )
    # A dynamic dimension is named after its symbol.
    shape = tuple(
        size["as_int"]
        if "as_int" in size
        else re.findall(r"\b[su]\d+|$", size["as_expr"]["expr_str"])[0]
        for size in tensor["sizes"]
    )
    return ModelInput(name, _TYPES[tensor["dtype"]], shape, None)


def _read_archive(path: Path) -> ModelContents:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if program := next(filter(_PROGRAM.fullmatch, names), None):
            module = json.loads(archive.read(program))["graph_module"]
            user_inputs = [entry.get("user_input") for entry in module["signature"]["input_specs"]]
            arguments = [entry["arg"] for entry in user_inputs if entry]
            return ModelContents(
                tuple(_exported_input(path, module["graph"], a) for a in arguments)
            )
    if any(name.endswith("/constants.pkl") for name in names):
        return ModelContents(None)
    raise MatrixError(
        f"{path} is a checkpoint from torch.save or a compiled package, with no program to run. "
        "Use torch.export.save, or name a function that loads the file, as FILE.py:FUNCTION."
    )


def _parsed(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError, RecursionError) as error:
        location = f"{path}:{getattr(error, 'lineno', None) or 1}"
        raise MatrixError(
            f"{location}: not valid Python: {getattr(error, 'msg', error)}."
        ) from error


def _referenced_files(tree: ast.Module, folder: Path) -> Iterator[Path]:
    """Yields the paths in `folder` that a Python file imports or names in a string."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and re.fullmatch(r"\w[\w./ -]{0,200}", str(node.value)):
            yield folder / str(node.value)
        modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom) and node.module:
            modules.append(node.module)
        for top in (module.partition(".")[0] for module in modules):
            yield folder / f"{top}.py"
            yield from (folder / top).glob("**/*.py")


def _read_python(path: Path) -> ModelContents:
    files = [path]
    for source in files:
        for candidate in (
            _referenced_files(_parsed(source), path.parent) if source.suffix == ".py" else ()
        ):
            if ".." not in candidate.parts[len(path.parent.parts) :] and candidate.is_file():
                files += [] if candidate in files else [candidate]
    definitions = (ast.FunctionDef, ast.ClassDef)
    functions = [node.name for node in _parsed(path).body if isinstance(node, definitions)]
    if not functions:
        raise MatrixError(f"{path} defines no function. Add one that returns the module.")
    companions = sorted(file.relative_to(path.parent).as_posix() for file in files[1:])
    return ModelContents(None, companions=tuple(companions), functions=tuple(functions))


def _read(path: Path, fetch: FileFetcher) -> ModelContents:
    check_download_complete(path, path.suffix)
    if path.suffix.lower() == ".py":
        return _read_python(path)
    try:
        return _read_archive(path)
    except (zipfile.BadZipFile, *PARSE_ERRORS) as error:
        raise MatrixError(
            f"{path} is cut short, or is neither a torch.export nor a TorchScript file. Save the "
            "model again, or name a function that loads the model, as FILE.py:FUNCTION."
        ) from error


def _builds() -> list[dict[str, Any]]:
    return list(load_catalogue()["torch"]["builds"])


def _builds_of_release(release: str) -> dict[str, Any]:
    return [row for row in _builds() if version(row["first"]) <= version(release)][-1]


def _uses_torch_compile(settings: EngineSettings) -> bool:
    mode = settings.options.get("compile", "off")
    return is_on(mode) or mode.lower() in _COMPILE_MODES


class TorchEngine(Engine):
    name = module = "torch"
    tuning = TorchTuning()
    gpu_advice = GpuAdvice(
        title="PyTorch",
        build_fix="Install a build of torch with CUDA, which has no `+cpu` in its version",
        request_fix='Move the model and its inputs to the GPU with `.to("cuda")`',
        start_fix="Upgrade NVIDIA's driver, or install a build of torch for an older CUDA",
    )
    binary_name_pattern = r"lib(torch|c10)"
    distributions = ("torch", "conda:pytorch")
    formats = (
        ModelFormat(
            "a PyTorch model",
            (".pt2", ".pt", ".pth", ".ts", ".torchscript", ".jit", ".py"),
            "FILE.pt2",
            _read,
            takes_inputs_in_order=True,
        ),
    )
    devices = ("cpu", "cuda")
    options = {
        "compile": BOOLEAN_VALUES + _COMPILE_MODES,
        "channels_last": BOOLEAN_VALUES,
        "cudnn_benchmark": BOOLEAN_VALUES,
        "allow_tf32": BOOLEAN_VALUES,
    }
    bundles_cuda = has_native_fp16 = True

    def find_problem(self, settings: EngineSettings) -> SettingProblem:
        cuda, release = settings.cuda, settings.torch_release
        cuda_settings: dict[str, object] = {"cudnn": settings.cudnn, "tensorrt": settings.tensorrt}
        cuda_settings |= {"cuda.from": cuda and cuda.source, "cuda.runtime": cuda and cuda.runtime}
        for key in (key for key, value in cuda_settings.items() if value):
            return key, "PyTorch's wheels bring their own CUDA libraries. Remove this setting."
        if settings.cuda_version and not self._is_catalogued(settings):
            return (
                "cuda",
                "this setting chooses among PyTorch's own builds. Give `torch` only a version.",
            )
        if settings.wants_cuda and release.variant == "cpu":
            return "torch.variant", "the cpu build has no CUDA. Remove this setting."
        for name in settings.options.keys() & {"cudnn_benchmark", "allow_tf32"}:
            if not settings.wants_cuda:
                return f"options.{name}", "this option needs device: cuda. Remove the option."
        if settings.compile:
            return "compile", "for torch.compile, write 'options: {compile: on}'."
        return None

    def compiles_at_load(self, settings: EngineSettings) -> bool:
        return _uses_torch_compile(settings)

    def system_programs(self, settings: EngineSettings) -> tuple[str, ...]:
        return ("g++", "python3-dev") if _uses_torch_compile(settings) else ()

    def _is_catalogued(self, settings: EngineSettings) -> bool:
        """Returns whether the wheel to install is an official CUDA build in the catalogue."""
        release = settings.torch_release
        is_listed = not settings.torch and settings.packages.keys() & self.distributions
        is_old = release.pinned and version(release.pinned) < version(_builds()[0]["first"])
        return not (release.wheel or release.index or release.variant or is_listed or is_old)

    def installer_options(self, settings: EngineSettings, cuda: CudaPlan | None) -> tuple[str, ...]:
        release = settings.torch_release
        if release.variant == "cpu":
            return ("--torch-backend=cpu",)
        if not (cuda and cuda.engine_requirements and self.is_chosen(settings)):
            return ()
        cuda_minor = minor(cuda.version)
        is_usual = (
            _builds_of_release(release.pinned or cuda.engine_requirements.releases[-1])["usual"]
            == cuda_minor
        )
        return () if is_usual else (f"--torch-backend=cu{cuda_minor.replace('.', '')}",)

    def install_notes(self, settings: EngineSettings) -> tuple[str, ...]:
        if settings.has_cuda or not self._is_catalogued(settings):
            return ()
        return (
            "On Linux, torch installs gigabytes of CUDA libraries. "
            "`torch.variant: cpu` leaves them out.",
        )

    def preferred_cuda_versions(self, settings: EngineSettings) -> tuple[str, ...]:
        if not (self.is_chosen(settings) and self._is_catalogued(settings)):
            return ()
        if pinned := settings.torch_release.pinned:
            return (
                _builds_of_release(pinned)["usual"],
                *reversed(_builds_of_release(pinned)["others"]),
            )
        return tuple(row["usual"] for row in reversed(_builds()))

    def cuda_requirements(
        self,
        settings: EngineSettings,
        cuda: str,
        architectures: tuple[str, ...],
        other_cuda: ConflictFixes,
    ) -> CudaRequirements | None:
        if settings.command or not self._is_catalogued(settings):
            return None
        rows, cuda_minor, pinned = _builds(), minor(cuda), settings.torch_release.pinned
        fitting = [row for row in rows if cuda_minor in (row["usual"], *row["others"])]
        # Prefer the usual builds, which are on the default index. Only PyTorch's index has the
        # others.
        chosen = [row for row in fitting if row["usual"] == cuda_minor] or fitting
        title = f"torch {pinned}" if pinned else "torch"
        if not fitting or (pinned and _builds_of_release(pinned) not in fitting):
            built_for = nearest_first(set(self.preferred_cuda_versions(settings)), cuda_minor)
            releases = nearest_first((row["suggest"] for row in chosen), pinned)
            reason = f"{title} has no build for CUDA {cuda_minor}"
            raise SettingsConflict(reason, {"cuda": built_for, self.name: releases})
        lowest = requirement_for_release(load_catalogue()["torch"]["lowest_gpu"], cuda_minor) or "0"
        for architecture in (
            architecture
            for architecture in architectures
            if version(architecture) < version(lowest)
        ):
            reason = (
                f"{title} for CUDA {cuda_minor} has no kernels for compute capability "
                f"{architecture}"
            )
            raise SettingsConflict(reason, other_cuda)
        if pinned:
            return CudaRequirements(title)
        later = rows[rows.index(chosen[-1]) + 1 :]
        version_range = f">={chosen[0]['first']}" + (f",<{later[0]['first']}" if later else "")
        return CudaRequirements(
            title, range=version_range, releases=tuple(row["suggest"] for row in chosen)
        )

    def setting_to_disable_tf32(self, facts: dict[str, str]) -> str | None:
        return "options: {allow_tf32: off}" if facts.get("provider.tf32") == "on" else None
