"""Starts supervisors, and keeps them between the steps of an investigation.

Only the container or process is used again. Every launch still has a fresh worker.
"""

import threading
from concurrent.futures import ThreadPoolExecutor

from matrix.launch.connection import LaunchTarget
from matrix.launch.launchers import supervisor_starter_of
from matrix.launch.supervisor_client import SupervisorClient
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import SettingTrait


def _home_of(target: LaunchTarget) -> str | None:
    """All that its supervisor is started with. None where that may keep state of a worker's."""
    settings, built = target.settings, target.provisioned
    # An entrypoint sees the variables, and the user's code or a driver may leave files anywhere.
    if settings.uses_user_image or settings.runs_user_code or settings.device.lower() != "cpu":
        return None
    of_workers = {*SETTINGS.having(SettingTrait.WORKER), "env", "unset"}
    files = [file_set.digest for file_set in target.work_files.file_sets]
    return repr((built.image, built.python, files, settings.model_dump(exclude=of_workers)))


class SupervisorPool:
    def __init__(self, most_kept: int = 0) -> None:
        self._most_kept = most_kept
        self._kept: list[tuple[str, SupervisorClient]] = []
        self._lock = threading.Lock()

    def acquire(self, target: LaunchTarget) -> SupervisorClient:
        home = _home_of(target) if self._kept else None
        with self._lock:
            homes = [own for own, _ in self._kept]
            link = self._kept.pop(homes.index(home))[1] if home and home in homes else None
        # Another run may have had the machine since, and swept it away.
        if link and link.reset():
            return link
        if link:
            link.close()
        return SupervisorClient(supervisor_starter_of(target.settings).start(target))

    def release(self, target: LaunchTarget, link: SupervisorClient) -> None:
        home = _home_of(target) if self._most_kept else None
        if not (home and link.reset()):
            link.close()
            return
        with self._lock:
            self._kept.append((home, link))
            oldest = self._kept.pop(0)[1] if len(self._kept) > self._most_kept else None
        if oldest:
            oldest.close()

    def close(self) -> None:
        kept, self._kept = self._kept, []
        with ThreadPoolExecutor() as pool:
            list(pool.map(SupervisorClient.close, (link for _, link in kept)))
