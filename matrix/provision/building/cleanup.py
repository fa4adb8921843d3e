"""Implements `matrix clean`, which removes only what matrix created: Docker objects and caches."""

import functools
import shutil
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

from matrix.errors import EnvironmentFailure
from matrix.machine.base import Machine
from matrix.machine.cache_and_lock import CACHE_PARTS
from matrix.machine.daemon import DOCKER_LABEL, DockerDaemon, daemon_errors, same_lock_filter
from matrix.machine.daemon_only import DaemonOnlyMachine
from matrix.machine.local_machine import LocalMachine
from matrix.machine.lookup import default_machine, lock_machines, machine_at
from matrix.progress import Progress
from matrix.provision.building.context import IMAGE_REPOSITORY
from matrix.provision.building.image import COMPILER_CACHE
from matrix.provision.building.stage_tags import is_stage_tag

# A description of an object, and the function that removes the object.
PendingRemoval = tuple[str, Callable[[], object]]
_ABANDONED_SECONDS = 3600


def _removable_containers(daemon: DockerDaemon) -> list[Any]:
    """Returns the containers of this timing lock, and old stopped containers of any other lock.

    A run from before a reboot, for example, can have had a different lock.
    """
    same_lock = daemon.api.containers(all=True, filters=same_lock_filter())
    cutoff = daemon.now() - _ABANDONED_SECONDS
    abandoned = [
        container
        for container in daemon.api.containers(all=True, filters={"label": f"{DOCKER_LABEL}=run"})
        if container["State"] in ("created", "exited") and container["Created"] < cutoff
    ]
    return list({container["Id"]: container for container in (*same_lock, *abandoned)}.values())


def _removable_tags(daemon: DockerDaemon) -> Iterator[str]:
    for image in daemon.api.images():
        # A user's image that is based on a matrix image inherits the label, so check the tag too.
        is_labelled = DOCKER_LABEL in (image.get("Labels") or {})
        for tag in image["RepoTags"] or []:
            name = tag.removeprefix("localhost/").removeprefix("docker.io/library/")
            is_matrix_image = is_labelled and name.startswith(
                (f"{IMAGE_REPOSITORY}:", COMPILER_CACHE)
            )
            if is_matrix_image or is_stage_tag(name):
                yield tag


def _pending_removals(daemon: DockerDaemon) -> Iterator[PendingRemoval]:
    api = daemon.api
    for container in _removable_containers(daemon):
        remove = functools.partial(api.remove_container, container["Id"], force=True, v=True)
        yield f"container {container['Id'][:12]}", remove
    for volume in api.volumes({"label": DOCKER_LABEL})["Volumes"] or []:
        yield f"volume {volume['Name']}", functools.partial(api.remove_volume, volume["Name"])
    for tag in _removable_tags(daemon):
        yield f"image {tag}", functools.partial(api.remove_image, tag)
    untagged = {"label": DOCKER_LABEL, "dangling": True}
    if api.images(filters=untagged):
        yield "untagged build stages", functools.partial(api.prune_images, untagged)


def _clean_daemon(daemon: DockerDaemon, dry_run: bool) -> tuple[list[str], list[str]]:
    removed, not_removed = [], []
    if daemon.connection_error:
        return [], [f"images and volumes: {daemon.connection_error}"] if daemon.exists else []
    with daemon_errors("list containers, volumes and images"):
        for name, remove in _pending_removals(daemon):
            try:
                if not dry_run:
                    with daemon_errors("remove it"):
                        remove()
                removed.append(name)
            except EnvironmentFailure as failure:
                not_removed.append(f"{name}: {failure}")
    return removed, not_removed


def _try_remove_folder(machine: Machine, folder: PurePath) -> str | None:
    """Removes as much of the folder as possible. Returns the reason if anything is left."""
    try:
        machine.remove(folder)
        if isinstance(machine, LocalMachine) and machine.paths_exist(folder):
            # `machine.remove` ignores errors. This call raises the error, which gives the reason.
            shutil.rmtree(folder)
    except EnvironmentFailure as failure:
        return str(failure)
    except OSError as error:
        return f"{error.strerror or error}. Make the folder writable, or remove it as its owner."
    return None


def clean_machine(
    address: str | None, dry_run: bool, progress: Progress
) -> tuple[list[str], list[str]]:
    """Waits for other runs on the machine, and then removes everything that matrix created there.

    Returns what was removed, and what could not be removed together with the reason.
    """
    machine = machine_at(address)
    docker_machine = machine if address else default_machine()
    with lock_machines([machine, docker_machine], progress):
        removed, not_removed = _clean_daemon(docker_machine.daemon, dry_run)
        for folder in (
            () if isinstance(machine, DaemonOnlyMachine) else map(machine.cache_folder, CACHE_PARTS)
        ):
            if not machine.paths_exist(folder):
                continue
            if not dry_run and (reason := _try_remove_folder(machine, folder)):
                not_removed.append(f"folder {folder}: {reason}")
            else:
                removed.append(f"folder {folder}")
    return removed, not_removed
