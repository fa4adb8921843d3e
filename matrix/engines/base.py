"""What every engine is asked. The defaults suit a Python runtime that comes as one wheel."""

from dataclasses import dataclass
from pathlib import Path

from matrix.engines.cuda_plan import CudaPlan, CudaRequirements
from matrix.engines.formats import ModelFormat
from matrix.engines.onnx_format import ONNX
from matrix.engines.settings import EngineSettings
from matrix.engines.source_builds import SourceBuild
from matrix.errors import ConflictFixes

# The leaf that cannot be honoured, and why.
SettingProblem = tuple[str, str] | None
BOOLEAN_VALUES = ("0", "1", "on", "off", "true", "false", "yes", "no")


def is_on(value: str | None) -> bool:
    return (value or "").upper() in ("ON", "1", "YES", "TRUE", "Y")


@dataclass(frozen=True)
class NpmLibrary:
    name: str
    version: str | None
    # For each package, the files of its `dist` folder that a page loads.
    files: dict[str, str]


class Engine:
    """An inference runtime. runner/engines has the half of it that runs in an environment.

    Every engine is asked about installing, since one may be installed beside another.
    """

    # The value of `engine`, and the name of its version setting and of its catalogue table.
    name: str
    formats: tuple[ModelFormat, ...] = (ONNX,)
    # Empty where it takes whatever device its build has.
    devices: tuple[str, ...] = ()
    # Each option with its valid values. An empty tuple takes any.
    options: dict[str, tuple[str, ...]] = {}
    # The patterns of the names that `run_options` may have.
    run_options: tuple[str, ...] = ()
    takes_custom_ops = False
    # The option that sets what `threads` does, in lower case.
    thread_option: str | None = None
    # The variable that sizes its default thread pool, and the first release that reads it.
    thread_variable: tuple[str, str] | None = None
    # Its import name, and the distributions that provide it, the usual one first.
    module = ""
    distributions: tuple[str, ...] = ()
    # The pattern of its compiled files' names, however a build has split or linked them.
    binary_name_pattern: str | None = None
    in_browser = False
    # The built-in stages need it, so beside another runtime it is there for images.
    reads_images = False
    # It can be given the artifacts of a `compile` step.
    takes_artifacts = False
    # It chooses its floating-point type when it loads a model, which need not be converted.
    has_native_fp16 = False
    # Its wheels bring CUDA's libraries with them.
    bundles_cuda = False

    def is_chosen(self, settings: EngineSettings) -> bool:
        return settings.engine == self.name

    def initial_matrix_axes(self, model: Path) -> tuple[str, str]:
        """For the spec that `init` writes: an axis to compare, and another to offer."""
        return "threads: [1, 2]", f"{self.name}: [latest]"

    def accepts_unlisted_option(self, settings: EngineSettings, option: str) -> bool:
        """Whether the runtime is the judge of an option that `options` does not list."""
        return False

    def find_problem(self, settings: EngineSettings) -> SettingProblem:
        """The first setting that it cannot honour, beyond what its attributes say."""
        return None

    def compiles_at_load(self, settings: EngineSettings) -> bool:
        """Whether its first load may take minutes, which `timeout` must allow for."""
        return False

    def runs_on_cpu(self, settings: EngineSettings) -> bool:
        return settings.device.lower() in ("cpu", "wasm")

    def intel_devices(self, settings: EngineSettings) -> set[str]:
        """Which of Intel's GPU and NPU it is asked to use."""
        return set()

    def system_libraries(self, settings: EngineSettings) -> tuple[str, ...]:
        """Returns the Debian packages of the libraries that this runtime's wheels link."""
        return ()

    def system_programs(self, settings: EngineSettings) -> tuple[str, ...]:
        """Returns the Debian packages of the programs that this engine starts to run a model."""
        return ()

    def distribution(self, settings: EngineSettings) -> str:
        """The distribution that these settings call for."""
        return self.distributions[0]

    def installer_options(self, settings: EngineSettings, cuda: CudaPlan | None) -> tuple[str, ...]:
        """What uv must be told to find the right wheel. Raises a Conflict if there is none."""
        return ()

    def install_notes(self, settings: EngineSettings) -> tuple[str, ...]:
        """What `plan` should say about installing its wheel."""
        return ()

    def check_listed_packages(self, settings: EngineSettings, listed: dict[str, str]) -> None:
        """Raises a Conflict if its distributions under `packages` cannot use CUDA."""

    def is_compiled(self, settings: EngineSettings) -> bool:
        return False

    def source_build(self, settings: EngineSettings, cuda: CudaPlan | None) -> SourceBuild:
        """How to compile it. Only asked where `is_compiled`."""
        raise NotImplementedError

    def preferred_cuda_versions(self, settings: EngineSettings) -> tuple[str, ...]:
        """The releases of CUDA to try first where none is given."""
        return ()

    def preferred_cudnn_version(self, settings: EngineSettings) -> str | None:
        return None

    def cuda_requirements(
        self, settings: EngineSettings, cuda: str, cards: tuple[str, ...], other_cuda: ConflictFixes
    ) -> CudaRequirements | None:
        """Its wheels for this CUDA and these compute capabilities, or else a Conflict."""
        return None

    def check_cudnn(
        self, settings: EngineSettings, cuda: str, cudnn: str, other_cuda: ConflictFixes
    ) -> None:
        """Raises a Conflict if it cannot be compiled against these."""

    def npm_library(self, settings: EngineSettings) -> NpmLibrary | None:
        """What a page loads to run it."""
        return None

    def setting_to_disable_tf32(self, facts: dict[str, str]) -> str | None:
        """The setting that turns TF32 off, where a fingerprint shows that it may be on."""
        return None

    def repro_script_lines(self, settings: EngineSettings) -> list[str] | None:
        """Its part of repro.py: lines that import `runtime` and define `infer()` on `model`
        and `feed`, as the runner would with these settings. It returns `output_names` in order."""
        return None
