"""Starts supervisors, and keeps them between the steps of an investigation.

Only the container or supervisor process is reused. Every launch still has a fresh worker.
"""

import threading
from concurrent.futures import ThreadPoolExecutor

from matrix.launch.connection import LaunchTarget
from matrix.launch.launchers import supervisor_starter_of
from matrix.launch.supervisor_client import SupervisorClient
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import SettingTrait


def _reuse_key(target: LaunchTarget) -> str | None:
    """Returns a key that is equal for targets that can share a supervisor.

    Returns None if a worker could leave state behind, so that the supervisor must not be reused.
    """
    settings, built = target.settings, target.build_result
    # An entrypoint sees the variables, and the user's code or a driver may leave files anywhere.
    if settings.uses_user_image or settings.runs_user_code or settings.device.lower() != "cpu":
        return None
    worker_settings = {*SETTINGS.having(SettingTrait.WORKER), "env", "unset"}
    files = [file_set.digest for file_set in target.work_files.file_sets]
    return repr((built.image, built.python, files, settings.model_dump(exclude=worker_settings)))


class SupervisorPool:
    """Hands out supervisors, and keeps up to `max_idle` of them for reuse."""

    def __init__(self, max_idle: int = 0) -> None:
        self._max_idle = max_idle
        self._idle: list[tuple[str, SupervisorClient]] = []
        self._lock = threading.Lock()

    def acquire(self, target: LaunchTarget) -> SupervisorClient:
        """Returns an idle supervisor that fits the target, or else starts a new supervisor."""
        key = _reuse_key(target) if self._idle else None
        with self._lock:
            keys = [idle_key for idle_key, _ in self._idle]
            client = self._idle.pop(keys.index(key))[1] if key and key in keys else None
        # Another run may have used the machine in the meantime and removed the supervisor.
        if client and client.reset():
            return client
        if client:
            client.close()
        return SupervisorClient(supervisor_starter_of(target.settings).start(target))

    def release(self, target: LaunchTarget, client: SupervisorClient) -> None:
        """Keeps the supervisor for reuse if that is safe, and otherwise closes the supervisor."""
        key = _reuse_key(target) if self._max_idle else None
        if not (key and client.reset()):
            client.close()
            return
        with self._lock:
            self._idle.append((key, client))
            oldest = self._idle.pop(0)[1] if len(self._idle) > self._max_idle else None
        if oldest:
            oldest.close()

    def close(self) -> None:
        idle, self._idle = self._idle, []
        with ThreadPoolExecutor() as pool:
            list(pool.map(SupervisorClient.close, (client for _, client in idle)))
