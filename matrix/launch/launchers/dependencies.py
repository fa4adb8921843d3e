"""Runs fresh copies of the services that an environment depends on.

Each service joins the network namespace of the environment's container, publishes no port, and has
only new volumes and mounts whose writes are discarded.
"""

import contextlib
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import docker

from matrix import interrupts, secrets
from matrix.errors import EnvironmentFailure
from matrix.launch.launchers.containers import host_options, process_options, remove_container
from matrix.launch.launchers.gpu_passthrough import gpu_passthrough_for
from matrix.launch.launchers.mounts import UserMounts
from matrix.machine.daemon import DockerDaemon, daemon_errors, run_labels
from matrix.spec.container_settings import COMPLETED, DEPENDS_ON, HEALTHY, healthcheck_words
from matrix.spec.dependencies import Dependency

_HOSTNAME = "matrix"
_POLL_SECONDS = 0.1
_HEALTHCHECK_INTERVAL_SECONDS = 0.3
# A service without a health check counts as ready once it uses less than this share of a core.
_IDLE_SHARE, _IDLE_WINDOW_SECONDS, _MAX_BUSY_SECONDS = 0.05, 0.4, 20
_LOG_LINES, _QUOTED_LINES = 200, 5
_PORT_IS_TAKEN = re.compile(r"address (is )?(already )?in use|EADDRINUSE", re.I)


def name_options(dependencies: Sequence[Dependency]) -> tuple[str | None, list[str]]:
    """Returns the host name and the extra hosts of the container whose network the services join.

    Some services look up their own host name, so that name resolves to loopback too.
    """
    if not dependencies:
        return None, []
    names = [_HOSTNAME, *(name for dependency in dependencies for name in dependency.hostnames)]
    return _HOSTNAME, [f"{name}:127.0.0.1" for name in dict.fromkeys(names)]


