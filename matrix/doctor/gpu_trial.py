"""`matrix doctor --gpu`: one real inference in a container, up to the first step that fails."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from matrix.doctor.check import DoctorCheck
from matrix.doctor.survey import driver_fix, toolkit_fix
from matrix.errors import EnvironmentFailure
from matrix.launch.connection import LaunchTarget
from matrix.launch.launchers import gpu_passthrough
from matrix.machine.lookup import LOCAL_MACHINE, lock_machines, machine_of
from matrix.probes.layers import read_layers, start_profiling, time_layers
from matrix.progress import Progress
from matrix.protocol import BlockSize
from matrix.provision.build import provision
from matrix.provision.builds.base import BuildResult
from matrix.provision.plan import resolve_environments
from matrix.spec.environment import make_environment
from matrix.work import open_work
from matrix.workload.work_files import WorkFilesBuilder

_LEAVES = {"launcher": "docker", "model": "builtin:stem", "device": "cuda"}
_TIMEOUT = 120
_BLOCK: BlockSize = {
    "seconds": 0.1,
    "least": 1,
    "settle": 0,
    "pace": None,
    "returning": False,
    "counts": None,
}


class GpuTrial:
    """Each step gives what it found, or raises why it failed."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        [self._planned] = resolve_environments(
            [make_environment("the trial", dict(_LEAVES), Path.cwd())]
        )
        self._settings = self._planned.environment.settings
        self._machine = machine_of(self._settings)

    def _driver(self) -> str:
        if not self._machine.gpus:
            raise EnvironmentFailure("nvidia-smi finds no GPU")
        if self._machine is LOCAL_MACHINE:
            said = LOCAL_MACHINE.command_output(
                [sys.executable, "-c", gpu_passthrough.runner_script("cuda_driver"), "0"]
            )
            if fault := json.loads(said or "{}").get("fault"):
                raise EnvironmentFailure(fault)
        return ", ".join(
            gpu.name + (f" on driver {gpu.driver}" if gpu.driver else "")
            for gpu in self._machine.gpus
        )

    def _toolkit(self) -> str:
        if fault := gpu_passthrough.gpu_passthrough_error(self._machine, "all", False):
            raise EnvironmentFailure(fault)
        return "the daemon starts a container that asks for a GPU"

    def _passthrough(self) -> str:
        if fault := gpu_passthrough.gpu_passthrough_error(self._machine, "all", True):
            raise EnvironmentFailure(fault)
        if not self._planned.build.context:
            return "a container gets the GPU"
        gpu_passthrough.require_driver(self._planned, self._progress)
        return f"the driver answers in {self._planned.build.context.bases[0]}"

    def _libraries(self) -> str:
        built = provision([self._planned], self._progress)[self._planned.environment.name]
        if isinstance(built, EnvironmentFailure):
            raise built
        assert built.image
        self._built: BuildResult = built
        command = [
            *built.python,
            "-c",
            gpu_passthrough.runner_script("cuda_libraries"),
            "onnxruntime",
        ]
        code, said = gpu_passthrough.run_with_gpus(self._machine, "all", built.image, command)
        if code:
            raise EnvironmentFailure(said.strip().rpartition("\n")[2])
        return f"all {len(said.split())} that an inference opens can be loaded"

    def _provider(self) -> str:
        environment = self._planned.environment
        target = LaunchTarget(environment, self._built, WorkFilesBuilder(0).make(environment))
        with contextlib.closing(open_work(target, _TIMEOUT)) as resident:
            resident.spawn(None)
            resident.await_spawn()
            resident.load()
            times = resident.time_block(_BLOCK)[0]["lanes"][0]["times_ns"]
            start_profiling(resident)
            time_layers(resident, warm_up=True)
            layers = [layer["provider"] for layer in read_layers(resident)["layers"]]
        return (
            f"builtin:stem ran in {min(times) / 1e6:.2g} ms, {layers.count('CUDA')} layers on CUDA"
        )

    def _steps(self) -> Iterator[tuple[str, Callable[[], str], Callable[[], str]]]:
        daemon = self._machine.daemon
        yield "driver", self._driver, driver_fix
        yield (
            "toolkit",
            self._toolkit,
            lambda: toolkit_fix(daemon.is_podman) if daemon.is_reachable else "Start Docker.",
        )
        yield (
            "passthrough",
            self._passthrough,
            lambda: "Restart the daemon. After a driver upgrade, reboot and renew any CDI spec.",
        )
        yield "libraries", self._libraries, lambda: "Run `matrix clean`, or choose another `cuda`."
        yield "provider", self._provider, lambda: "Choose another `cuda` or `onnxruntime`."

    def run_checks(self) -> list[DoctorCheck]:
        found = []
        with lock_machines([self._machine], self._progress):
            for check, step, fix in self._steps():
                self._progress.status(f"Checking the {check}")
                try:
                    found.append(DoctorCheck(check, step()))
                except EnvironmentFailure as failure:
                    return [*found, DoctorCheck(check, str(failure).rstrip("."), fix())]
        return found
