"""Every setting of an environment. A field added here is an axis, and its `About` says the rest."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from matrix.engines import DEFAULT_ENGINE, ENGINES
from matrix.engines.base import Engine
from matrix.engines.formats import split_function
from matrix.secrets import revealed
from matrix.spec.container_settings import (
    AS_THE_IMAGE,
    Entrypoint,
    InContainer,
    MountSource,
    Ulimit,
    UlimitName,
    User,
)
from matrix.spec.image_settings import (
    Cuda,
    Dockerfile,
    OnnxRuntime,
    OpenCV,
    Python,
    Released,
    Torch,
)
from matrix.spec.inputs import Cycle, Feed
from matrix.spec.traits import About, Declared, Trait, parts_class
from matrix.spec.values import (
    PYTHON,
    DebianPackage,
    Device,
    ExistingPath,
    Hashed,
    ImageName,
    Library,
    Line,
    Listed,
    Model,
    Name,
    PipOption,
    Rate,
    Release,
    Size,
    Strict,
    Url,
    Word,
    one_of,
    shaped,
)
from matrix.spec.work_settings import (
    Browser,
    Command,
    Compile,
    Precision,
    Program,
    Stages,
)

MAX_LANES = 64
MACHINE = re.compile(r"\w[\w.@:/%\[\]+~-]*", re.ASCII)

DeviceNode = Annotated[str, shaped(r"/dev(/\w[\w.+-]*)+", "a device node such as /dev/dri")]
NpmVersion = Annotated[
    str, shaped(r"latest|\d+(\.\d+){0,2}(-[A-Za-z\d.-]+)?", "a version such as 1.21.0")
]
Positive = Annotated[int, Field(gt=0)]


def _lanes(value: Any) -> Any:
    """`2` means the environment's own model twice; a list names a model for each."""
    count = len(value) if isinstance(value, list) else int(value) if str(value).isdecimal() else 0
    if not 1 <= count <= MAX_LANES:
        raise ValueError(f"must be a count from 1 to {MAX_LANES}, or a list of models.")
    return value if isinstance(value, list) else [None] * count


def _joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else value


def _gpu_ids(value: Any) -> Any:
    """A list holds ids, so `[1]` is the second GPU where `1` is a count."""
    if isinstance(value, list):
        return f"device={_joined(value)}"
    return str(value).lower() if str(value).lower() in ("all", AS_THE_IMAGE) else value


Gpus = Annotated[
    str, BeforeValidator(_gpu_ids), shaped(r"[\w./=:,-]+", "all, a count or a list of ids")
]
Lanes = Annotated[tuple[Model | None, ...], BeforeValidator(_lanes)]
Joined = BeforeValidator(_joined)


