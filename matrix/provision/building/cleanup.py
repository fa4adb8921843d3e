"""Removes what matrix made, and nothing else."""

import functools
from collections.abc import Callable, Iterator

from matrix.errors import EnvironmentFailure
from matrix.machine.base import Machine
from matrix.machine.daemon import LABEL, Daemon, daemon_errors, sharing_our_lock
from matrix.machine.daemon_only import DaemonOnly
from matrix.machine.local import CACHE_PARTS
from matrix.machine.lookup import locked, machine_at
from matrix.progress import Progress
from matrix.provision.building.context import REPOSITORY
from matrix.provision.building.image import COMPILER_CACHE

Removal = tuple[str, Callable[[], object]]


def _in_daemon(daemon: Daemon) -> Iterator[Removal]:
    api = daemon.api
    for container in api.containers(all=True, filters=sharing_our_lock()):
        remove = functools.partial(api.remove_container, container["Id"], force=True, v=True)
        yield f"container {container['Id'][:12]}", remove
    for volume in api.volumes({"label": LABEL})["Volumes"] or []:
        yield f"volume {volume['Name']}", functools.partial(api.remove_volume, volume["Name"])
    # An image built on one of ours inherits the label, so only our own tags count.
    for image in api.images(filters={"label": LABEL}):
        for tag in image["RepoTags"] or []:
            if tag.removeprefix("localhost/").startswith((f"{REPOSITORY}:", COMPILER_CACHE)):
                yield f"image {tag}", functools.partial(api.remove_image, tag)
    untagged = {"label": LABEL, "dangling": True}
    if api.images(filters=untagged):
        yield "untagged build stages", functools.partial(api.prune_images, untagged)


def _remove_all(machine: Machine, dry_run: bool) -> tuple[list[str], list[str]]:
    removed, kept, daemon = [], [], machine.daemon
    with daemon_errors("list what it holds"):
        for name, remove in _in_daemon(daemon) if daemon.answers else ():
            try:
                if not dry_run:
                    with daemon_errors("remove it"):
                        remove()
                removed.append(name)
            except EnvironmentFailure as failure:
                kept.append(f"{name}: {failure}")
    for folder in () if isinstance(machine, DaemonOnly) else map(machine.cache, CACHE_PARTS):
        if machine.exist(folder):
            removed.append(f"folder {folder}")
            if not dry_run:
                machine.remove(folder)
    return removed, kept


def clean_machine(
    address: str | None, dry_run: bool, progress: Progress
) -> tuple[list[str], list[str]]:
    """Waits for other runs there, and then gives what went and what stayed with the reason."""
    machine = machine_at(address)
    with locked([machine], progress):
        return _remove_all(machine, dry_run)
