"""Every setting of an environment. A field added here is an axis, and its `About` says the rest."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from matrix.engines import DEFAULT_ENGINE, ENGINES
from matrix.engines.base import Engine
from matrix.engines.formats import split_model_reference
from matrix.secrets import restore_hidden_value
from matrix.spec.container_settings import (
    GPUS_FROM_IMAGE,
    ContainerPath,
    Entrypoint,
    MountSource,
    Ulimit,
    UlimitName,
    User,
)
from matrix.spec.image_settings import (
    CudaConfig,
    DockerfileConfig,
    OnnxRuntimeConfig,
    OpenCVConfig,
    PythonConfig,
    ReleasedRuntimeConfig,
    TorchConfig,
)
from matrix.spec.inputs import InputCycle, InputFeed
from matrix.spec.traits import SettingInfo, SettingRegistry, SettingTrait, parts_class
from matrix.spec.values import (
    PYTHON,
    AsList,
    DebianPackage,
    DeviceName,
    ExistingPath,
    HashedRelease,
    Identifier,
    ImageName,
    LibraryPath,
    ModelReference,
    PipOption,
    Rate,
    Release,
    SingleLine,
    Size,
    StrictModel,
    Url,
    Word,
    matching_pattern,
    one_of,
)
from matrix.spec.work_settings import (
    BrowserConfig,
    CommandConfig,
    CompileConfig,
    PrecisionConfig,
    ProgramConfig,
    StagesConfig,
)

MAX_STREAMS = 64
MACHINE = re.compile(r"\w[\w.@:/%\[\]+~-]*", re.ASCII)

DeviceNode = Annotated[
    str, matching_pattern(r"/dev(/\w[\w.+-]*)+", "a device node such as /dev/dri")
]
NpmVersion = Annotated[
    str, matching_pattern(r"latest|\d+(\.\d+){0,2}(-[A-Za-z\d.-]+)?", "a version such as 1.21.0")
]
Positive = Annotated[int, Field(gt=0)]


def _lanes(value: Any) -> Any:
    """`2` means the environment's own model twice; a list names a model for each."""
    count = len(value) if isinstance(value, list) else int(value) if str(value).isdecimal() else 0
    if not 1 <= count <= MAX_STREAMS:
        raise ValueError(f"must be a count from 1 to {MAX_STREAMS}, or a list of models.")
    return value if isinstance(value, list) else [None] * count


def _joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else value


def _gpu_ids(value: Any) -> Any:
    """A list holds ids, so `[1]` is the second GPU where `1` is a count."""
    if isinstance(value, list):
        return f"device={_joined(value)}"
    return str(value).lower() if str(value).lower() in ("all", GPUS_FROM_IMAGE) else value


Gpus = Annotated[
    str,
    BeforeValidator(_gpu_ids),
    matching_pattern(r"[\w./=:,-]+", "all, a count or a list of ids"),
]
StreamModels = Annotated[tuple[ModelReference | None, ...], BeforeValidator(_lanes)]
Joined = BeforeValidator(_joined)


