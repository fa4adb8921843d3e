"""Every setting of an environment. A field added here is an axis, with no more code."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from matrix.spec.image_settings import (
    Cuda,
    Dockerfile,
    OnnxRuntime,
    OpenCV,
    Python,
    Released,
)
from matrix.spec.inputs import Cycle, Feed
from matrix.spec.values import (
    Device,
    ExistingPath,
    ImageName,
    Line,
    Listed,
    Model,
    Name,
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
    Stages,
)

BROWSER_ENGINES = ("onnxruntime-web", "tfjs")
ENGINES = ("onnxruntime", "opencv", "openvino", *BROWSER_ENGINES)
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
    return "all" if str(value).lower() == "all" else value


Gpus = Annotated[
    str, BeforeValidator(_gpu_ids), shaped(r"[\w./=:,-]+", "all, a count or a list of ids")
]
Lanes = Annotated[tuple[Model | None, ...], BeforeValidator(_lanes)]
Joined = BeforeValidator(_joined)


class Settings(Strict):
    launcher: Annotated[str, one_of("docker", "venv", "host")] = "docker"
    machine: (
        Annotated[str, shaped(MACHINE.pattern, "an SSH host, a Docker context or unix://PATH")]
        | None
    ) = None
    interpreter: Annotated[
        tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
    ] = ()

    base: ImageName | None = None
    image: ImageName | None = None
    dockerfile: Dockerfile | None = None
    cuda: Cuda | None = None
    cudnn: Release | None = None
    tensorrt: Release | None = None
    python: Python | None = None
    onnxruntime: OnnxRuntime | None = None
    opencv: OpenCV | None = None
    openvino: Released | None = None
    packages: dict[str, Line] = {}
    indexes: Annotated[tuple[Url, ...], Listed] = ()
    channels: Annotated[tuple[Word, ...], Listed] = ()
    apt: Annotated[tuple[Word, ...], Listed] = ()

    gpus: Gpus | None = None
    devices: Annotated[tuple[DeviceNode, ...], Listed] = ()
    cpus: Annotated[float, Field(ge=0.01)] | None = None
    cpuset: (
        Annotated[str, Joined, shaped(r"\d+(-\d+)?(,\d+(-\d+)?)*", "a list such as 0-3,8")] | None
    ) = None
    memory: Size | None = None
    shm: Size | None = None
    seccomp: str | None = None
    entrypoint: bool = True

    env: dict[Name, Annotated[str, shaped(r"[^\x00]*", "text")]] = {}
    unset: Annotated[tuple[Name, ...], Listed] = ()
    threads: Positive | None = None
    affinity: Annotated[tuple[Annotated[int, Field(ge=0)], ...], Listed] = ()
    setup: ExistingPath | None = None
    ssbd: bool | None = None
    overlay: dict[str, Line] = {}

    model: Model | None = None
    inputs: Cycle = (Feed(),)
    engine: Annotated[str, one_of(*ENGINES)] = "onnxruntime"
    device: Device = "cpu"
    options: dict[str, str] = {}
    precision: Precision | None = None
    compile: Compile | None = None
    artifacts: ExistingPath | None = None
    onnxruntime_web: NpmVersion | None = Field(default=None, alias="onnxruntime-web")
    tfjs: NpmVersion | None = None
    browser: Browser | None = None
    energy: bool = False
    streams: Lanes = (None,)
    replicas: Lanes = (None,)
    pace: Rate | None = None
    stages: Stages | None = None
    command: Command | None = None

    @property
    def own_image(self) -> bool:
        return bool(self.image or self.dockerfile)

    @property
    def used_as_it_is(self) -> bool:
        """matrix did not build it, so it cannot build it otherwise."""
        return self.launcher == "host" or self.own_image

    @property
    def wants_cuda(self) -> bool:
        return self.device.lower().startswith(("cuda", "tensorrt"))

    @property
    def wants_tensorrt(self) -> bool:
        return self.device.lower().startswith("tensorrt")

    @property
    def has_cuda(self) -> bool:
        """CUDA is installed, whether or not it is what gets timed."""
        return bool(self.wants_cuda or self.cuda or self.tensorrt)

    @property
    def gpu_number(self) -> int:
        """Which of the GPUs that CUDA sees is used."""
        number = self.options.get("device_id") or self.device.partition(":")[2]
        return int(number) if self.wants_cuda and number.isdecimal() else 0

    @property
    def in_browser(self) -> bool:
        return self.engine in BROWSER_ENGINES and not self.command

    @property
    def intel_devices(self) -> set[str]:
        """Which of GPU and NPU OpenVINO is asked for, as the engine or as a provider."""
        as_provider = self.device.lower().startswith("openvino")
        named = self.options.get("device_type", "") if as_provider else self.device
        if self.engine != "openvino" and not as_provider:
            return set()
        return set(re.findall("GPU|NPU", named.upper()))

    @property
    def concurrent(self) -> bool:
        return len(self.streams) * len(self.replicas) > 1


IMAGE_SETTINGS = (
    *("base", "image", "dockerfile", "cuda", "cudnn", "python", "onnxruntime", "opencv"),
    *("tensorrt", "openvino", "packages", "indexes", "channels", "apt"),
)
CONTAINER_SETTINGS = ("gpus", "devices", "cpus", "cpuset", "memory", "shm", "seccomp", "entrypoint")
