"""A setting that changed nothing would be measured as `same`."""

import re
from types import SimpleNamespace

import pytest

from matrix.engines import ENGINES
from matrix.launch.connection import LaunchTarget
from matrix.launch.job import model_facts, process_env
from matrix.launch.launchers import containers, supervisor_starter_of
from matrix.launch.launchers.gpu_passthrough import gpu_request_options, wanted_gpus
from matrix.launch.launchers.mounts import UserMounts
from matrix.machine.lookup import machine_of
from matrix.measure import block_sizes
from matrix.metrics import METRICS
from matrix.probes.energy import asks_for_energy
from matrix.protocol import WorkerSettings
from matrix.provision import build, plan
from matrix.provision.builds import BUILD_PLANNERS
from matrix.provision.builds import docker as docker_builds
from matrix.provision.builds.image_defaults import with_image_defaults
from matrix.results.samples import WorkerStart
from matrix.spec.launchers import LAUNCHERS
from matrix.spec.run_settings import VERDICT_METRICS
from matrix.spec.schema import spec_schema
from matrix.spec.settings import SETTINGS, Settings
from matrix.spec.traits import SettingTrait
from matrix.work import work_kind
from matrix.work.model import compile_job
from matrix.workload import work_files
from tests.simulation import START

COMMAND, INT8 = "command: run", "precision: int8"
PROGRAM = "program: python steps.py"
SERVER = "server: {run: serve, requests: 'curl localhost:80'}"
COMPILE = "options.session.x: '{artifacts}'\ncompile: cpu"
CUDA_IMAGE = "cuda: {version: 12.4, runtime: mine}\nopencv: 4.10.0\nengine: opencv"
# For each setting and part: a value, and what else the environment needs for it to apply.
CHANGES = {
    "launcher": "venv",
    "machine": "unix:///nowhere.sock",
    "interpreter": ("python3.9", "image: mine"),
    "base": "debian:12",
    "image": "mine",
    "dockerfile": "a/Dockerfile",
    "dockerfile.path": ("b/Dockerfile", "dockerfile: a/Dockerfile"),
    "dockerfile.context": ("b", "dockerfile: a/Dockerfile"),
    "dockerfile.target": ("last", "dockerfile: a/Dockerfile"),
    "dockerfile.args": ("{A: 1}", "dockerfile: a/Dockerfile"),
    "cuda": "12.4",
    "cuda.version": "12.4",
    "cuda.from": ("wheels", "cuda: 12.4"),
    "cuda.runtime": ("mine", "cuda: 12.4"),
    "cuda.devel": ("other", CUDA_IMAGE),
    "cuda.arch": ("8.6", CUDA_IMAGE),
    "cudnn": ("9.8", "cuda: 12.4"),
    "tensorrt": ("10.8", "cuda: 12.4"),
    "python": "3.12",
    "python.version": "3.12",
    "python.from": "uv",
    "onnxruntime.variant": "openvino",
    "onnxruntime.arguments": "[--use_xnnpack]",
    "opencv.contrib": "on",
    "opencv.modules": "video",
    "torch.variant": "cpu",
    "packages": "pillow",
    "constraints": "pillow<11",
    "hashes": ("{r: ['six==1 --hash=md5:0']}", "packages: six==1"),
    "wheels": (
        "[b/x-1-py3-none-any.whl]",
        "packages: {x: '@ wheel:x-1-py3-none-any.whl'}\nwheels: [a/x-1-py3-none-any.whl]",
    ),
    "pip_options": "--pre",
    "indexes": "https://example.com/simple",
    "channels": ("other", "python.from: conda-forge"),
    "apt": "libtbb12",
    "gpus": "all",
    "gpu_driver": ("nvidia", "gpus: all"),
    "gpu_capabilities": ("video", "gpus: all"),
    "devices": "/dev/dri",
    "cpus": "0.5",
    "cpuset": "0",
    "memory": "1g",
    "shm": "1g",
    "seccomp": "unconfined",
    "ulimits": "{nofile: 64}",
    "user": "1000",
    "workdir": "/app",
    "mounts": "{/data: a}",
    "files": "{/etc/a.conf: text}",
    "depends_on": ("{db: {image: redis}}", PROGRAM),
    "entrypoint": "false",
    "run_options": "{memory.enable_memory_arena_shrinkage: 'cpu:0'}",
    "custom_ops": "steps.py",
    "program": ("python steps.py 2", PROGRAM),
    "server": ("serve --workers 2", SERVER),
    "server.run": ("other", SERVER),
    "server.requests": ("curl localhost:80/other", SERVER),
    "server.ready": ("/health", SERVER),
    "server.concurrency": ("4", SERVER),
    "server.rate": ("20", SERVER),
    "server.ports": ("'80:8000'", SERVER),
    "server.folder": ("a", SERVER),
    "server.use_folder": ("true", SERVER),
    "server.allow_writes": ("true", SERVER),
    "server.allow_network": ("true", SERVER),
    "program.run": ("python -m other", PROGRAM),
    "program.frame": ("app:step", PROGRAM),
    "program.folder": ("a", "program: python -m app"),
    "program.use_folder": ("true", PROGRAM),
    "program.stdin": ("m.json", PROGRAM),
    "program.allow_writes": ("true", PROGRAM),
    "program.allow_network": ("true", PROGRAM),
    "env": "{A: 1}",
    "unset": "A",
    "threads": "3",
    "affinity": "[0]",
    "setup": "steps.py",
    "ssbd": "on",
    "overlay": "pillow",
    "model": "builtin:focus",
    "inputs": "zeros",
    "engine": "opencv",
    "device": "xnnpack",
    "options": "{graph_optimization_level: off}",
    "precision": "fp32",
    "precision.type": ("fp16", "precision: fp32\nengine: openvino"),
    "precision.calibration": ("zeros", INT8),
    "precision.operators": ("Conv", "precision: {type: int8, calibration: zeros}"),
    "precision.per_channel": ("on", INT8),
    "precision.reduce_range": ("on", INT8),
    "precision.tolerance": ("5%", INT8),
    "compile": ("xnnpack", COMPILE),
    "compile.device": ("xnnpack", COMPILE),
    "compile.options": ("{session.y: 1}", COMPILE),
    "compile.inputs": ("zeros", COMPILE),
    "artifacts": ("b", "options.session.x: '{artifacts}'\nartifacts: a"),
    "onnxruntime-web": ("1.21.0", "engine: onnxruntime-web"),
    "tfjs": ("4.22.0", "engine: tfjs\nmodel: m.json"),
    "browser": ("chrome", "engine: onnxruntime-web"),
    "browser.program": ("chrome", "engine: onnxruntime-web"),
    "browser.arguments": ("--no-zygote", "engine: onnxruntime-web"),
    "energy": "on",
    "streams": "2",
    "replicas": "2",
    "pace": "30fps",
    "stages": "yolo",
    "stages.preset": "yolo",
    "stages.preprocess": ("resize", "stages: yolo"),
    "stages.postprocess": ("'steps.py:after'", "stages: yolo"),
    "command": "run",
    "command.run": ("other", COMMAND),
    "command.build": ("make", COMMAND),
    "command.files": ("steps.py", COMMAND),
    "command.time": ("'(.*) ms'", COMMAND),
    "command.allow_writes": ("true", COMMAND),
    "command.allow_network": ("true", COMMAND),
    "command.unit": ("us", COMMAND),
}
OF_ANY_RUNTIME = {
    "": "2.5.0",
    "version": "2.5.0",
    "wheel": "a/x-1-py3-none-any.whl",
    "index": "https://example.com/simple",
    "ref": "main",
    "repository": "https://example.com/x.git",
    "folder": "a",
    "build": "on",
    "flags": "{A: 1}",
    "compiler": "gcc-12",
}
# It only confirms what `calibration` decides, and is refused where it contradicts that.
ONLY_CHECKED = {"precision.method"}
# It needs a repository. tests/history shows that it changes the build and the files that run.
TESTED_ELSEWHERE = {"git"}
IMAGE = {"Config": {"Entrypoint": ["tini", "--"]}}
FILES = {
    **dict.fromkeys(("a/Dockerfile", "a/x-1-py3-none-any.whl", "steps.py"), "# a"),
    **dict.fromkeys(("b/Dockerfile", "b/x-1-py3-none-any.whl"), "# b"),
    "m.json": '{"modelTopology": {"node": []}, "weightsManifest": []}',
}


