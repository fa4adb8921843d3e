"""Another machine of which only the daemon can be reached."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NoReturn

from matrix.errors import EnvironmentFailure
from matrix.machine import remote_lock
from matrix.machine.base import BOOT_ID, Machine, Words
from matrix.machine.daemon import LABEL, Daemon, daemon_errors
from matrix.machine.daemon_pull import pull
from matrix.machine.gpu import JETSON, Gpu, list_gpus
from matrix.progress import Progress


class DaemonOnly(Machine):
    def __init__(self, name: str, daemon: Daemon, small_image: str) -> None:
        self.name = name
        self.daemon = daemon
        self._image = small_image

    def _no_shell(self, *_: Any, **__: Any) -> NoReturn:
        raise EnvironmentFailure(
            f"{self.name} is a daemon, which only runs containers. Name its SSH host instead."
        )

    cache = invocation = conversation = place = exist = remove = make_empty = _no_shell

    @property
    def python(self) -> str:
        self._no_shell()

    @property
    def uv(self) -> str:
        self._no_shell()

    @contextlib.contextmanager
    def _container(self, command: Words, **options: Any) -> Iterator[Any]:
        with daemon_errors(f"start a container on {self.name}"):
            if not self.daemon.find_image(self._image):
                pull(self.daemon, self._image)
            container = self.daemon.client.containers.create(
                self._image,
                entrypoint=command,
                network_mode="none",
                labels={LABEL: "helper", **self.daemon.janitor_label},
                **options,
            )
        try:
            yield container
        finally:
            with contextlib.suppress(EnvironmentFailure), daemon_errors("remove a container"):
                container.remove(force=True, v=True)

    def _ask(self, command: Words, **options: Any) -> str:
        with self._container(command, **options) as container, daemon_errors(f"run on {self.name}"):
            container.start()
            container.wait()
            return str(container.logs(stderr=False).decode().strip())

    @functools.cached_property
    def _identity(self) -> str:
        return self._ask(["cat", BOOT_ID])

    @property
    def identity(self) -> str:
        return self._identity

    @functools.cached_property
    def gpus(self) -> tuple[Gpu, ...]:
        request = {"Count": -1, "Capabilities": [["gpu"]]}
        with contextlib.suppress(EnvironmentFailure), daemon_errors("describe itself"):
            if "tegra" in self.daemon.client.info().get("KernelVersion", ""):
                return (JETSON,)
            return list_gpus(functools.partial(self._ask, device_requests=[request]))
        return ()

    @contextlib.contextmanager
    def exclusive(self, progress: Progress) -> Iterator[None]:
        from matrix.machine.attachment import Attachment

        shared = {remote_lock.FOLDER: {"bind": remote_lock.FOLDER}}
        # The daemon makes a missing folder for root alone.
        command = ["sh", "-c", f"chmod 777 {remote_lock.FOLDER}; {remote_lock.SCRIPT}"]
        with self._container(command, volumes=shared, stdin_open=True, auto_remove=True) as holder:
            with daemon_errors(f"lock {self.name}"):
                streams = Attachment(self.daemon, holder.id)
                holder.start()
                output = (data for is_output, data in streams.read() if is_output)
                released = remote_lock.hold(self.name, output, streams.write, progress)
            try:
                yield
            finally:
                released.set()
