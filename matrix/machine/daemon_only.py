"""Implements `Machine` for a remote computer that offers a Docker daemon but no shell."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NoReturn

from matrix.errors import EnvironmentFailure
from matrix.machine import remote_lock
from matrix.machine.base import BOOT_ID_PATH, CommandWords, Machine
from matrix.machine.daemon import DOCKER_LABEL, DockerDaemon, daemon_errors
from matrix.machine.daemon_pull import pull_image
from matrix.machine.gpu import JETSON, Gpu, list_gpus
from matrix.progress import Progress


class DaemonOnlyMachine(Machine):
    """A remote machine on which every query runs in a short-lived container of `small_image`."""

    def __init__(self, name: str, daemon: DockerDaemon, small_image: str) -> None:
        self.name = name
        self.daemon = daemon
        self._image = small_image

    def _no_shell(self, *_: Any, **__: Any) -> NoReturn:
        raise EnvironmentFailure(
            f"{self.name} is a Docker daemon, which only runs containers. Set `machine` to the "
            "SSH host instead."
        )

    cache_folder = invocation = interactive_command = upload = paths_exist = remove = make_empty = (
        _no_shell
    )

    @property
    def python(self) -> str:
        self._no_shell()

    @property
    def uv(self) -> str:
        self._no_shell()

    @contextlib.contextmanager
    def _container(self, command: CommandWords, **options: Any) -> Iterator[Any]:
        with daemon_errors(f"start a container on {self.name}"):
            if not self.daemon.find_image(self._image):
                pull_image(self.daemon, self._image)
            container = self.daemon.client.containers.create(
                self._image,
                entrypoint=command,
                network_mode="none",
                labels={DOCKER_LABEL: "helper", **self.daemon.reaper_label},
                **options,
            )
        try:
            yield container
        finally:
            with contextlib.suppress(EnvironmentFailure), daemon_errors("remove a container"):
                container.remove(force=True, v=True)

    def _run_in_container(self, command: CommandWords, **options: Any) -> str:
        with self._container(command, **options) as container, daemon_errors(f"run on {self.name}"):
            container.start()
            container.wait()
            return str(container.logs(stderr=False).decode().strip())

    @functools.cached_property
    def _identity(self) -> str:
        return self._run_in_container(["cat", BOOT_ID_PATH])

    @property
    def identity(self) -> str:
        return self._identity

    @functools.cached_property
    def gpus(self) -> tuple[Gpu, ...]:
        request = {"Count": -1, "Capabilities": [["gpu"]]}
        with contextlib.suppress(EnvironmentFailure), daemon_errors("describe itself"):
            if "tegra" in self.daemon.client.info().get("KernelVersion", ""):
                return (JETSON,)
            return list_gpus(functools.partial(self._run_in_container, device_requests=[request]))
        return ()

    @contextlib.contextmanager
    def timing_lock(self, progress: Progress) -> Iterator[None]:
        from matrix.machine.container_streams import ContainerStreams

        volumes = {remote_lock.LOCK_FOLDER: {"bind": remote_lock.LOCK_FOLDER}}
        # If the folder is missing, the daemon creates it so that only root can write to it.
        command = ["sh", "-c", f"chmod 777 {remote_lock.LOCK_FOLDER}; {remote_lock.LOCK_SCRIPT}"]
        with self._container(command, volumes=volumes, stdin_open=True, auto_remove=True) as holder:
            with daemon_errors(f"lock {self.name}"):
                streams = ContainerStreams(self.daemon, holder.id)
                holder.start()
                output = (data for is_output, data in streams.read() if is_output)
                released = remote_lock.acquire_remote_lock(
                    self.name, output, streams.write, progress
                )
            try:
                yield
            finally:
                released.set()
