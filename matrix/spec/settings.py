"""Every setting of an environment. A field added here is an axis, with no more code."""

import re
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from matrix.errors import nearest
from matrix.spec.inputs import Cycle, Feed
from matrix.spec.values import (
    Architecture,
    Duration,
    ExistingPath,
    ImageName,
    Line,
    Listed,
    Model,
    Percent,
    Rate,
    Release,
    Size,
    Step,
    Url,
    Version,
    Word,
    one_of,
    shaped,
)

BROWSER_ENGINES = ("onnxruntime-web", "tfjs")
ENGINES = ("onnxruntime", "opencv", "openvino", *BROWSER_ENGINES)
METRICS = (
    *("latency", "p99", "jitter", "throughput", "load", "first", "cpu", "memory", "growth"),
    "energy",
)
PREPROCESSORS = ("yolo", "letterbox", "resize")
POSTPROCESSORS = ("yolo",)
MAX_LANES = 64
MACHINE = re.compile(r"\w[\w.@:/%\[\]+~-]*", re.ASCII)

Name = Annotated[str, shaped(r"[A-Za-z_][\w.-]*", "a name made of letters, digits and _")]
Device = Annotated[str, shaped(r"\w[\w.:,-]*", "a device such as cpu or cuda")]
DeviceNode = Annotated[str, shaped(r"/dev(/\w[\w.+-]*)+", "a device node such as /dev/dri")]
NpmVersion = Annotated[
    str, shaped(r"latest|\d+(\.\d+){0,2}(-[A-Za-z\d.-]+)?", "a version such as 1.21.0")
]
Positive = Annotated[int, Field(gt=0)]


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


class Group(Strict):
    """A setting with parts. A bare value, as in `opencv: 4.10.0`, gives the `head` part."""

    head: ClassVar[str] = "version"


class Python(Group):
    version: Annotated[str, shaped(r"3\.([89]|\d\d)(\.\d+)?", "Python 3.8 or later")] | None = None
    source: Annotated[str, one_of("system", "uv", "conda-forge")] | None = Field(
        default=None, alias="from"
    )


class Cuda(Group):
    version: Annotated[str, shaped(r"\d\d\.\d\d?(\.\d{1,3})?", "a version such as 12.4")]
    source: Annotated[str, one_of("image", "conda-forge", "wheels")] | None = Field(
        default=None, alias="from"
    )
    runtime: ImageName | None = None
    devel: ImageName | None = None
    arch: Annotated[tuple[Architecture, ...], Listed] = ()


class Released(Group):
    """A runtime that comes as a release or as a local wheel."""

    version: Version | None = None
    wheel: ExistingPath | None = None
    index: Url | None = None

    @property
    def from_source(self) -> bool:
        return False

    @property
    def pinned(self) -> str | None:
        return None if self.version == "latest" else self.version


class Runtime(Released):
    """A runtime that can also be compiled."""

    ref: Word | None = None
    repository: Url | None = None
    folder: ExistingPath | None = None
    build: bool = False
    flags: dict[Name, Line] = {}
    compiler: Annotated[str, shaped(r"(gcc|clang)(-\d+)?", "gcc-12, clang or the like")] | None = (
        None
    )

    @property
    def from_source(self) -> bool:
        asked = (self.build, self.ref, self.repository, self.folder, self.flags, self.compiler)
        return any(asked)

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.wheel and self.from_source:
            raise ValueError("a wheel is already compiled. Remove wheel, or the build settings.")
        return self


class OpenCV(Runtime):
    contrib: bool = False
    modules: Annotated[tuple[Name, ...], Listed] = ()

    @property
    def from_source(self) -> bool:
        return super().from_source or bool(self.modules)


class OnnxRuntime(Runtime):
    variant: Annotated[str, one_of("cpu", "gpu", "openvino")] | None = None
    arguments: tuple[Line, ...] = ()

    @property
    def from_source(self) -> bool:
        return super().from_source or bool(self.arguments)


class Dockerfile(Group):
    head = "path"
    path: ExistingPath
    context: ExistingPath | None = None
    target: Word | None = None
    args: dict[Name, Line] = {}


def _one_group(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}.") from error
    if groups != 1:
        raise ValueError(r"needs one group around the number, such as 'took ([\d.]+) ms'.")
    return pattern


