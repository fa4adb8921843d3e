"""Implements the `docker` launcher, which runs a supervisor in a container."""

import contextlib
import functools
import re
import time
from collections.abc import Iterator
from typing import Any

import docker

from matrix.errors import EnvironmentFailure, NoGpuError
from matrix.launch.archive import runner_archive
from matrix.launch.connection import LaunchTarget, SupervisorConnection
from matrix.launch.launchers import volumes
from matrix.launch.launchers.containers import (
    TMPFS_OPTIONS,
    host_options,
    process_options,
    remove_container,
)
from matrix.launch.launchers.dependencies import RunningDependencies, name_options
from matrix.launch.launchers.gpu_passthrough import (
    GpuPassthrough,
    gpu_passthrough_error,
    gpu_passthrough_for,
    gpu_request_options,
    require_driver,
    wanted_gpus,
)
from matrix.launch.launchers.load_generator import create_generator_container
from matrix.launch.launchers.mounts import UserMounts
from matrix.launch.supervisor_client import MAX_LOG_LENGTH, encode_request
from matrix.machine.container_streams import ContainerStreams
from matrix.machine.daemon import DockerDaemon, daemon_errors, run_labels, same_lock_filter
from matrix.machine.file_set import FileSet
from matrix.machine.lookup import machine_of
from matrix.progress import Progress
from matrix.protocol import MESSAGE_MARKER
from matrix.provision.plan import ResolvedEnvironment
from matrix.spec.settings import Settings

_SCRATCH = "/matrix-scratch"
_ALSO_NATIVE = {"amd64": "386", "arm64": "arm"}
_PORTABLE_PYTHON = (
    *(
        f"{volumes.PORTABLE_PYTHON_FOLDER}/loader",
        "--library-path",
        f"{volumes.PORTABLE_PYTHON_FOLDER}/lib",
    ),
    *(f"{volumes.PORTABLE_PYTHON_FOLDER}/bin/python3", "-I"),
)


def _host_config(
    daemon: DockerDaemon,
    settings: Settings,
    files: list[Any],
    user_mounts: UserMounts,
    gpus: GpuPassthrough,
    extra_hosts: list[str],
) -> Any:
    options = host_options(daemon, settings, user_mounts, gpus)
    options["mounts"] += files
    options["tmpfs"][_SCRATCH] = TMPFS_OPTIONS
    has_network = settings.user_work and settings.user_work.allow_network
    return daemon.api.create_host_config(
        auto_remove=True,
        network_mode=None if has_network else "none",
        log_config=docker.types.LogConfig(type="none"),
        extra_hosts=extra_hosts or None,
        **options,
    )


def emulated_platform(daemon: DockerDaemon, image: str) -> str | None:
    """Returns a text such as `amd64 on arm64` if the image needs emulation, and otherwise None.

    Only some daemons warn about emulation, so the image's architecture is checked directly.
    """
    native, image_architecture = (
        daemon.architecture,
        daemon.api.inspect_image(image).get("Architecture"),
    )
    return (
        f"{image_architecture} on {native}"
        if image_architecture and image_architecture not in (native, _ALSO_NATIVE.get(native))
        else None
    )


@functools.cache
def _remove_leftovers(daemon: DockerDaemon) -> None:
    """Removes a killed run's containers and volumes. Safe only while the timing lock is held."""
    with daemon_errors("list containers"):
        for container in daemon.api.containers(all=True, filters=same_lock_filter()):
            remove_container(daemon, container["Id"])
        for volume in daemon.api.volumes(same_lock_filter())["Volumes"] or []:
            with contextlib.suppress(docker.errors.APIError):
                daemon.api.remove_volume(volume["Name"])


