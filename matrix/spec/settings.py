"""Defines every setting of an environment.

A field that is added to `Settings` can be varied as an axis at once. Its `SettingInfo` holds its
description and its traits.
"""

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
    ServerConfig,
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


def _parse_stream_models(value: Any) -> Any:
    """Parses `streams` or `replicas` into a model for each.

    A count such as `2` gives None twice, and None means the environment's `model`.
    """
    count = len(value) if isinstance(value, list) else int(value) if str(value).isdecimal() else 0
    if not 1 <= count <= MAX_STREAMS:
        raise ValueError(f"must be a count from 1 to {MAX_STREAMS}, or a list of models.")
    return value if isinstance(value, list) else [None] * count


def _join_with_commas(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else value


def _parse_gpus(value: Any) -> Any:
    """Parses `gpus`. A list holds ids, so `[1]` is the second GPU, while `1` is a count."""
    if isinstance(value, list):
        return f"device={_join_with_commas(value)}"
    return str(value).lower() if str(value).lower() in ("all", GPUS_FROM_IMAGE) else value


Gpus = Annotated[
    str,
    BeforeValidator(_parse_gpus),
    matching_pattern(r"[\w./=:,-]+", "all, a count or a list of ids"),
]
StreamModels = Annotated[tuple[ModelReference | None, ...], BeforeValidator(_parse_stream_models)]
Joined = BeforeValidator(_join_with_commas)


class Settings(StrictModel):
    """The parsed settings of one environment."""

    launcher: Annotated[
        str,
        one_of("docker", "venv", "host"),
        SettingInfo(
            "How the environment runs: `docker`, `venv` (a virtualenv that matrix builds) or "
            "`host` (an existing Python, unchanged).",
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
            "The machine to run on: an SSH host, `wsl://NAME`, a Docker context or a Docker "
            "daemon's address.",
            SettingTrait.BUILD | SettingTrait.HANDLED_BY_REPRO_SCRIPT,
            untestable="environments on different machines cannot take turns",
            default="This machine",
        ),
    ] = None
    interpreter: Annotated[
        tuple[str, ...],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
        SettingInfo(
            "The Python to run (with `host` or your own image) or to build on (with `venv`). A "
            "list of words can add a wrapper before the Python and flags after it.",
            SettingTrait.BUILD | SettingTrait.LOCATION | SettingTrait.HANDLED_BY_REPRO_SCRIPT,
            default="The Python that runs matrix; `python3` in your own image",
        ),
    ] = ()
    git: Annotated[
        SingleLine | None,
        SettingInfo(
            "A commit, tag or branch of the program's repository. The environment runs that "
            "commit's files, with the commit's own Dockerfile or requirements.",
            SettingTrait.BUILD | SettingTrait.CAN_CAUSE_WAITING,
            affected_facts="program.files",
            default="The work tree",
        ),
    ] = None

    base: Annotated[
        ImageName | None,
        SettingInfo(
            "The image that matrix installs the packages on.",
            SettingTrait.IMAGE | SettingTrait.NEEDS_CONTAINER,
            default="`MATRIX_BASE`, else `python:3.11-slim-bookworm`",
        ),
    ] = None
    image: Annotated[
        ImageName | None,
        SettingInfo(
            "Your own image, in which matrix installs nothing.",
            SettingTrait.IMAGE | SettingTrait.NEEDS_CONTAINER | SettingTrait.LOCATION,
        ),
    ] = None
    dockerfile: Annotated[
        DockerfileConfig | None,
        SettingInfo(
            "Your own Dockerfile, which matrix builds unchanged.",
            SettingTrait.IMAGE | SettingTrait.NEEDS_CONTAINER | SettingTrait.LOCATION,
            files="script",
        ),
    ] = None
    cuda: Annotated[
        CudaConfig | None,
        SettingInfo(
            "The version of CUDA.",
            SettingTrait.IMAGE,
            default="A compatible version, if `device` needs CUDA",
        ),
    ] = None
    cudnn: Annotated[
        Release | None,
        SettingInfo(
            "The version of cuDNN, such as 9 or 9.1. Needs `cuda`.",
            SettingTrait.IMAGE,
            default="A compatible version",
        ),
    ] = None
    tensorrt: Annotated[
        Release | None,
        SettingInfo(
            "The version of the libraries for `device: tensorrt`, such as 10.8.",
            SettingTrait.IMAGE,
            default="A compatible version, if `device` needs TensorRT",
        ),
    ] = None
    python: Annotated[
        PythonConfig | None,
        SettingInfo(
            "The version of Python.",
            SettingTrait.IMAGE,
            readback_key="python.version",
            default="The base image's version, or the nearest version that has wheels",
        ),
    ] = None
    onnxruntime: Annotated[
        OnnxRuntimeConfig | None,
        SettingInfo(
            "The version of onnxruntime, or a wheel or source build.",
            SettingTrait.IMAGE,
            default="The newest, if onnxruntime is the engine",
        ),
    ] = None
    opencv: Annotated[
        OpenCVConfig | None,
        SettingInfo(
            "The version of OpenCV, or a wheel or source build.",
            SettingTrait.IMAGE,
            default="The newest, if OpenCV is the engine",
        ),
    ] = None
    openvino: Annotated[
        ReleasedRuntimeConfig | None,
        SettingInfo(
            "The version of OpenVINO, or a wheel.",
            SettingTrait.IMAGE,
            default="The newest, if OpenVINO is the engine",
        ),
    ] = None
    torch: Annotated[
        TorchConfig | None,
        SettingInfo(
            "The version of PyTorch, or a wheel.",
            SettingTrait.IMAGE,
            default="The newest, if PyTorch is the engine",
        ),
    ] = None
    packages: Annotated[
        dict[str, SingleLine],
        SettingInfo(
            "The packages to install, as requirements or as files that list packages.",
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
            "The hashes from each package file. matrix fills this in when `packages` names the "
            "file. `null` installs without verifying the hashes.",
            SettingTrait.BUILD | SettingTrait.ONLY_VERIFIES | SettingTrait.HANDLED_BY_REPRO_SCRIPT,
        ),
    ] = {}
    wheels: Annotated[
        tuple[ExistingPath, ...],
        SettingInfo(
            "The local wheels to install. matrix fills this in when `packages` names a wheel.",
            SettingTrait.IMAGE,
            files="sources",
        ),
    ] = ()
    pip_options: Annotated[
        tuple[PipOption, ...],
        AsList,
        SettingInfo(
            "Options for pip: `--pre`, `--no-index`, `--no-binary=NAME` and `--only-binary=NAME`.",
            SettingTrait.IMAGE,
        ),
    ] = ()
    indexes: Annotated[
        tuple[Url, ...],
        AsList,
        SettingInfo(
            "URLs of package indexes to try before the machine's configured indexes.",
            SettingTrait.IMAGE,
        ),
    ] = ()
    channels: Annotated[
        tuple[Word, ...],
        AsList,
        SettingInfo(
            "conda channels to try before conda-forge.",
            SettingTrait.IMAGE | SettingTrait.IN_DOCKERFILE,
        ),
    ] = ()
    apt: Annotated[
        tuple[DebianPackage, ...],
        AsList,
        SettingInfo(
            "The Debian packages to install.", SettingTrait.IMAGE | SettingTrait.NEEDS_CONTAINER
        ),
    ] = ()

    gpus: Annotated[
        Gpus | None,
        SettingInfo(
            "The GPUs that the container gets: `all`, `none`, a count, or a list of ids or CDI "
            "names. `1` is one GPU, and `[1]` is the second GPU. `image` selects the GPUs in the "
            "image's `NVIDIA_VISIBLE_DEVICES`.",
            SettingTrait.LIMIT,
            docker_flag="--gpus",
            affected_facts="gpu",
            default="For CUDA or TensorRT, the GPUs in `NVIDIA_VISIBLE_DEVICES`, or `all`",
        ),
    ] = None
    gpu_driver: Annotated[
        Word | None,
        SettingInfo(
            "The Docker device driver that provides `gpus`, such as `nvidia`.",
            SettingTrait.LIMIT,
            default="Docker's choice",
        ),
    ] = None
    gpu_capabilities: Annotated[
        tuple[Word, ...],
        AsList,
        SettingInfo(
            "The GPU driver's capabilities that the container gets, such as `[compute, utility, "
            "video]`.",
            SettingTrait.LIMIT,
            default="The image's `NVIDIA_DRIVER_CAPABILITIES`",
        ),
    ] = ()
    devices: Annotated[
        tuple[DeviceNode, ...],
        AsList,
        SettingInfo(
            "The device nodes that the container gets, such as `/dev/dri`.",
            SettingTrait.LIMIT,
            default="The nodes of an Intel GPU or NPU, if OpenVINO is set to use that device",
        ),
    ] = ()
    cpus: Annotated[
        Annotated[float, Field(ge=0.01)] | None,
        SettingInfo(
            "The container's CPU quota, in cores.",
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
            default="All cores",
        ),
    ] = None
    memory: Annotated[
        Size | None,
        SettingInfo(
            "The container's memory limit, such as `512m`. Swap is not allowed.",
            SettingTrait.LIMIT,
            readback_key="cgroup.memory",
            docker_flag="--memory",
            default="No limit",
        ),
    ] = None
    shm: Annotated[
        Size | None,
        SettingInfo(
            "The size of the container's /dev/shm.",
            SettingTrait.LIMIT,
            readback_key="shm",
            docker_flag="--shm-size",
            default="Docker's default",
        ),
    ] = None
    seccomp: Annotated[
        str | None,
        SettingInfo(
            "The container's system call filter: `default`, `unconfined` or a JSON profile.",
            SettingTrait.LIMIT,
            files="script",
            caution="This loosens the container's system call filter, and may switch off a "
            "mitigation of Spectre variant 4. Make this change only for code that you trust.",
            affected_facts="seccomp",
            default="`default`",
        ),
    ] = None
    ulimits: Annotated[
        dict[UlimitName, Ulimit],
        SettingInfo(
            "The container's resource limits, each as `SOFT` or `SOFT:HARD`, such as `{nofile: "
            "4096, memlock: -1}`.",
            SettingTrait.LIMIT,
            default="Docker's defaults",
        ),
    ] = {}
    user: Annotated[
        User | None,
        SettingInfo(
            "The user that the container runs as, such as `1000:1000`.",
            SettingTrait.LIMIT | SettingTrait.PROGRAM_MAY_NEED,
            docker_flag="--user",
            default="The image's user",
        ),
    ] = None
    workdir: Annotated[
        ContainerPath | None,
        SettingInfo(
            "The working folder in the container.",
            SettingTrait.LIMIT | SettingTrait.PROGRAM_MAY_NEED,
            docker_flag="--workdir",
            default="The image's working folder",
        ),
    ] = None
    mounts: Annotated[
        dict[ContainerPath, MountSource],
        SettingInfo(
            "What to mount at each folder in the container: a path on the Docker daemon's "
            "machine or `volume:NAME[/FOLDER]` (neither is ever changed), `volume:` for a new "
            "volume with a copy of the files that the image has in that folder, "
            "`empty:` for an empty folder on disk, or `tmpfs`.",
            SettingTrait.LIMIT | SettingTrait.PROGRAM_MAY_NEED,
        ),
    ] = {}
    files: Annotated[
        dict[ContainerPath, str],
        SettingInfo(
            "Text files to create in the container, as a mapping from each path to its content.",
            SettingTrait.LIMIT | SettingTrait.PROGRAM_MAY_NEED,
        ),
    ] = {}
    # `parse_dependencies` checks the entries, most of which are settings themselves.
    depends_on: Annotated[
        dict[str, Any],
        SettingInfo(
            "Services, by name, of which fresh copies start in the container's network. Only a "
            "program, a command or a server gets them.",
            SettingTrait.NEEDS_CONTAINER | SettingTrait.PROGRAM_MAY_NEED,
        ),
    ] = {}
    entrypoint: Annotated[
        Entrypoint,
        SettingInfo(
            "`false` skips the image's entrypoint. `wrapper` declares that the entrypoint only "
            "prepares the environment and runs its arguments. A list of words replaces the "
            "entrypoint.",
            SettingTrait.LIMIT | SettingTrait.PROGRAM_MAY_NEED,
        ),
    ] = True

    env: Annotated[
        dict[Identifier, Annotated[str, matching_pattern(r"[^\x00]*", "text")]],
        SettingInfo(
            "Environment variables for the worker, as a mapping or a list of `NAME=VALUE`.",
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
            default="The runtime's default",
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
            "Switches Speculative Store Bypass Disable `on` or `off`, on Linux.",
            SettingTrait.WORKER | SettingTrait.HANDLED_BY_REPRO_SCRIPT,
            readback_key="ssbd",
            caution="This switches off a mitigation of Spectre variant 4. Make this change only "
            "where the process runs no untrusted code.",
            default="The state that the process starts with",
        ),
    ] = None
    overlay: Annotated[
        dict[str, SingleLine],
        SettingInfo(
            "Packages that are imported in place of the installed versions. Their dependencies "
            "are not installed, and a host or your own image stays unchanged.",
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
            default="The runtime whose version is set (OpenCV only if no other is set), else "
            "`onnxruntime`",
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
            "Options that are passed to the engine.",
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
            "Options that onnxruntime is given for each inference.",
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
            "Libraries of custom operators, each as a path or as a `MODULE:FUNCTION` that "
            "returns the path.",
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
            default="The default of the model and the engine",
        ),
    ] = None
    compile: Annotated[
        CompileConfig | None,
        SettingInfo(
            "Runs an execution provider's compile step once, before the launches.",
            SettingTrait.NEEDS_MODEL | SettingTrait.NEEDS_ENGINE,
        ),
    ] = None
    artifacts: Annotated[
        ExistingPath | None,
        SettingInfo(
            "A folder of files that an execution provider has already compiled.",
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
            "The threads that run inferences at once: a count, or a list of models.",
            SettingTrait.NEEDS_MODEL | SettingTrait.NEEDS_ENGINE | SettingTrait.CAN_CAUSE_WAITING,
            files="model",
            default="`1`",
        ),
    ] = (None,)
    replicas: Annotated[
        StreamModels,
        SettingInfo(
            "The processes that run inferences at once: a count, or a list of models.",
            SettingTrait.NEEDS_MODEL | SettingTrait.CAN_CAUSE_WAITING,
            files="model",
            default="`1`",
        ),
    ] = (None,)
    pace: Annotated[
        Rate | None,
        SettingInfo(
            "The rate at which inferences start, such as a camera's `30fps`.",
            SettingTrait.NEEDS_MODEL | SettingTrait.NEEDS_ENGINE | SettingTrait.CAN_CAUSE_WAITING,
            default="No pause between inferences",
        ),
    ] = None
    stages: Annotated[
        StagesConfig | None,
        SettingInfo(
            "Preprocessing and postprocessing steps, which are timed separately.",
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
            "Any command, which is timed as a whole instead of an engine.",
            SettingTrait.NEEDS_MODEL
            | SettingTrait.BUILD
            | SettingTrait.RUNS_USER_CODE
            | SettingTrait.CAN_CAUSE_WAITING,
        ),
    ] = None
    program: Annotated[
        ProgramConfig | None,
        SettingInfo(
            "Your command line, which is run unchanged instead of a model.",
            SettingTrait.BUILD | SettingTrait.RUNS_USER_CODE | SettingTrait.CAN_CAUSE_WAITING,
        ),
    ] = None
    server: Annotated[
        ServerConfig | None,
        SettingInfo(
            "Your HTTP server, which is started and sent requests instead of running a model.",
            SettingTrait.RUNS_USER_CODE | SettingTrait.CAN_CAUSE_WAITING,
        ),
    ] = None

    @property
    def variables(self) -> dict[str, str]:
        """The variables of `env` as a worker gets them, with hidden values restored."""
        return restore_hidden_value(self.env)

    @property
    def file_contents(self) -> dict[str, str]:
        """The files of `files` as a container gets them, with hidden contents restored."""
        return restore_hidden_value(self.files)

    @property
    def runtime(self) -> Engine:
        return ENGINES[self.engine]

    def release_of(self, runtime: str) -> Any:
        """Returns a runtime's version setting, or its defaults if the setting is not given."""
        config_class = parts_class(Settings.model_fields[runtime])
        assert config_class
        return getattr(self, runtime) or config_class()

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
    def runs_user_python(self) -> bool:
        """Whether the work may run the user's Python code: an application, or a stage's script."""
        steps = self.stages.steps.values() if self.stages else ()
        return bool(self.application) or any(":" in step for step in steps)

    @property
    def user_work(self) -> ProgramConfig | ServerConfig | CommandConfig | None:
        """The user's own program, server or command, if one is set. Each runs in a sandbox."""
        return self.application or self.command

    @property
    def application(self) -> ProgramConfig | ServerConfig | None:
        """The program or the server. Both run in a folder of the user's, and load their models."""
        return self.program or self.server

    @property
    def runs_user_code(self) -> bool:
        """Whether the user's code runs in the worker, where it may import any installed package."""
        has_function = any(split_model_reference(model)[1] for model in self.models)
        return has_function or any(
            getattr(self, name) for name in SETTINGS.having(SettingTrait.RUNS_USER_CODE)
        )

    @property
    def python_command(self) -> tuple[str, ...]:
        """The words of `interpreter` up to and including the Python, without Python's flags."""
        python_positions = [
            index for index, word in enumerate(self.interpreter) if PYTHON.search(word)
        ]
        return (
            self.interpreter[: python_positions[-1] + 1] if python_positions else self.interpreter
        )

    @property
    def python_flags(self) -> tuple[str, ...]:
        program_flags = self.program.line.flags if self.program else ()
        return (*self.interpreter[len(self.python_command) :], *program_flags)

    @property
    def uses_user_image(self) -> bool:
        return bool(self.image or self.dockerfile)

    @property
    def wants_cuda(self) -> bool:
        return self.device.lower().startswith(("cuda", "tensorrt"))

    @property
    def uses_gpu(self) -> bool:
        """Whether the device needs CUDA, or `gpus` gives the environment a GPU."""
        return self.wants_cuda or (self.gpus or "none").lower() != "none"

    @property
    def has_varying_shapes(self) -> bool:
        """Whether `inputs` has a range of sizes, so that the shape varies between inferences."""
        return any(feed.has_ranges for feed in self.inputs)

    @property
    def wants_tensorrt(self) -> bool:
        return self.device.lower().startswith("tensorrt")

    @property
    def has_cuda(self) -> bool:
        """Whether CUDA is installed, even if the timed device does not use CUDA."""
        return bool(self.wants_cuda or self.cuda or self.tensorrt)

    @property
    def cuda_version(self) -> str | None:
        """The version of CUDA, or None if matrix is to choose the version."""
        return (self.cuda.version or None) if self.cuda else None

    @property
    def gpu_number(self) -> int:
        """The index of the GPU in use, among the GPUs that are visible to CUDA."""
        number = self.options.get("device_id") or self.device.partition(":")[2]
        return int(number) if self.wants_cuda and number.isdecimal() else 0

    @property
    def in_browser(self) -> bool:
        return self.runtime.in_browser and not self.command

    @property
    def intel_devices(self) -> set[str]:
        """The Intel devices (GPU, NPU) that OpenVINO uses, as the engine or as a provider."""
        return self.runtime.intel_devices(self)

    @property
    def is_concurrent(self) -> bool:
        return len(self.streams) * len(self.replicas) > 1


SETTINGS = SettingRegistry(Settings)