class Command(Group):
    head = "run"
    run: str | tuple[str, ...]
    build: str | tuple[str, ...] | None = None
    files: Annotated[
        tuple[ExistingPath, ...],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    ] = ()
    time: Annotated[str, AfterValidator(_one_group)] | None = None
    unit: Annotated[str, one_of("ns", "us", "ms", "s", "fps")] = "ms"

    @model_validator(mode="after")
    def _runs_something(self) -> Self:
        if not "".join(self.run).strip():
            raise ValueError("is empty. Name the program to run.")
        return self


class Stages(Group):
    head = "preset"
    preset: Annotated[str, one_of("yolo")] | None = None
    preprocess: Step | None = None
    postprocess: Step | None = None

    @property
    def steps(self) -> dict[str, str]:
        steps = {
            "preprocess": self.preprocess or self.preset,
            "postprocess": self.postprocess or self.preset,
        }
        return {stage: step for stage, step in steps.items() if step}

    @model_validator(mode="after")
    def _known_steps(self) -> Self:
        for step, known in ((self.preprocess, PREPROCESSORS), (self.postprocess, POSTPROCESSORS)):
            if step and ":" not in step and step not in known:
                raise ValueError(f"'{step}' is not FILE.py:FUNCTION. {nearest(step, known)}")
        return self


class Precision(Group):
    head = "type"
    type: Annotated[str, one_of("fp32", "fp16", "int8")]
    method: Annotated[str, one_of("dynamic", "static")] | None = None
    calibration: Cycle = ()
    operators: Annotated[tuple[Name, ...], Listed] = ()
    per_channel: bool = False
    reduce_range: bool = False
    tolerance: Percent | None = None

    @property
    def is_static(self) -> bool:
        return self.type == "int8" and bool(self.calibration)

    @property
    def label(self) -> str:
        method = "static" if self.is_static else "dynamic"
        return f"int8 {method}" if self.type == "int8" else self.type

    @model_validator(mode="after")
    def _calibrated_if_static(self) -> Self:
        if self.type == "int8" and self.method == "static" and not self.calibration:
            raise ValueError("static needs typical inputs. Add 'calibration: FOLDER'.")
        if self.type == "int8" and self.method == "dynamic" and self.calibration:
            raise ValueError("dynamic takes no calibration. Remove one of the two.")
        return self


class Compile(Group):
    head = "device"
    device: Device | None = None
    options: dict[str, str] = {}
    inputs: Cycle = ()


class Browser(Group):
    head = "program"
    program: Line | None = None
    arguments: Annotated[
        tuple[Annotated[str, shaped(r"--[^\x00-\x1f]+", "a switch such as --js-flags=...")], ...],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    ] = ()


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
    def wants_cuda(self) -> bool:
        return self.device.lower().startswith(("cuda", "tensorrt"))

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


class Slurm(Strict):
    shards: Annotated[int, Field(gt=0, le=1000)] | None = None
    partition: Annotated[str, shaped(r"[\w.,-]+", "a partition's name")] | None = None
    account: Word | None = None
    gpus: Word | None = None
    time: Duration | None = None
    exclusive: bool = True
    options: Annotated[
        tuple[Annotated[str, shaped(r"--[^\x00-\x1f]+", "an sbatch option such as --mem=8G")], ...],
        Listed,
    ] = ()


class RunSettings(Strict):
    """The whole-run keys that are plain values."""

    metric: Annotated[str, one_of(*METRICS)] = "latency"
    tolerance: Percent = 0.03
    budget: Duration | None = None
    seed: Annotated[int, Field(ge=0)] = 0
    timeout: Duration = 120.0
    output_tolerance: Percent | None = None
    compare_outputs: bool | None = None
    registry: (
        Annotated[str, shaped(r"\w[\w.:-]*(/[a-z0-9][a-z0-9._-]*)+", "HOST/REPOSITORY")] | None
    ) = None
    slurm: Slurm = Field(default_factory=Slurm)


IMAGE_SETTINGS = (
    *("base", "image", "dockerfile", "cuda", "cudnn", "python", "onnxruntime", "opencv"),
    *("openvino", "packages", "indexes", "channels", "apt"),
)
CONTAINER_SETTINGS = ("gpus", "devices", "cpus", "cpuset", "memory", "shm", "seccomp", "entrypoint")
