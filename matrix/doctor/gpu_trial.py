"""Implements `matrix doctor --gpu`, which tests each step up to a real inference in a container."""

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

_FLAT_SETTINGS = {"launcher": "docker", "model": "builtin:stem", "device": "cuda"}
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
    """Runs the GPU checks in order, and stops at the first failure.

    Each `_check` method returns what it observed, or raises an EnvironmentFailure.
    """

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        [self._resolved] = resolve_environments(
            [make_environment("the trial", dict(_FLAT_SETTINGS), Path.cwd())]
        )
        self._settings = self._resolved.environment.settings
        self._machine = machine_of(self._settings)

    def _check_driver(self) -> str:
        if not self._machine.gpus:
            raise EnvironmentFailure("nvidia-smi finds no GPU")
        if self._machine is LOCAL_MACHINE:
            output = LOCAL_MACHINE.command_output(
                [sys.executable, "-c", gpu_passthrough.runner_script("cuda_driver"), "0"]
            )
            if error := json.loads(output or "{}").get("fault"):
                raise EnvironmentFailure(error)
        return ", ".join(
            gpu.name + (f" on driver {gpu.driver}" if gpu.driver else "")
            for gpu in self._machine.gpus
        )

    def _check_toolkit(self) -> str:
        if error := gpu_passthrough.gpu_passthrough_error(self._machine, "all", False):
            raise EnvironmentFailure(error)
        return "the daemon starts a container that asks for a GPU"

    def _check_passthrough(self) -> str:
        if error := gpu_passthrough.gpu_passthrough_error(self._machine, "all", True):
            raise EnvironmentFailure(error)
        if not self._resolved.build.context:
            return "a container gets the GPU"
        gpu_passthrough.require_driver(self._resolved, self._progress)
        return f"the driver answers in {self._resolved.build.context.bases[0]}"

    def _check_libraries(self) -> str:
        built = provision([self._resolved], self._progress)[self._resolved.environment.name]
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
        exit_code, output = gpu_passthrough.run_with_gpus(
            self._machine, "all", built.image, command
        )
        if exit_code:
            raise EnvironmentFailure(output.strip().rpartition("\n")[2])
        return f"all {len(output.split())} libraries that an inference needs can be loaded"

    def _check_provider(self) -> str:
        environment = self._resolved.environment
        target = LaunchTarget(environment, self._built, WorkFilesBuilder(0).make(environment))
        with contextlib.closing(open_work(target, _TIMEOUT)) as work:
            work.spawn(None)
            work.await_spawn()
            work.load()
            times = work.time_block(_BLOCK)[0]["lanes"][0]["times_ns"]
            start_profiling(work)
            time_layers(work, warm_up=True)
            layer_providers = [layer["provider"] for layer in read_layers(work)["layers"]]
        return (
            f"builtin:stem ran in {min(times) / 1e6:.2g} ms, {layer_providers.count('CUDA')} "
            "layers on CUDA"
        )

    def _steps(self) -> Iterator[tuple[str, Callable[[], str], Callable[[], str]]]:
        """Yields the name of each step, its check, and a function that returns its fix."""
        daemon = self._machine.daemon
        yield "driver", self._check_driver, driver_fix
        yield (
            "toolkit",
            self._check_toolkit,
            lambda: toolkit_fix(daemon.is_podman) if daemon.is_reachable else "Start Docker.",
        )
        yield (
            "passthrough",
            self._check_passthrough,
            lambda: (
                "Restart the daemon. After a driver upgrade, reboot and regenerate any CDI spec."
            ),
        )
        yield (
            "libraries",
            self._check_libraries,
            lambda: "Run `matrix clean`, or choose another `cuda`.",
        )
        yield "provider", self._check_provider, lambda: "Choose another `cuda` or `onnxruntime`."

    def run_checks(self) -> list[DoctorCheck]:
        checks = []
        with lock_machines([self._machine], self._progress):
            for name, step, fix in self._steps():
                self._progress.status(f"Checking the {name}")
                try:
                    checks.append(DoctorCheck(name, step()))
                except EnvironmentFailure as failure:
                    return [*checks, DoctorCheck(name, str(failure).rstrip("."), fix())]
        return checks