@pytest.fixture(autouse=True)
def nothing_is_fetched_or_built(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("MATRIX_CACHE", str(tmp_path_factory.getbasetemp() / "settings"))
    monkeypatch.setattr(plan, "machine_gpus", lambda _: ())
    monkeypatch.setattr(docker_builds, "build_image", lambda _, context, __: context.tag)
    monkeypatch.setattr(docker_builds, "pull_if_missing", lambda *_: None)
    daemon = SimpleNamespace(api=SimpleNamespace(inspect_image=lambda _: IMAGE))
    monkeypatch.setattr(
        docker_builds, "with_image_defaults", lambda _, *more: with_image_defaults(daemon, *more)
    )
    monkeypatch.setattr(
        work_files, "fetch_library", lambda found: SimpleNamespace(digest=repr(found))
    )


def effects(planned):
    """The build, the launch and the job, as matrix would hand them on."""
    environment, settings = planned.environment, planned.environment.settings
    built = (
        build._for_environment(planned, build.BuildResult(("python",), "image"), None)
        if settings.launcher == "docker"
        else None
    )
    target = LaunchTarget(
        environment,
        built or build.BuildResult(()),
        work_files.WorkFilesBuilder(0).make(environment),
    )
    paths = SimpleNamespace(
        path_of=lambda files: files.digest, program_folder=None, in_container=False
    )
    steady = SimpleNamespace(random=lambda: 1)
    return {
        "build": (planned.build.key, planned.build.conflict),
        "launch": (
            *(
                supervisor_starter_of(settings),
                machine_of(settings),
                built,
                process_env(target, paths, {}),
            ),
            *(
                containers.resource_limits(settings),
                containers.process_options(settings),
                settings.file_contents,
                [(own := UserMounts(None, settings)).mounts, own.in_memory],
                wanted_gpus(settings),
                gpu_request_options(settings),
            ),
        ),
        "job": (
            *(
                work_kind(settings).jobs(target, paths, None),
                compile_job(target, paths),
                model_facts(target),
            ),
            block_sizes.block_size("latency", settings, WorkerStart(**START), 16, steady),
            asks_for_energy("latency", settings),
        ),
    }


@pytest.mark.parametrize("leaf", sorted(SETTINGS.all.keys() - ONLY_CHECKED - TESTED_ELSEWHERE))
def test_it_changes_the_build_the_launch_or_the_job(load, leaf):
    setting, _, part = leaf.partition(".")
    change = CHANGES.get(leaf) or (setting in ENGINES and OF_ANY_RUNTIME.get(part))
    assert change, f"give {leaf} a row in CHANGES"
    # Only code of the user's own can use a runtime that is not the engine.
    usual = "engine: onnxruntime" + ("\nsetup: steps.py" if setting in ENGINES else "")
    value, context = change if isinstance(change, tuple) else (change, usual)
    text = f"{context}\nenvironments: {{before: {{}}, after: {{{leaf}: {value}}}}}"
    spec = load(
        text, FILES, model=None if re.search("model:|program:|server:", context) else "builtin:stem"
    )
    # Planned together, so that a build which is wrongly shared shows.
    before, after = map(effects, plan.resolve_environments(spec.environments))
    assert not before["build"][1] and not after["build"][1]
    assert before != after
    assert after["build"] == effects(plan.resolve_environments(spec.environments[1:])[0])["build"]
    if SETTINGS.has_trait(leaf, SettingTrait.INSTALLS):
        assert before["build"] != after["build"]


def test_the_worker_is_typed_for_the_settings_that_reach_it():
    assert set(SETTINGS.having(SettingTrait.WORKER)) == WorkerSettings.__required_keys__


def test_every_launcher_has_its_file_and_every_engine_its_version_setting():
    assert LAUNCHERS.keys() == BUILD_PLANNERS.keys()
    for name in LAUNCHERS:
        starter = supervisor_starter_of(Settings(launcher=name))
        assert callable(starter.check) and callable(starter.start)
    assert ENGINES.keys() <= SETTINGS.all.keys()


def test_the_schema_describes_every_setting():
    described = spec_schema()["definitions"]["environment"]["properties"]
    assert described["cpus"]["description"] == "The container's CPU quota, in cores."
    assert all(about.description.endswith(".") for about in SETTINGS.all.values())
    assert all(part["description"] for part in described["cuda"]["properties"].values())


def test_the_spec_accepts_exactly_the_metrics_that_can_give_a_verdict():
    assert set(VERDICT_METRICS) == METRICS.keys() - {"import"}