class ContainerConnection:
    """Creates and starts a container, and connects to the supervisor inside the container."""

    program_folder: str | None = None
    in_container = True
    was_cut_off = False

    def __init__(self, target: LaunchTarget) -> None:
        self._settings = target.settings
        self._daemon = machine_of(self._settings).daemon
        self._errors = b""
        self._answered = False
        self._has_entrypoint = bool(target.build_result.entrypoint)
        self._began = time.monotonic()
        self._streams: ContainerStreams | None = None
        self._id = self._generator_id = ""
        self._generator_streams: ContainerStreams | None = None
        self._mounts: UserMounts | None = None
        self._dependencies = RunningDependencies(self._daemon, self._send_heartbeat)
        try:
            with daemon_errors("create the container"):
                self._emulated_platform = emulated_platform(
                    self._daemon, str(target.build_result.image)
                )
                warnings = self._create_with_mounts(target, overlays=True)
                assert self._mounts
                shared = self._mounts.private_volumes(self._id)
            self._start(warnings)
            self._start_dependencies(target, shared)
            if self._settings.server:
                self._start_load_generator(str(target.build_result.portable_python_image))
        except BaseException:
            self.close()
            raise

    def _create_with_mounts(self, target: LaunchTarget, overlays: bool) -> list[str]:
        """Creates the container, and returns the daemon's warnings.

        Only an attempt shows whether the daemon can mount overlays, so a failure is retried without
        overlays.
        """
        self._mounts = UserMounts(self._daemon, self._settings, overlays)
        try:
            created = self._create(target, self._mounts)
            self._id = created["Id"]
            self._mounts.fill(self._id)
        except docker.errors.APIError:
            if not self._mounts.overlaid:
                raise
            self.close()
            return self._create_with_mounts(target, overlays=False)
        return list(created.get("Warnings") or [])

    def _create(self, target: LaunchTarget, user_mounts: UserMounts) -> Any:
        built, runner = target.build_result, runner_archive()
        assert built.image
        mounts = volumes.mounts_for(
            self._daemon, [runner, *target.work_files.file_sets], built.image
        )
        command = [*built.python, self.path_of(runner), "supervisor", "container"]
        if built.portable_python_image and self._settings.uses_user_image:
            mounts.append(volumes.portable_python_mount(self._daemon, built.portable_python_image))
            command = [*_PORTABLE_PYTHON, *command[-3:], *_PORTABLE_PYTHON]
        gpus = gpu_passthrough_for(self._settings, built.image)
        variables = self._settings.variables if self._settings.uses_user_image else {}
        emulated = {"MATRIX_EMULATED": self._emulated_platform} if self._emulated_platform else {}
        hostname, hosts = name_options(target.environment.dependencies)
        return self._daemon.api.create_container(
            built.image,
            command,
            entrypoint=list(built.entrypoint) or [""],
            environment={**variables, **gpus.variables, **emulated, "MATRIX_SCRATCH": _SCRATCH},
            # The daemon closes an attached stdin when matrix exits, and the supervisor then exits
            # too.
            stdin_open=True,
            healthcheck={"test": ["NONE"]},
            labels=run_labels(self._daemon),
            host_config=_host_config(
                self._daemon, self._settings, mounts, user_mounts, gpus, hosts
            ),
            hostname=hostname,
            use_config_proxy=False,
            **process_options(self._settings),
        )

    def _start(self, warnings: list[str]) -> None:
        for warning in warnings:
            if "discarded" in warning.lower() and "swap" not in warning.lower():
                raise EnvironmentFailure(
                    f"the daemon ignored a limit: {warning} See `matrix doctor`."
                )
        try:
            with daemon_errors("start the container"):
                self._streams = ContainerStreams(self._daemon, self._id)
                self._daemon.api.start(self._id)
        except EnvironmentFailure as failure:
            if node := re.search(r'adding custom device "(.*?)"', str(failure)):
                absent = (
                    f"the machine has no device node {node[1]}. Check `devices` and the driver."
                )
                raise EnvironmentFailure(absent, str(failure)) from failure
            if no_emulator := self._missing_emulator_message(str(failure)):
                raise EnvironmentFailure(no_emulator, str(failure)) from failure
            if "executable file not found" not in str(failure):
                raise
            missing = "the image has no such Python. Name the image's Python with `interpreter`"
            raise EnvironmentFailure(f"{missing}, or time a `command`.", str(failure)) from failure

    def _send_heartbeat(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            self.write(encode_request({"op": "ping"}))

    def _start_dependencies(self, target: LaunchTarget, shared: dict[str, str]) -> None:
        images = dict(target.build_result.dependency_images)
        try:
            self._dependencies.start(target.environment.dependencies, images, self._id, shared)
        except EnvironmentFailure:
            # No service can join a container that has stopped. `ending` explains why it stopped.
            with daemon_errors("list containers"):
                is_running = self._daemon.api.containers(filters={"id": self._id})
            if is_running:
                raise

    def _start_load_generator(self, python_image: str) -> None:
        command = [*_PORTABLE_PYTHON, self.path_of(runner_archive()), "load", "container"]
        try:
            with daemon_errors("start the load generator"):
                mounts = volumes.mounts_for(self._daemon, [runner_archive()], python_image)
                self._generator_id = create_generator_container(
                    self._daemon, self._id, python_image, command, mounts
                )
                self._generator_streams = ContainerStreams(self._daemon, self._generator_id)
                self._daemon.api.start(self._generator_id)
        except EnvironmentFailure:
            # If the server's container has stopped, the first request reports the real cause.
            if self._daemon.api.containers(filters={"id": self._id}):
                raise

    def _missing_emulator_message(self, output: str) -> str | None:
        if not (self._emulated_platform and "exec format error" in output.lower()):
            return None
        return (
            f"the image is for another processor ({self._emulated_platform}), and the daemon "
            f"has no emulator. Use an image for {self._daemon.architecture}."
        )

    def path_of(self, file_set: FileSet) -> str:
        return f"{volumes.mount_point_of(file_set)}/{file_set.path.name}"

    def write(self, data: bytes) -> None:
        assert self._streams
        self._streams.write(data)

    def read(self) -> Iterator[bytes]:
        assert self._streams
        for is_output, data in self._streams.read():
            if is_output:
                self._answered = self._answered or MESSAGE_MARKER in data
                yield data
            else:
                self._errors = (self._errors + data)[-MAX_LOG_LENGTH:]

    def errors(self) -> str:
        return self._errors.decode(errors="replace")

    def ending(self) -> str:
        if self._dependencies.failure:
            return str(self._dependencies.failure)
        if no_emulator := self._missing_emulator_message(self.errors()):
            return no_emulator
        try:
            with daemon_errors("be reached"):
                # The container has removed itself, so only the daemon's events remain.
                now = int(self._daemon.now())
                since = now - int(time.monotonic() - self._began) - 60
                history = self._daemon.api.events(since, now + 2, {"container": self._id}, True)
                events = {event.get("Action"): event["Actor"]["Attributes"] for event in history}
        except EnvironmentFailure:
            self.was_cut_off = True
            return "the Docker daemon stopped answering."
        if "oom" in events:
            return "the container was killed for running out of memory. Raise `memory`."
        code = events.get("die", {}).get("exitCode")
        ending = "was killed" if "kill" in events else f"stopped with code {code or 'unknown'}"
        if self._has_entrypoint and not self._answered:
            ending += (
                '. An entrypoint must end with exec "$@"; `entrypoint: false` skips the entrypoint'
            )
        return f"the container {ending}."

    def close(self) -> None:
        self._dependencies.close()
        if self._generator_streams:
            # The generator exits when its input closes, while the server's container is removed.
            self._generator_streams.close()
        for container in filter(None, (self._id, self._generator_id)):
            remove_container(self._daemon, container)
        if self._mounts:
            self._mounts.discard()
        if self._streams:
            self._streams.close()


def _require_limits(daemon: DockerDaemon, settings: Settings) -> None:
    limits = [name for name in ("cpus", "cpuset", "memory") if getattr(settings, name)]
    with daemon_errors("describe itself"):
        if limits and not daemon.has_cgroups:
            raise EnvironmentFailure(
                f"the daemon would ignore the limit {', '.join(limits)}: a rootless daemon "
                "needs cgroup v2 and systemd to apply limits. See `matrix doctor`, or use a "
                "daemon run by root."
            )


def check(planned: ResolvedEnvironment, progress: Progress) -> None:
    """Checks the limits and the GPU before a build, and removes the leftovers of a killed run."""
    settings = planned.environment.settings
    machine, gpus = machine_of(settings), wanted_gpus(settings)
    _remove_leftovers(machine.daemon)
    _require_limits(machine.daemon, settings)
    if gpus and (
        error := gpu_passthrough_error(
            machine, gpus, settings.wants_cuda, gpu_request_options(settings)
        )
    ):
        raise NoGpuError(error)
    require_driver(planned, progress)


def start(target: LaunchTarget) -> SupervisorConnection:
    return ContainerConnection(target)