class DependencyContainer:
    """The container of one service."""

    def __init__(
        self, daemon: DockerDaemon, dependency: Dependency, keep_alive: Callable[[], None]
    ) -> None:
        self._daemon = daemon
        self._dependency = dependency
        self._keep_alive = keep_alive
        self._id = ""
        self._mounts: UserMounts | None = None
        self._deadline = 0.0

    def start(self, image: str, network_of: str, shared: dict[str, str]) -> None:
        """Starts the service and waits for it. Its new volumes are added to `shared`."""
        with daemon_errors(f"start the service {self._dependency.name}"):
            self._create(image, network_of, shared, overlays=True)
            assert self._mounts
            shared |= self._mounts.private_volumes(self._id)
            self._daemon.api.start(self._id)
            self._deadline = time.monotonic() + self._dependency.start.timeout
            self._wait_until_ready(image)

    def _create(self, image: str, network_of: str, shared: dict[str, str], overlays: bool) -> None:
        settings, start, api = self._dependency.settings, self._dependency.start, self._daemon.api
        self._mounts = mounts = UserMounts(self._daemon, settings, overlays, shared)
        gpus = gpu_passthrough_for(settings, image)
        variables = {**dict.fromkeys(settings.unset), **settings.variables, **gpus.variables}
        try:
            self._id = api.create_container(
                image,
                list(start.command or ()) or None,
                entrypoint=None if start.entrypoint is None else list(start.entrypoint) or [""],
                environment=variables,
                # Docker's periodic check would disturb the timings.
                healthcheck={"test": ["NONE"]},
                labels=run_labels(self._daemon),
                host_config=api.create_host_config(
                    network_mode=f"container:{network_of}",
                    log_config=docker.types.LogConfig(type="json-file", config={"max-size": "1m"}),
                    **host_options(self._daemon, settings, mounts, gpus),
                ),
                use_config_proxy=False,
                **process_options(settings),
            )["Id"]
            mounts.fill(self._id)
        except docker.errors.APIError:
            if not mounts.overlaid:
                raise
            self.close()
            self._create(image, network_of, shared, overlays=False)

    def _exit_code(self) -> int | None:
        state = self._daemon.api.inspect_container(self._id)["State"]
        return None if state["Running"] else int(state["ExitCode"])

    def _failure(self, what_happened: str) -> EnvironmentFailure:
        name, output = self._dependency.name, self._daemon.api.logs(self._id, tail=_LOG_LINES)
        log = secrets.redact_output(output.decode(errors="replace"))
        advice = (
            "Its port is taken: all the services share one network, so each needs its own port."
            if _PORT_IS_TAKEN.search(log)
            else f"Correct the service, or leave the services out with `{DEPENDS_ON}: null`."
        )
        last = [line[:300] for line in log.splitlines() if line.strip()][-_QUOTED_LINES:]
        quoted = "\n  ".join(["Its log ends with:", *last]) if last else "Its log is empty."
        return EnvironmentFailure(f"the service {name} {what_happened}. {advice} {quoted}", log)

    def require_running(self) -> None:
        """Raises an EnvironmentFailure if the service has stopped with an error."""
        if code := self._exit_code():
            raise self._failure(f"stopped with code {code}")

    def wait_for_failure(self) -> EnvironmentFailure | None:
        """Waits until the service ends, and returns the failure if it ended with an error."""
        with contextlib.suppress(EnvironmentFailure), daemon_errors("wait for a service"):
            if code := self._daemon.api.wait(self._id)["StatusCode"]:
                return self._failure(f"stopped with code {code} during the measurement")
        return None

    def _polls(self, seconds: float, missed: str) -> Iterator[None]:
        """Yields after each pause, and fails once the service has stopped or has taken too long."""
        while time.monotonic() < self._deadline:
            interrupts.raise_if_stop_requested()
            self._keep_alive()
            time.sleep(seconds)
            self.require_running()
            yield
        key = f"{DEPENDS_ON}.{self._dependency.name}.timeout"
        raise self._failure(f"{missed} in {self._dependency.start.timeout:g} s (`{key}`)")

    def _healthcheck(self, image: str) -> Sequence[str]:
        if self._dependency.start.healthcheck is not None:
            return self._dependency.start.healthcheck
        config = self._daemon.api.inspect_image(image).get("Config") or {}
        return healthcheck_words((config.get("Healthcheck") or {}).get("Test") or ()) or ()

    def _wait_until_ready(self, image: str) -> None:
        condition = self._dependency.start.wait_until
        if condition == COMPLETED:
            for _ in self._polls(_POLL_SECONDS, "did not finish"):
                if self._exit_code() == 0:
                    return
        elif condition != HEALTHY:
            self._wait_until_idle()
        elif check := self._healthcheck(image):
            self._wait_until_healthy(check)
        else:
            raise self._failure("must be healthy, but has no health check")

    def _wait_until_healthy(self, check: Sequence[str]) -> None:
        api, missed = self._daemon.api, "did not pass its health check"
        while True:
            try:
                running_check = api.exec_create(self._id, list(check))
                api.exec_start(running_check, detach=True)
            except docker.errors.APIError as error:
                self.require_running()
                cause = secrets.redact_output(str(error.explanation))
                raise self._failure(f"cannot run its health check: {cause}") from error
            for _ in self._polls(_HEALTHCHECK_INTERVAL_SECONDS, missed):
                if not (state := api.exec_inspect(running_check))["Running"]:
                    break
            if state["ExitCode"] == 0:
                return

    def _cpu_seconds(self) -> float:
        api = self._daemon.api
        has_one_shot = docker.utils.version_gte(api.api_version, "1.41")
        statistics = api.stats(self._id, stream=False, one_shot=has_one_shot or None)
        return (
            float(statistics.get("cpu_stats", {}).get("cpu_usage", {}).get("total_usage", 0)) / 1e9
        )

    def _wait_until_idle(self) -> None:
        """Waits for the end of the start-up, which would otherwise compete with the work."""
        limit, before = time.monotonic() + _MAX_BUSY_SECONDS, self._cpu_seconds()
        for _ in self._polls(_IDLE_WINDOW_SECONDS, "did not start"):
            now = self._cpu_seconds()
            if now - before < _IDLE_SHARE * _IDLE_WINDOW_SECONDS or time.monotonic() > limit:
                return
            before = now

    def close(self) -> None:
        if self._id:
            remove_container(self._daemon, self._id)
            self._id = ""
        if self._mounts:
            self._mounts.discard()


class RunningDependencies:
    """The services of one environment's container."""

    def __init__(self, daemon: DockerDaemon, keep_alive: Callable[[], None]) -> None:
        """`keep_alive` is called regularly while a service starts."""
        self._daemon = daemon
        self._keep_alive = keep_alive
        self._containers: list[DependencyContainer] = []
        # The failure of a service that stopped after it was ready.
        self.failure: EnvironmentFailure | None = None

    def start(
        self,
        dependencies: Sequence[Dependency],
        images: Mapping[str, str],
        network_of: str,
        shared: dict[str, str],
    ) -> None:
        """Starts the services in order. `shared` holds the volumes that they may share."""
        for dependency in dependencies:
            container = DependencyContainer(self._daemon, dependency, self._keep_alive)
            self._containers.append(container)
            container.start(images[dependency.name], network_of, shared)
        with daemon_errors("inspect a service"):
            for container in self._containers:
                container.require_running()
        for container in self._containers:
            threading.Thread(target=self._watch, args=(container, network_of), daemon=True).start()

    def _watch(self, container: DependencyContainer, network_of: str) -> None:
        """Stops the work if a service fails, since work that carries on has a different speed."""
        if (failure := container.wait_for_failure()) and container in self._containers:
            self.failure = failure
            with contextlib.suppress(EnvironmentFailure), daemon_errors("stop the container"):
                self._daemon.api.kill(network_of)

    def close(self) -> None:
        while self._containers:
            self._containers.pop().close()
