"""The base class of all engines. The defaults suit a Python runtime that is one wheel."""

from dataclasses import dataclass
from pathlib import Path

from matrix.engines.cuda_plan import CudaPlan, CudaRequirements
from matrix.engines.formats import ModelFormat
from matrix.engines.gpu_advice import GpuAdvice
from matrix.engines.onnx_format import ONNX
from matrix.engines.settings import EngineSettings
from matrix.engines.source_builds import SourceBuild
from matrix.engines.tuning import RuntimeTuning
from matrix.errors import ConflictFixes

# The dotted key of a setting that the engine cannot apply, and the reason. None means no problem.
SettingProblem = tuple[str, str] | None
BOOLEAN_VALUES = ("0", "1", "on", "off", "true", "false", "yes", "no")


def is_on(value: str | None) -> bool:
    return (value or "").upper() in ("ON", "1", "YES", "TRUE", "Y")


@dataclass(frozen=True)
class NpmLibrary:
    """The npm packages that a browser engine needs."""

    name: str
    version: str | None
    # For each package, a pattern for the files in its `dist` folder that the page loads.
    files: dict[str, str]


class Engine:
    """An inference runtime. The code that runs inside an environment is in runner/engines.

    The methods about installation are called on every engine, not only on the chosen engine,
    because one runtime may be installed next to another.
    """

    # The value of the `engine` setting. The version setting has this name too, and so does the
    # engine's table of known versions in images/catalogue.toml.
    name: str
    formats: tuple[ModelFormat, ...] = (ONNX,)
    # Empty if the engine accepts any device that the installed build supports.
    devices: tuple[str, ...] = ()
    # The valid values of each option. An empty tuple means that any value is valid.
    options: dict[str, tuple[str, ...]] = {}
    # Patterns for the names that are allowed under `run_options`.
    run_options: tuple[str, ...] = ()
    takes_custom_ops = False
    # The option, in lower case, that has the same effect as `threads`.
    thread_option: str | None = None
    # The environment variable that sizes the default thread pool, and the first release that reads
    # the variable.
    thread_variable: tuple[str, str] | None = None
    # What `matrix tune` can change in this runtime. None if it can change nothing.
    tuning: RuntimeTuning | None = None
    # What to do when a program leaves a GPU unused. None if the runtime has no build with CUDA.
    gpu_advice: GpuAdvice | None = None
    # The runtime's import name, and the distributions that provide that module, most common first.
    module = ""
    distributions: tuple[str, ...] = ()
    # A pattern for the names of the runtime's binaries, however a build has split or linked them.
    binary_name_pattern: str | None = None
    in_browser = False
    # Whether the built-in preprocessing steps read images with this runtime. Such a runtime may be
    # installed next to another runtime only for that purpose.
    reads_images = False
    # Whether the engine can load the artifacts of a `compile` step.
    takes_artifacts = False
    # Whether the engine can choose fp16 when it loads a model, so the model needs no conversion.
    has_native_fp16 = False
    # Whether the runtime's wheels install the CUDA libraries too.
    bundles_cuda = False

    def is_chosen(self, settings: EngineSettings) -> bool:
        return settings.engine == self.name

    def initial_matrix_axes(self, model: Path) -> tuple[str, str]:
        """Returns two axes for the spec that `init` writes: one to compare, and an alternative."""
        return "threads: [1, 2]", f"{self.name}: [latest]"

    def accepts_unlisted_option(self, settings: EngineSettings, option: str) -> bool:
        """Returns whether the runtime checks this option, which `options` does not list."""
        return False

    def find_problem(self, settings: EngineSettings) -> SettingProblem:
        """Returns the first setting that this engine cannot apply, and the reason.

        Checks that follow from the class attributes are made elsewhere.
        """
        return None

    def compiles_at_load(self, settings: EngineSettings) -> bool:
        """Returns whether the first model load may take minutes, which `timeout` must allow for."""
        return False

    def runs_on_cpu(self, settings: EngineSettings) -> bool:
        return settings.device.lower() in ("cpu", "wasm")

    def intel_devices(self, settings: EngineSettings) -> set[str]:
        """Returns the Intel accelerators ("GPU", "NPU") that the settings ask for."""
        return set()

    def system_libraries(self, settings: EngineSettings) -> tuple[str, ...]:
        """Returns the Debian packages of the libraries that this runtime's wheels link."""
        return ()

    def system_programs(self, settings: EngineSettings) -> tuple[str, ...]:
        """Returns the Debian packages of the programs that this engine starts to run a model."""
        return ()

    def distribution(self, settings: EngineSettings) -> str:
        """Returns the name of the distribution to install for these settings."""
        return self.distributions[0]

    def installer_options(self, settings: EngineSettings, cuda: CudaPlan | None) -> tuple[str, ...]:
        """Returns the options that uv needs to find the right wheel.

        Raises SettingsConflict if no wheel fits the settings.
        """
        return ()

    def install_notes(self, settings: EngineSettings) -> tuple[str, ...]:
        """Returns the notes that `plan` shows about installing this runtime's wheel."""
        return ()

    def check_listed_packages(self, settings: EngineSettings, listed: dict[str, str]) -> None:
        """Raises SettingsConflict if this runtime, as listed under `packages`, cannot use CUDA.

        The method is called only when the settings ask for CUDA. `listed` maps each distribution of
        this runtime under `packages` to its version, and is never empty.
        """

    def is_compiled(self, settings: EngineSettings) -> bool:
        """Returns whether this runtime must be built from source."""
        return False

    def source_build(self, settings: EngineSettings, cuda: CudaPlan | None) -> SourceBuild:
        """Returns how to build this runtime from source. Called only if `is_compiled` is true."""
        raise NotImplementedError

    def preferred_cuda_versions(self, settings: EngineSettings) -> tuple[str, ...]:
        """Returns the CUDA releases to try first if the settings name no release."""
        return ()

    def preferred_cudnn_version(self, settings: EngineSettings) -> str | None:
        return None

    def cuda_requirements(
        self,
        settings: EngineSettings,
        cuda: str,
        architectures: tuple[str, ...],
        other_cuda: ConflictFixes,
    ) -> CudaRequirements | None:
        """Returns what this runtime's wheels need for a CUDA version and these compute
        capabilities.

        Raises SettingsConflict if no wheel fits. `other_cuda` holds the fixes that change the CUDA
        version.
        """
        return None

    def check_cudnn(
        self, settings: EngineSettings, cuda: str, cudnn: str, other_cuda: ConflictFixes
    ) -> None:
        """Raises SettingsConflict if this runtime does not compile against this CUDA and cuDNN."""

    def npm_library(self, settings: EngineSettings) -> NpmLibrary | None:
        """Returns the library that the browser page loads. None means that no browser is used."""
        return None

    def setting_to_disable_tf32(self, facts: dict[str, str]) -> str | None:
        """Returns the setting that turns TF32 off, if `facts` show that TF32 may be on.

        `facts` are the values that the worker observed in its environment, by dotted key.
        """
        return None

    def repro_script_lines(self, settings: EngineSettings) -> list[str] | None:
        """Returns this engine's lines of repro.py, or None if the engine has no such script.

        The lines import the runtime as `runtime` and define `infer()`, which runs `model` on `feed`
        as the runner would with these settings. `infer()` returns the outputs in the order of
        `output_names`.
        """
        return None