class Settings(Strict):
    launcher: Annotated[
        str,
        one_of("docker", "venv", "host"),
        About(
            "`docker`, `venv` (a virtualenv that matrix builds) or `host` (a Python as it is).",
            Trait.BUILD | Trait.PLACE | Trait.IN_SCRIPT,
            default="`docker` if there is a daemon, else `venv`",
        ),
    ] = "docker"
    machine: Annotated[
        Annotated[str, shaped(MACHINE.pattern, "an SSH host, a Docker context or unix://PATH")]
        | None,
        About(
            "Another machine: an SSH host, `wsl://NAME`, a Docker context or a daemon's address.",
            Trait.BUILD | Trait.IN_SCRIPT,
            untestable="another machine cannot take turns with this one",
            default="This one",
        ),
    ] = None
    interpreter: Annotated[
        tuple[str, ...],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
        About(
            "The Python to run (`host`, your own image) or to build on (`venv`). A list of words "
            "can put a wrapper before it and flags after it.",
            Trait.BUILD | Trait.PLACE | Trait.IN_SCRIPT,
            default="The one that runs matrix; `python3` in your own image",
        ),
    ] = ()

    base: Annotated[
        ImageName | None,
        About(
            "An image to build on.",
            Trait.IMAGE | Trait.NEEDS_CONTAINER,
            default="`MATRIX_BASE`, else `python:3.11-slim-bookworm`",
        ),
    ] = None
    image: Annotated[
        ImageName | None,
        About("Your own image, used as it is.", Trait.IMAGE | Trait.NEEDS_CONTAINER | Trait.PLACE),
    ] = None
    dockerfile: Annotated[
        Dockerfile | None,
        About(
            "Your own Dockerfile, built as it is.",
            Trait.IMAGE | Trait.NEEDS_CONTAINER | Trait.PLACE,
            files="script",
        ),
    ] = None
    cuda: Annotated[
        Cuda | None,
        About("The version of CUDA.", Trait.IMAGE, default="Chosen to fit, if `device` needs it"),
    ] = None
    cudnn: Annotated[
        Release | None,
        About(
            "The version of cuDNN, such as 9 or 9.1. Needs `cuda`.",
            Trait.IMAGE,
            default="Chosen to fit",
        ),
    ] = None
    tensorrt: Annotated[
        Release | None,
        About(
            "The version of the libraries for `device: tensorrt`, such as 10.8.",
            Trait.IMAGE,
            default="Chosen to fit, if `device` needs it",
        ),
    ] = None
    python: Annotated[
        Python | None,
        About(
            "The version of Python.",
            Trait.IMAGE,
            witness="python.version",
            default="The base's, or the nearest with wheels",
        ),
    ] = None
    onnxruntime: Annotated[
        OnnxRuntime | None,
        About(
            "The version of onnxruntime, or a wheel or source build.",
            Trait.IMAGE,
            default="The newest, if it is the engine",
        ),
    ] = None
    opencv: Annotated[
        OpenCV | None,
        About(
            "The version of OpenCV, or a wheel or source build.",
            Trait.IMAGE,
            default="The newest, if it is the engine",
        ),
    ] = None
    openvino: Annotated[
        Released | None,
        About(
            "The version of OpenVINO, or a wheel.",
            Trait.IMAGE,
            default="The newest, if it is the engine",
        ),
    ] = None
    torch: Annotated[
        Torch | None,
        About(
            "The version of PyTorch, or a wheel.",
            Trait.IMAGE,
            default="The newest, if it is the engine",
        ),
    ] = None
    packages: Annotated[
        dict[str, Line],
        About(
            "Requirements, or files of them.", Trait.IMAGE | Trait.IN_DOCKERFILE, witness="packages"
        ),
    ] = {}
    constraints: Annotated[
        dict[str, Line],
        About(
            "Versions that packages must have if they are installed, as with `pip -c`.",
            Trait.IMAGE | Trait.IN_DOCKERFILE,
        ),
    ] = {}
    hashes: Annotated[
        dict[str, tuple[Hashed, ...]],
        About(
            "The hashes that each file of packages lists, which naming the file fills in. "
            "`null` installs without verifying them.",
            Trait.BUILD | Trait.VERIFIES | Trait.IN_SCRIPT,
        ),
    ] = {}
    wheels: Annotated[
        tuple[ExistingPath, ...],
        About(
            "The local wheels that `packages` names. Naming one there lists it here.",
            Trait.IMAGE,
            files="sources",
        ),
    ] = ()
    pip_options: Annotated[
        tuple[PipOption, ...],
        Listed,
        About(
            "`--pre`, `--no-index`, `--no-binary=NAME` and `--only-binary=NAME`, as for pip.",
            Trait.IMAGE,
        ),
    ] = ()
    indexes: Annotated[
        tuple[Url, ...],
        Listed,
        About("URLs of package indexes, tried before the machine's.", Trait.IMAGE),
    ] = ()
    channels: Annotated[
        tuple[Word, ...],
        Listed,
        About("conda channels, tried before conda-forge.", Trait.IMAGE | Trait.IN_DOCKERFILE),
    ] = ()
    apt: Annotated[
        tuple[DebianPackage, ...],
        Listed,
        About("Debian packages.", Trait.IMAGE | Trait.NEEDS_CONTAINER),
    ] = ()

    gpus: Annotated[
        Gpus | None,
        About(
            "The GPUs to pass through: `all`, `none`, a count, or a list of ids or CDI names. "
            "`1` is one GPU; `[1]` is the second. `image` is those that the image's "
            "`NVIDIA_VISIBLE_DEVICES` names.",
            Trait.LIMIT,
            docker_flag="--gpus",
            shown_by="gpu",
            default="If `device` is CUDA or TensorRT, those of `NVIDIA_VISIBLE_DEVICES`, or `all`",
        ),
    ] = None
    gpu_driver: Annotated[
        Word | None,
        About(
            "The daemon's driver that passes `gpus` through, such as `nvidia`.",
            Trait.LIMIT,
            default="The daemon's choice",
        ),
    ] = None
    gpu_capabilities: Annotated[
        tuple[Word, ...],
        Listed,
        About(
            "The parts of the GPU's driver to pass through, such as `[compute, utility, video]`.",
            Trait.LIMIT,
            default="Those of the image's `NVIDIA_DRIVER_CAPABILITIES`",
        ),
    ] = ()
    devices: Annotated[
        tuple[DeviceNode, ...],
        Listed,
        About(
            "Device nodes to pass through, such as `/dev/dri`.",
            Trait.LIMIT,
            default="Those of an Intel GPU or NPU, if OpenVINO is asked for one",
        ),
    ] = ()
    cpus: Annotated[
        Annotated[float, Field(ge=0.01)] | None,
        About(
            "A CPU quota in cores.",
            Trait.LIMIT | Trait.WAITS,
            witness="cgroup.cpus",
            docker_flag="--cpus",
            default="No limit",
        ),
    ] = None
    cpuset: Annotated[
        Annotated[str, Joined, shaped(r"\d+(-\d+)?(,\d+(-\d+)?)*", "a list such as 0-3,8")] | None,
        About(
            "The cores that the container may use, such as `0-3,8`.",
            Trait.LIMIT | Trait.SPREADS,
            witness="affinity",
            docker_flag="--cpuset-cpus",
            default="All",
        ),
    ] = None
    memory: Annotated[
        Size | None,
        About(
            "A memory limit, such as `512m`, with no swap.",
            Trait.LIMIT,
            witness="cgroup.memory",
            docker_flag="--memory",
            default="No limit",
        ),
    ] = None
    shm: Annotated[
        Size | None,
        About(
            "The size of /dev/shm.",
            Trait.LIMIT,
            witness="shm",
            docker_flag="--shm-size",
            default="The daemon's",
        ),
    ] = None
    seccomp: Annotated[
        str | None,
        About(
            "`default`, `unconfined` or a JSON profile.",
            Trait.LIMIT,
            files="script",
            caution="This loosens the container's system call filter, and may switch off a "
            "mitigation of Spectre variant 4. Do it only for code that you trust.",
            shown_by="seccomp",
            default="`default`",
        ),
    ] = None
    ulimits: Annotated[
        dict[UlimitName, Ulimit],
        About(
            "Resource limits, each as `SOFT` or `SOFT:HARD`: `{nofile: 4096, memlock: -1}`.",
            Trait.LIMIT,
            default="The daemon's",
        ),
    ] = {}
    user: Annotated[
        User | None,
        About(
            "The user, such as `1000:1000`.",
            Trait.LIMIT | Trait.SUPPORTS,
            docker_flag="--user",
            default="The image's",
        ),
    ] = None
    workdir: Annotated[
        InContainer | None,
        About(
            "The working folder.",
            Trait.LIMIT | Trait.SUPPORTS,
            docker_flag="--workdir",
            default="The image's",
        ),
    ] = None
    mounts: Annotated[
        dict[InContainer, MountSource],
        About(
            "By folder in the container: a path on the daemon's machine or `volume:NAME[/FOLDER]`, "
            "which stay unchanged; `volume:` for a copy of what the image has there; or `tmpfs`.",
            Trait.LIMIT | Trait.SUPPORTS,
        ),
    ] = {}
    entrypoint: Annotated[
        Entrypoint,
        About(
            "`false` skips the image's own entrypoint, `wrapper` vouches for it, and a list of "
            "words replaces it.",
            Trait.LIMIT | Trait.SUPPORTS,
        ),
    ] = True

    env: Annotated[
        dict[Name, Annotated[str, shaped(r"[^\x00]*", "text")]],
        About(
            "Variables for the worker, as a mapping or a list of `NAME=VALUE`.",
            Trait.SECRET | Trait.IN_SCRIPT,
            witness="env",
        ),
    ] = {}
    unset: Annotated[
        tuple[Name, ...],
        Listed,
        About("Variables to remove from the worker's environment.", shown_by="env"),
    ] = ()
    threads: Annotated[
        Positive | None,
        About(
            "The runtime's thread count.",
            Trait.NEEDS_MODEL | Trait.WORKER | Trait.IN_SCRIPT | Trait.SPREADS,
            witness="threads.runtime",
            default="The runtime's own",
        ),
    ] = None
    affinity: Annotated[
        tuple[Annotated[int, Field(ge=0)], ...],
        Listed,
        About(
            "A list of cores to pin the worker to.",
            Trait.WORKER | Trait.SPREADS,
            witness="affinity",
        ),
    ] = ()
    setup: Annotated[
        ExistingPath | None,
        About(
            "A Python file that is run before the runtime is imported.",
            Trait.NEEDS_ENGINE | Trait.OWN_CODE | Trait.WAITS,
            files="script",
        ),
    ] = None
    ssbd: Annotated[
        bool | None,
        About(
            "Speculative Store Bypass Disable, `on` or `off`, on Linux.",
            Trait.WORKER | Trait.IN_SCRIPT,
            witness="ssbd",
            caution="This switches off a mitigation of Spectre variant 4. Do it only where the "
            "process runs no untrusted code.",
            default="As the process starts",
        ),
    ] = None
    overlay: Annotated[
        dict[str, Line],
        About(
            "Packages put ahead of the environment's own, without their dependencies. A host or "
            "your own image stays unchanged.",
            Trait.NEEDS_ENGINE | Trait.IN_DOCKERFILE,
            witness="packages",
        ),
    ] = {}

    model: Annotated[
        Model | None,
        About(
            "A model file, `builtin:NAME` or `hf:OWNER/REPO[@REVISION]/FILE`.",
            Trait.NEEDS_MODEL | Trait.IN_SCRIPT,
            files="model",
        ),
    ] = None
    inputs: Annotated[
        Cycle,
        About(
            "Where the input tensors come from: shapes, images or arrays.",
            Trait.NEEDS_MODEL | Trait.IN_SCRIPT,
            files="inputs",
            shown_by="hashes",
            default="`random`",
        ),
    ] = (Feed(),)
    engine: Annotated[
        str,
        one_of(*ENGINES),
        About(
            "The runtime that runs the model.",
            Trait.BUILD | Trait.WORKER | Trait.IN_SCRIPT | Trait.SPREADS,
            shown_by="installation",
            default="The one whose version is set (OpenCV only if alone), else `onnxruntime`",
        ),
    ] = DEFAULT_ENGINE
    device: Annotated[
        Device,
        About(
            "`cpu`, `cuda`, `cuda:N`, or another device or provider of the engine.",
            Trait.BUILD | Trait.WORKER | Trait.IN_SCRIPT | Trait.WAITS,
            shown_by="provider",
        ),
    ] = "cpu"
    options: Annotated[
        dict[str, str],
        About(
            "The engine's own options.",
            Trait.NEEDS_MODEL
            | Trait.WORKER
            | Trait.NEEDS_ENGINE
            | Trait.SECRET
            | Trait.IN_SCRIPT
            | Trait.SPREADS,
        ),
    ] = {}
    run_options: Annotated[
        dict[str, str],
        About(
            "onnxruntime's options for each run.",
            Trait.WORKER | Trait.NEEDS_ENGINE | Trait.IN_SCRIPT | Trait.NEEDS_MODEL,
        ),
    ] = {}
    custom_ops: Annotated[
        tuple[Library, ...],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
        About(
            "Libraries of custom operators, or `MODULE:FUNCTION` for one's path.",
            Trait.NEEDS_ENGINE | Trait.NEEDS_MODEL,
            files="sources",
        ),
    ] = ()
    precision: Annotated[
        Precision | None,
        About(
            "The precision to run the model at.",
            Trait.NEEDS_MODEL | Trait.NEEDS_ENGINE | Trait.IN_SCRIPT,
            default="The model's and the engine's own",
        ),
    ] = None
    compile: Annotated[
        Compile | None,
        About(
            "A provider's compile step, run once before the launches.",
            Trait.NEEDS_MODEL | Trait.NEEDS_ENGINE,
        ),
    ] = None
    artifacts: Annotated[
        ExistingPath | None,
        About(
            "A folder of what a provider has compiled.",
            Trait.NEEDS_MODEL | Trait.NEEDS_ENGINE,
            files="model",
        ),
    ] = None
    onnxruntime_web: Annotated[
        NpmVersion | None,
        About("The npm version of onnxruntime-web.", shown_by="npm", default="`latest`"),
    ] = Field(default=None, alias="onnxruntime-web")
    tfjs: Annotated[
        NpmVersion | None,
        About("The npm version of TensorFlow.js.", shown_by="npm", default="`latest`"),
    ] = None
    browser: Annotated[
        Browser | None,
        About(
            "The browser that a browser engine runs in.",
            Trait.NEEDS_MODEL | Trait.BUILD,
            default="Chromium or Chrome on `PATH`",
        ),
    ] = None
    energy: Annotated[
        bool, About("`true` measures energy too.", Trait.NEEDS_MODEL | Trait.NEEDS_ENGINE)
    ] = False
    streams: Annotated[
        Lanes,
        About(
            "Concurrent threads: a count, or a list of models.",
            Trait.NEEDS_MODEL | Trait.NEEDS_ENGINE | Trait.WAITS,
            files="model",
            default="`1`",
        ),
    ] = (None,)
    replicas: Annotated[
        Lanes,
        About(
            "Concurrent processes: a count, or a list of models.",
            Trait.NEEDS_MODEL | Trait.WAITS,
            files="model",
            default="`1`",
        ),
    ] = (None,)
    pace: Annotated[
        Rate | None,
        About(
            "A camera's rate, such as `30fps`.",
            Trait.NEEDS_MODEL | Trait.NEEDS_ENGINE | Trait.WAITS,
            default="Back to back",
        ),
    ] = None
    stages: Annotated[
        Stages | None,
        About(
            "Preprocessing and postprocessing, timed apart.",
            Trait.NEEDS_MODEL | Trait.BUILD | Trait.NEEDS_ENGINE | Trait.OWN_CODE | Trait.WAITS,
        ),
    ] = None
    command: Annotated[
        Command | None,
        About(
            "Any program, timed whole in place of an engine.",
            Trait.NEEDS_MODEL | Trait.BUILD | Trait.OWN_CODE | Trait.WAITS,
        ),
    ] = None
    program: Annotated[
        Program | None,
        About(
            "Your Python command line, run as it is in place of a model.",
            Trait.BUILD | Trait.OWN_CODE | Trait.WAITS,
        ),
    ] = None

    @property
    def variables(self) -> dict[str, str]:
        """`env`, as a worker gets it."""
        return revealed(self.env)

    @property
    def runtime(self) -> Engine:
        return ENGINES[self.engine]

    def release_of(self, runtime: str) -> Any:
        """A runtime's version setting, with its defaults where it is not given."""
        kind = parts_class(Settings.model_fields[runtime])
        assert kind
        return getattr(self, runtime) or kind()

    @property
    def onnxruntime_release(self) -> OnnxRuntime:
        return self.onnxruntime or OnnxRuntime()

    @property
    def opencv_release(self) -> OpenCV:
        return self.opencv or OpenCV()

    @property
    def torch_release(self) -> Torch:
        return self.torch or Torch()

    @property
    def models(self) -> list[str]:
        return [model for model in (self.model, *self.streams, *self.replicas) if model]

    @property
    def own_work(self) -> Program | Command | None:
        """The program or the command, either of which runs in a sandbox."""
        return self.program or self.command

    @property
    def runs_own_code(self) -> bool:
        """The user's code may then import anything that is installed."""
        has_function = any(split_function(model)[1] for model in self.models)
        return has_function or any(getattr(self, n) for n in SETTINGS.having(Trait.OWN_CODE))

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
    def own_image(self) -> bool:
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
    def concurrent(self) -> bool:
        return len(self.streams) * len(self.replicas) > 1


SETTINGS = Declared(Settings)
