"""Copies files into Docker volumes through the daemon, which may not see this machine's disk."""

import contextlib
import tarfile
import threading
from collections.abc import Iterator
from typing import IO, Any

import docker

from matrix.machine.daemon import DOCKER_LABEL, DockerDaemon, run_labels
from matrix.machine.file_set import COMPLETE_MARKER, FileSet, pack_as_tar

PORTABLE_PYTHON_FOLDER = "/portable"
_fill_lock = threading.Lock()
_MARKER_SUFFIX = "-filled"
_FILLED_LABEL = f"{DOCKER_LABEL}.filled"


def mount_point_of(file_set: FileSet) -> str:
    return f"/matrix/{file_set.digest}"


def _mount(volume: str, folder: str, read_only: bool) -> Any:
    labels = {DOCKER_LABEL: "files"}
    return docker.types.Mount(folder, volume, read_only=read_only, labels=labels)


def _volume_of(file_set: FileSet) -> str:
    return f"matrix-{file_set.digest}"


def _file_set_mount(file_set: FileSet, read_only: bool) -> Any:
    return _mount(_volume_of(file_set), mount_point_of(file_set), read_only)


@contextlib.contextmanager
def _copy_container(daemon: DockerDaemon, image: str, mounts: list[Any]) -> Iterator[Any]:
    """Yields a temporary container whose only purpose is to give access to the volumes."""
    for mount in mounts:
        # Podman drops the labels of a volume that is created by a mount, and `matrix clean` needs
        # them.
        daemon.api.create_volume(mount["Source"], labels=mount["VolumeOptions"]["Labels"])
    container = daemon.client.containers.create(
        image, ["true"], mounts=mounts, labels=run_labels(daemon), network_mode="none"
    )
    try:
        yield container
    finally:
        container.remove(force=True, v=True)


def _is_complete(container: Any, file_set: FileSet) -> bool:
    try:
        b"".join(container.get_archive(f"{mount_point_of(file_set)}/{COMPLETE_MARKER}")[0])
    except docker.errors.NotFound:
        return False
    return True


def _has_marker_volume(daemon: DockerDaemon, file_set: FileSet) -> bool:
    """Returns whether an empty marker volume says that the file set's volume is filled.

    Looking inside the volume would need a container, which is much slower.
    """
    try:
        created = daemon.api.inspect_volume(_volume_of(file_set))["CreatedAt"]
        labels = daemon.api.inspect_volume(_volume_of(file_set) + _MARKER_SUFFIX)["Labels"]
    except docker.errors.NotFound:
        return False
    return bool(labels.get(_FILLED_LABEL) == created)


def _create_marker_volume(daemon: DockerDaemon, file_set: FileSet) -> None:
    """Marks the volume as filled.

    The marker holds the volume's creation time, so the marker does not apply to a later volume of
    the same name.
    """
    volume = _volume_of(file_set)
    labels = {DOCKER_LABEL: "files", _FILLED_LABEL: daemon.api.inspect_volume(volume)["CreatedAt"]}
    with contextlib.suppress(docker.errors.APIError):
        daemon.api.remove_volume(volume + _MARKER_SUFFIX)
    daemon.api.create_volume(volume + _MARKER_SUFFIX, labels=labels)


def strip_tar_padding(archive: IO[bytes]) -> IO[bytes]:
    """Removes the padding after a tar file's end mark.

    Podman stops reading at the end mark, so sending the padding can fail.
    """
    with tarfile.open(fileobj=archive) as tar:
        complete = tar.getmember(COMPLETE_MARKER)
    archive.truncate(complete.offset_data + 2 * tarfile.BLOCKSIZE)
    archive.seek(0)
    return archive


def mounts_for(daemon: DockerDaemon, file_sets: list[FileSet], image: str) -> list[Any]:
    """Returns a read-only mount for each file set. Each volume is filled once and then shared."""
    distinct = {file_set.digest: file_set for file_set in file_sets}.values()
    with _fill_lock:
        if new := [file_set for file_set in distinct if not _has_marker_volume(daemon, file_set)]:
            writable = [_file_set_mount(file_set, False) for file_set in new]
            with _copy_container(daemon, image, writable) as container:
                for file_set in new:
                    if not _is_complete(container, file_set):
                        with pack_as_tar(file_set) as archive:
                            container.put_archive(
                                mount_point_of(file_set), strip_tar_padding(archive)
                            )
                    _create_marker_volume(daemon, file_set)
    return [_file_set_mount(file_set, True) for file_set in distinct]


def portable_python_mount(daemon: DockerDaemon, python_image: str) -> Any:
    """Returns a mount with the portable Python, for an image that has no Python."""
    volume = f"matrix-python-{python_image.rpartition(':')[2]}"
    # The daemon fills an empty volume from the image of the first container that mounts the volume.
    with (
        _fill_lock,
        _copy_container(
            daemon, python_image, [_mount(volume, PORTABLE_PYTHON_FOLDER, False)]
        ) as container,
    ):
        if daemon.is_podman:
            # Podman fills the volume only when the container starts.
            container.start()
            container.wait()
        return _mount(volume, PORTABLE_PYTHON_FOLDER, True)