class Settings(StrictModel):
    launcher: Annotated[
        str,
        one_of("docker", "venv", "host"),
        SettingInfo(
            "`docker`, `venv` (a virtualenv that matrix builds) or `host` (a Python as it is).",
            SettingTrait.BUILD | SettingTrait.LOCATION | SettingTrait.HANDLED_BY_REPRO_SCRIPT,
            default="`docker` if there is a daemon, else `venv`",
        ),
    ] = "docker"
    machine: Annotated[
        Annotated[
            str, matching_pattern(MACHINE.pattern, "an SSH host, a Docker context or unix://PATH")
        ]
        | None,
        SettingInfo(
            "Another machine: an SSH host, `wsl://NAME`, a Docker context or a daemon's address.",
            SettingTrait.BUILD | SettingTrait.HANDLED_BY_REPRO_SCRIPT,
            untestable="another machine cannot take turns with this one",
            default="This one",
        ),
    ] = None
    interpreter: Annotated[
        tuple[str, ...],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
        SettingInfo(
            "The Python to run (`host`, your own image) or to build on (`venv`). A list of words "
            "can put a wrapper before it and flags after it.",
            SettingTrait.BUILD | SettingTrait.LOCATION | SettingTrait.HANDLED_BY_REPRO_SCRIPT,
            default="The one that runs matrix; `python3` in your own image",
        ),
    ] = ()

    base: Annotated[
        ImageName | None,
        SettingInfo(
            "An image to build on.",
            SettingTrait.IMAGE | SettingTrait.NEEDS_CONTAINER,
            default="`MATRIX_BASE`, else `python:3.11-slim-bookworm`",
        ),
    ] = None
    image: Annotated[
        ImageName | None,
        SettingInfo(
            "Your own image, used as it is.",
            SettingTrait.IMAGE | SettingTrait.NEEDS_CONTAINER | SettingTrait.LOCATION,
        ),
    ] = None
    dockerfile: Annotated[
        DockerfileConfig | None,
        SettingInfo(
            "Your own Dockerfile, built as it is.",
            SettingTrait.IMAGE | SettingTrait.NEEDS_CONTAINER | SettingTrait.LOCATION,
            files="script",
        ),
    ] = None
    cuda: Annotated[
        CudaConfig | None,
        SettingInfo(
            "The version of CUDA.",
            SettingTrait.IMAGE,
            default="Chosen to fit, if `device` needs it",
        ),
    ] = None
    cudnn: Annotated[
        Release | None,
        SettingInfo(
            "The version of cuDNN, such as 9 or 9.1. Needs `cuda`.",
            SettingTrait.IMAGE,
            default="Chosen to fit",
        ),
    ] = None
    tensorrt: Annotated[
        Release | None,
        SettingInfo(
            "The version of the libraries for `device: tensorrt`, such as 10.8.",
            SettingTrait.IMAGE,
            default="Chosen to fit, if `device` needs it",
        ),
    ] = None
    python: Annotated[
        PythonConfig | None,
        SettingInfo(
            "The version of Python.",
            SettingTrait.IMAGE,
            readback_key="python.version",
            default="The base's, or the nearest with wheels",
        ),
    ] = None
    onnxruntime: Annotated[
        OnnxRuntimeConfig | None,
        SettingInfo(
            "The version of onnxruntime, or a wheel or source build.",
            SettingTrait.IMAGE,
            default="The newest, if it is the engine",
        ),
    ] = None
    opencv: Annotated[
        OpenCVConfig | None,
        SettingInfo(
            "The version of OpenCV, or a wheel or source build.",
            SettingTrait.IMAGE,
            default="The newest, if it is the engine",
        ),
    ] = None
    openvino: Annotated[
        ReleasedRuntimeConfig | None,
        SettingInfo(
            "The version of OpenVINO, or a wheel.",
            SettingTrait.IMAGE,
            default="The newest, if it is the engine",
        ),
    ] = None
    torch: Annotated[
        TorchConfig | None,
        SettingInfo(
            "The version of PyTorch, or a wheel.",
            SettingTrait.IMAGE,
            default="The newest, if it is the engine",
        ),
    ] = None
    packages: Annotated[
        dict[str, SingleLine],
        SettingInfo(
            "Requirements, or files of them.",
            SettingTrait.IMAGE | SettingTrait.IN_DOCKERFILE,
            readback_key="packages",
        ),
    ] = {}
    constraints: Annotated[
        dict[str, SingleLine],
        SettingInfo(
            "Versions that packages must have if they are installed, as with `pip -c`.",
            SettingTrait.IMAGE | SettingTrait.IN_DOCKERFILE,
        ),
    ] = {}
    hashes: Annotated[
        dict[str, tuple[HashedRelease, ...]],
        SettingInfo(
            "The hashes that each file of packages lists, which naming the file fills in. "
            "`null` installs without verifying them.",
            SettingTrait.BUILD | SettingTrait.ONLY_VERIFIES | SettingTrait.HANDLED_BY_REPRO_SCRIPT,
        ),
    ] = {}
    wheels: Annotated[
        tuple[ExistingPath, ...],
        SettingInfo(
            "The local wheels that `packages` names. Naming one there lists it here.",
            SettingTrait.IMAGE,
            files="sources",
        ),
    ] = ()
    pip_options: Annotated[
        tuple[PipOption, ...],
        AsList,
        SettingInfo(
            "`--pre`, `--no-index`, `--no-binary=NAME` and `--only-binary=NAME`, as for pip.",
            SettingTrait.IMAGE,
        ),
    ] = ()
    indexes: Annotated[
        tuple[Url, ...],
        AsList,
        SettingInfo("URLs of package indexes, tried before the machine's.", SettingTrait.IMAGE),
    ] = ()
    channels: Annotated[
        tuple[Word, ...],
        AsList,
        SettingInfo(
            "conda channels, tried before conda-forge.",
            SettingTrait.IMAGE | SettingTrait.IN_DOCKERFILE,
        ),
    ] = ()
    apt: Annotated[
        tuple[DebianPackage, ...],
        AsList,
        SettingInfo("Debian packages.", SettingTrait.IMAGE | SettingTrait.NEEDS_CONTAINER),
    ] = ()

    gpus: Annotated[
        Gpus | None,
        SettingInfo(
            "The GPUs to pass through: `all`, `none`, a count, or a list of ids or CDI names. "
            "`1` is one GPU; `[1]` is the second. `image` is those that the image's "
            "`NVIDIA_VISIBLE_DEVICES` names.",
            SettingTrait.LIMIT,
            docker_flag="--gpus",
            affected_facts="gpu",
            default="If `device` is CUDA or TensorRT, those of `NVIDIA_VISIBLE_DEVICES`, or `all`",
        ),
    ] = None
    gpu_driver: Annotated[
        Word | None,
        SettingInfo(
            "The daemon's driver that passes `gpus` through, such as `nvidia`.",
            SettingTrait.LIMIT,
            default="The daemon's choice",
        ),
    ] = None
    gpu_capabilities: Annotated[
        tuple[Word, ...],
        AsList,
        SettingInfo(
            "The parts of the GPU's driver to pass through, such as `[compute, utility, video]`.",
            SettingTrait.LIMIT,
            default="Those of the image's `NVIDIA_DRIVER_CAPABILITIES`",
        ),
    ] = ()
    devices: Annotated[
        tuple[DeviceNode, ...],
        AsList,
        SettingInfo(
            "Device nodes to pass through, such as `/dev/dri`.",
            SettingTrait.LIMIT,
            default="Those of an Intel GPU or NPU, if OpenVINO is asked for one",
        ),
    ] = ()
    cpus: Annotated[
        Annotated[float, Field(ge=0.01)] | None,
        SettingInfo(
            "A CPU quota in cores.",
            SettingTrait.LIMIT | SettingTrait.CAN_CAUSE_WAITING,
            readback_key="cgroup.cpus",
            docker_flag="--cpus",
            default="No limit",
        ),
    ] = None
    cpuset: Annotated[
        Annotated[
            str, Joined, matching_pattern(r"\d+(-\d+)?(,\d+(-\d+)?)*", "a list such as 0-3,8")
        ]
        | None,
        SettingInfo(
            "The cores that the container may use, such as `0-3,8`.",
            SettingTrait.LIMIT | SettingTrait.CHANGES_CORE_USAGE,
            readback_key="affinity",
            docker_flag="--cpuset-cpus",
            default="All",
        ),
    ] = None
    memory: Annotated[
        Size | None,
        SettingInfo(
            "A memory limit, such as `512m`, with no swap.",
            SettingTrait.LIMIT,
            readback_key="cgroup.memory",
            docker_flag="--memory",
            default="No limit",
        ),
    ] = None
    shm: Annotated[
        Size | None,
        SettingInfo(
            "The size of /dev/shm.",
            SettingTrait.LIMIT,
            readback_key="shm",
            docker_flag="--shm-size",
            default="The daemon's",
        ),
    ] = None
    seccomp: Annotated[
        str | None,
        SettingInfo(
            "`default`, `unconfined` or a JSON profile.",
            SettingTrait.LIMIT,
            files="script",
            caution="This loosens the container's system call filter, and may switch off a "
            "mitigation of Spectre variant 4. Do it only for code that you trust.",
            affected_facts="seccomp",
            default="`default`",
        ),
    ] = None
    ulimits: Annotated[
        dict[UlimitName, Ulimit],
        SettingInfo(
            "Resource limits, each as `SOFT` or `SOFT:HARD`: `{nofile: 4096, memlock: -1}`.",
            SettingTrait.LIMIT,
            default="The daemon's",
        ),
    ] = {}
    user: Annotated[
        User | None,
        SettingInfo(
            "The user, such as `1000:1000`.",
            SettingTrait.LIMIT | SettingTrait.PROGRAM_MAY_NEED,
            docker_flag="--user",
            default="The image's",
        ),
    ] = None
    workdir: Annotated[
        ContainerPath | None,
        SettingInfo(
            "The working folder.",
            SettingTrait.LIMIT | SettingTrait.PROGRAM_MAY_NEED,
            docker_flag="--workdir",
            default="The image's",
        ),
    ] = None
    mounts: Annotated[
        dict[ContainerPath, MountSource],
        SettingInfo(
            "By folder in the container: a path on the daemon's machine or `volume:NAME[/FOLDER]`, "
            "which stay unchanged; `volume:` for a copy of what the image has there; or `tmpfs`.",
            SettingTrait.LIMIT | SettingTrait.PROGRAM_MAY_NEED,
        ),
    ] = {}
    entrypoint: Annotated[
        Entrypoint,
        SettingInfo(
            "`false` skips the image's own entrypoint, `wrapper` vouches for it, and a list of "
            "words replaces it.",
            SettingTrait.LIMIT | SettingTrait.PROGRAM_MAY_NEED,
        ),
    ] = True

    env: Annotated[
        dict[Identifier, Annotated[str, matching_pattern(r"[^\x00]*", "text")]],
        SettingInfo(
            "Variables for the worker, as a mapping or a list of `NAME=VALUE`.",
            SettingTrait.SECRET | SettingTrait.HANDLED_BY_REPRO_SCRIPT,
            readback_key="env",
        ),
    ] = {}
    unset: Annotated[
        tuple[Identifier, ...],
        AsList,
        SettingInfo("Variables to remove from the worker's environment.", affected_facts="env"),
    ] = ()
    threads: Annotated[
        Positive | None,
        SettingInfo(
            "The runtime's thread count.",
            SettingTrait.NEEDS_MODEL
            | SettingTrait.WORKER
            | SettingTrait.HANDLED_BY_REPRO_SCRIPT
            | SettingTrait.CHANGES_CORE_USAGE,
            readback_key="threads.runtime",
            default="The runtime's own",
        ),
    ] = None
    affinity: Annotated[
        tuple[Annotated[int, Field(ge=0)], ...],
        AsList,
        SettingInfo(
            "A list of cores to pin the worker to.",
            SettingTrait.WORKER | SettingTrait.CHANGES_CORE_USAGE,
            readback_key="affinity",
        ),
    ] = ()
    setup: Annotated[
        ExistingPath | None,
        SettingInfo(
            "A Python file that is run before the runtime is imported.",
            SettingTrait.NEEDS_ENGINE
            | SettingTrait.RUNS_USER_CODE
            | SettingTrait.CAN_CAUSE_WAITING,
            files="script",
        ),
    ] = None
    ssbd: Annotated[
        bool | None,
        SettingInfo(
            "Speculative Store Bypass Disable, `on` or `off`, on Linux.",
            SettingTrait.WORKER | SettingTrait.HANDLED_BY_REPRO_SCRIPT,
            readback_key="ssbd",
            caution="This switches off a mitigation of Spectre variant 4. Do it only where the "
            "process runs no untrusted code.",
            default="As the process starts",
        ),
    ] = None
    overlay: Annotated[
        dict[str, SingleLine],
        SettingInfo(
            "Packages put ahead of the environment's own, without their dependencies. A host or "
            "your own image stays unchanged.",
            SettingTrait.NEEDS_ENGINE | SettingTrait.IN_DOCKERFILE,
            readback_key="packages",
        ),
    ] = {}

    model: Annotated[
        ModelReference | None,
        SettingInfo(
            "A model file, `builtin:NAME` or `hf:OWNER/REPO[@REVISION]/FILE`.",
            SettingTrait.NEEDS_MODEL | SettingTrait.HANDLED_BY_REPRO_SCRIPT,
            files="model",
        ),
    ] = None
    inputs: Annotated[
        InputCycle,
        SettingInfo(
            "Where the input tensors come from: shapes, images or arrays.",
            SettingTrait.NEEDS_MODEL | SettingTrait.HANDLED_BY_REPRO_SCRIPT,
            files="inputs",
            affected_facts="hashes",
            default="`random`",
        ),
    ] = (InputFeed(),)
    engine: Annotated[
        str,
        one_of(*ENGINES),
        SettingInfo(
            "The runtime that runs the model.",
            SettingTrait.BUILD
            | SettingTrait.WORKER
            | SettingTrait.HANDLED_BY_REPRO_SCRIPT
            | SettingTrait.CHANGES_CORE_USAGE,
            affected_facts="installation",
            default="The one whose version is set (OpenCV only if alone), else `onnxruntime`",
        ),
    ] = DEFAULT_ENGINE
    device: Annotated[
        DeviceName,
        SettingInfo(
            "`cpu`, `cuda`, `cuda:N`, or another device or provider of the engine.",
            SettingTrait.BUILD
            | SettingTrait.WORKER
            | SettingTrait.HANDLED_BY_REPRO_SCRIPT
            | SettingTrait.CAN_CAUSE_WAITING,
            affected_facts="provider",
        ),
    ] = "cpu"
    options: Annotated[
        dict[str, str],
        SettingInfo(
            "The engine's own options.",
            SettingTrait.NEEDS_MODEL
            | SettingTrait.WORKER
            | SettingTrait.NEEDS_ENGINE
            | SettingTrait.SECRET
            | SettingTrait.HANDLED_BY_REPRO_SCRIPT
            | SettingTrait.CHANGES_CORE_USAGE,
        ),
    ] = {}
    run_options: Annotated[
        dict[str, str],
        SettingInfo(
            "onnxruntime's options for each run.",
            SettingTrait.WORKER
            | SettingTrait.NEEDS_ENGINE
            | SettingTrait.HANDLED_BY_REPRO_SCRIPT
            | SettingTrait.NEEDS_MODEL,
        ),
    ] = {}
    custom_ops: Annotated[
        tuple[LibraryPath, ...],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
        SettingInfo(
            "Libraries of custom operators, or `MODULE:FUNCTION` for one's path.",
            SettingTrait.NEEDS_ENGINE | SettingTrait.NEEDS_MODEL,
            files="sources",
        ),
    ] = ()
    precision: Annotated[
        PrecisionConfig | None,
        SettingInfo(
            "The precision to run the model at.",
            SettingTrait.NEEDS_MODEL
            | SettingTrait.NEEDS_ENGINE
            | SettingTrait.HANDLED_BY_REPRO_SCRIPT,
            default="The model's and the engine's own",
        ),
    ] = None
    compile: Annotated[
        CompileConfig | None,
        SettingInfo(
            "A provider's compile step, run once before the launches.",
            SettingTrait.NEEDS_MODEL | SettingTrait.NEEDS_ENGINE,
        ),
    ] = None
    artifacts: Annotated[
        ExistingPath | None,
        SettingInfo(
            "A folder of what a provider has compiled.",
            SettingTrait.NEEDS_MODEL | SettingTrait.NEEDS_ENGINE,
            files="model",
        ),
    ] = None
    onnxruntime_web: Annotated[
        NpmVersion | None,
        SettingInfo(
            "The npm version of onnxruntime-web.", affected_facts="npm", default="`latest`"
        ),
    ] = Field(default=None, alias="onnxruntime-web")
    tfjs: Annotated[
        NpmVersion | None,
        SettingInfo("The npm version of TensorFlow.js.", affected_facts="npm", default="`latest`"),
    ] = None
    browser: Annotated[
        BrowserConfig | None,
        SettingInfo(
            "The browser that a browser engine runs in.",
            SettingTrait.NEEDS_MODEL | SettingTrait.BUILD,
            default="Chromium or Chrome on `PATH`",
        ),
    ] = None
    energy: Annotated[
        bool,
        SettingInfo(
            "`true` measures energy too.", SettingTrait.NEEDS_MODEL | SettingTrait.NEEDS_ENGINE
        ),
    ] = False
    streams: Annotated[
        StreamModels,
        SettingInfo(
            "Concurrent threads: a count, or a list of models.",
            SettingTrait.NEEDS_MODEL | SettingTrait.NEEDS_ENGINE | SettingTrait.CAN_CAUSE_WAITING,
            files="model",
            default="`1`",
        ),
    ] = (None,)
    replicas: Annotated[
        StreamModels,
        SettingInfo(
            "Concurrent processes: a count, or a list of models.",
            SettingTrait.NEEDS_MODEL | SettingTrait.CAN_CAUSE_WAITING,
            files="model",
            default="`1`",
        ),
    ] = (None,)
    pace: Annotated[
        Rate | None,
        SettingInfo(
            "A camera's rate, such as `30fps`.",
            SettingTrait.NEEDS_MODEL | SettingTrait.NEEDS_ENGINE | SettingTrait.CAN_CAUSE_WAITING,
            default="Back to back",
        ),
    ] = None
    stages: Annotated[
        StagesConfig | None,
        SettingInfo(
            "Preprocessing and postprocessing, timed apart.",
            SettingTrait.NEEDS_MODEL
            | SettingTrait.BUILD
            | SettingTrait.NEEDS_ENGINE
            | SettingTrait.RUNS_USER_CODE
            | SettingTrait.CAN_CAUSE_WAITING,
        ),
    ] = None
    command: Annotated[
        CommandConfig | None,
        SettingInfo(
            "Any program, timed whole in place of an engine.",
            SettingTrait.NEEDS_MODEL
            | SettingTrait.BUILD
            | SettingTrait.RUNS_USER_CODE
            | SettingTrait.CAN_CAUSE_WAITING,
        ),
    ] = None
    program: Annotated[
        ProgramConfig | None,
        SettingInfo(
            "Your Python command line, run as it is in place of a model.",
            SettingTrait.BUILD | SettingTrait.RUNS_USER_CODE | SettingTrait.CAN_CAUSE_WAITING,
        ),
    ] = None

    @property
    def variables(self) -> dict[str, str]:
        """`env`, as a worker gets it."""
        return restore_hidden_value(self.env)

    @property
    def runtime(self) -> Engine:
        return ENGINES[self.engine]

    def release_of(self, runtime: str) -> Any:
        """A runtime's version setting, with its defaults where it is not given."""
        kind = parts_class(Settings.model_fields[runtime])
        assert kind
        return getattr(self, runtime) or kind()

    @property
    def onnxruntime_release(self) -> OnnxRuntimeConfig:
        return self.onnxruntime or OnnxRuntimeConfig()

    @property
    def opencv_release(self) -> OpenCVConfig:
        return self.opencv or OpenCVConfig()

    @property
    def torch_release(self) -> TorchConfig:
        return self.torch or TorchConfig()

    @property
    def models(self) -> list[str]:
        return [model for model in (self.model, *self.streams, *self.replicas) if model]

    @property
    def program_or_command(self) -> ProgramConfig | CommandConfig | None:
        """The program or the command, either of which runs in a sandbox."""
        return self.program or self.command

    @property
    def runs_user_code(self) -> bool:
        """The user's code may then import anything that is installed."""
        has_function = any(split_model_reference(model)[1] for model in self.models)
        return has_function or any(
            getattr(self, n) for n in SETTINGS.having(SettingTrait.RUNS_USER_CODE)
        )

    @property
    def python_command(self) -> tuple[str, ...]:
        """`interpreter` up to the Python, without the flags that follow it."""
        pythons = [n for n, word in enumerate(self.interpreter) if PYTHON.search(word)]
        return self.interpreter[: pythons[-1] + 1] if pythons else self.interpreter

    @property
    def python_flags(self) -> tuple[str, ...]:
        own = self.program.line.flags if self.program else ()
        return (*self.interpreter[len(self.python_command) :], *own)

    @property
    def uses_user_image(self) -> bool:
        return bool(self.image or self.dockerfile)

    @property
    def wants_cuda(self) -> bool:
        return self.device.lower().startswith(("cuda", "tensorrt"))

    @property
    def uses_gpu(self) -> bool:
        """It asks for CUDA, or is given a GPU for code of its own."""
        return self.wants_cuda or (self.gpus or "none").lower() != "none"

    @property
    def has_fresh_shapes(self) -> bool:
        return any(feed.has_ranges for feed in self.inputs)

    @property
    def wants_tensorrt(self) -> bool:
        return self.device.lower().startswith("tensorrt")

    @property
    def has_cuda(self) -> bool:
        """CUDA is installed, whether or not it is what gets timed."""
        return bool(self.wants_cuda or self.cuda or self.tensorrt)

    @property
    def cuda_version(self) -> str | None:
        """None where it is left to be chosen."""
        return (self.cuda.version or None) if self.cuda else None

    @property
    def gpu_number(self) -> int:
        """Which of the GPUs that CUDA sees is used."""
        number = self.options.get("device_id") or self.device.partition(":")[2]
        return int(number) if self.wants_cuda and number.isdecimal() else 0

    @property
    def in_browser(self) -> bool:
        return self.runtime.in_browser and not self.command

    @property
    def intel_devices(self) -> set[str]:
        """Which of GPU and NPU OpenVINO is asked for, as the engine or as a provider."""
        return self.runtime.intel_devices(self)

    @property
    def is_concurrent(self) -> bool:
        return len(self.streams) * len(self.replicas) > 1


SETTINGS = SettingRegistry(Settings)
