"""Sets up the user's mounts, so that a program can write to them without changing the originals."""

import contextlib
import io
import os
import posixpath
import tarfile
import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import docker
from docker.utils import version_lt

from matrix.errors import EnvironmentFailure
from matrix.machine.daemon import DockerDaemon, run_labels
from matrix.spec.container_settings import EMPTY, TMPFS, VOLUME
from matrix.spec.settings import Settings

_MAX_COPIED_BYTES, _MAX_COPIED_FILES = 2**28, 20_000
_MIN_API_FOR_SUBPATH = "1.45"


def _is_small(path: Path) -> bool:
    size = path.stat().st_size
    for count, inner in enumerate(path.rglob("*")):
        size += inner.lstat().st_size
        if size > _MAX_COPIED_BYTES or count > _MAX_COPIED_FILES:
            return False
    return size <= _MAX_COPIED_BYTES


class UserMounts:
    """The user's mounts in one container.

    For a program or a command, each mount uses the first method that works: an overlay that the
    daemon mounts, a copy, or a read-only mount of the original.
    """

    def __init__(
        self,
        daemon: DockerDaemon,
        settings: Settings,
        overlays: bool = True,
        shared: Mapping[str, str] | None = None,
    ) -> None:
        """`shared` is given for a service in `depends_on`, which never gets the user's volumes.

        It holds the `private_volumes` of the containers that were created before the service.
        """
        self._is_dependency = shared is not None
        # The folders at which a new volume is mounted, and those that start empty.
        self._private: list[str] = []
        self._empty: list[str] = []
        self._daemon = daemon
        self._settings = settings
        self._overlays = overlays
        self._volumes: list[str] = []
        self._copied: dict[str, Path] = {}
        self.overlaid: list[str] = []
        self.mounts: list[Any] = []
        self.in_memory: list[str] = []
        for folder, source in settings.mounts.items():
            if source == TMPFS:
                self.in_memory.append(folder)
            elif source == EMPTY:
                self._add_new_volume(folder, no_copy=True)
                self._empty.append(folder)
            elif shared and source in shared:
                self.mounts.append(docker.types.Mount(folder, shared[source]))
            elif source.startswith(VOLUME) and self._is_dependency:
                self._add_new_volume(folder)
            elif source.startswith(VOLUME):
                self._add_volume(folder, source.removeprefix(VOLUME))
            else:
                self._add_path(folder, source)
        if self._is_writable:
            self._refuse_files_in_originals()

    def _refuse_files_in_originals(self) -> None:
        """Raises if `fill` would write one of the `files` into a mount of the user's own data."""
        for path in self._settings.files:
            above = [f for f in self._settings.mounts if PurePosixPath(path).is_relative_to(f)]
            folder = max(above, key=len, default=None)
            if folder and folder not in (*self._private, *self.in_memory):
                raise EnvironmentFailure(
                    f"`files` would overwrite your own {path}, which is mounted from "
                    f"{self._settings.mounts[folder]}. Run without --allow-writes, or remove "
                    "the mount."
                )

    @property
    def _is_writable(self) -> bool:
        config = self._settings.user_work
        return bool(config and config.allow_writes)

    @property
    def _needs_layer(self) -> bool:
        return self._is_dependency or (bool(self._settings.user_work) and not self._is_writable)

    def _add_new_volume(self, folder: str, **options: Any) -> None:
        """Mounts an anonymous volume. Cleanup finds it by its labels if it is left behind."""
        self.mounts.append(
            docker.types.Mount(folder, "", labels=run_labels(self._daemon), **options)
        )
        self._private.append(folder)

    def private_volumes(self, container: str) -> dict[str, str]:
        """Returns the new volume that stands in for each of the user's volumes and folders.

        A service that mounts the same source gets that volume, and so shares its files.
        """
        if not self._private:
            return {}
        mounts = self._daemon.api.inspect_container(container)["Mounts"]
        names = {posixpath.normpath(mount["Destination"]): mount.get("Name") for mount in mounts}
        volumes = {folder: names[posixpath.normpath(folder)] for folder in self._private}
        # Docker keeps an anonymous volume that is still in use when its container is removed.
        self._volumes += volumes.values()
        sources = {self._settings.mounts[folder]: name for folder, name in volumes.items()}
        return {source: name for source, name in sources.items() if source not in (VOLUME, EMPTY)}

    def _add_volume(self, folder: str, source: str) -> None:
        name, _, subpath = source.partition("/")
        try:
            volume = self._daemon.api.inspect_volume(name) if name else None
        except docker.errors.NotFound:
            volume = None
        if not volume and subpath:
            raise EnvironmentFailure(
                f"there is no volume {name} to hold {subpath}. Create the volume."
            )
        if not volume:
            # Docker would create the missing volume and fill it from the image, as for an anonymous
            # volume.
            self._add_new_volume(folder)
            return
        # Only a plain local volume has its files on disk while no container has mounted the volume.
        is_plain = volume["Driver"] == "local" and not volume.get("Options")
        lower = posixpath.join(volume["Mountpoint"], subpath).rstrip("/")
        if self._needs_layer and is_plain and self._add_overlay(folder, lower):
            return
        if subpath and version_lt(self._daemon.api.api_version, _MIN_API_FOR_SUBPATH):
            raise EnvironmentFailure(
                f"this daemon would mount all of {name} in place of {subpath}. Mounting a "
                "part of a volume needs Docker 26 or later."
            )
        mount = docker.types.Mount(folder, name, read_only=not self._is_writable, no_copy=True)
        mount["VolumeOptions"] |= {"Subpath": subpath} if subpath else {}
        self.mounts.append(mount)

    def _add_path(self, folder: str, source: str) -> None:
        is_local = not self._settings.machine and os.path.exists(source)
        is_file = is_local and os.path.isfile(source)
        if self._needs_layer and not is_file and self._add_overlay(folder, source):
            return
        if (
            self._needs_layer
            and is_local
            and os.access(source, os.R_OK)
            and _is_small(Path(source))
        ):
            self._copied[folder] = Path(source)
            # An empty volume hides the image's files in that folder, as the real mount would.
            if not is_file:
                self._add_new_volume(folder, no_copy=True)
            return
        self.mounts.append(
            docker.types.Mount(folder, source, "bind", read_only=not self._is_writable)
        )

    def _new_folder(self) -> str:
        """Creates an empty folder on the daemon's disk, and returns the folder's path."""
        name = f"matrix-layer-{uuid.uuid4().hex}"
        self._volumes.append(name)
        return str(
            self._daemon.api.create_volume(name, labels=run_labels(self._daemon))["Mountpoint"]
        )

    def _add_overlay(self, folder: str, lower: str) -> bool:
        # Docker Desktop sees the user's folders under other paths, and Podman needs other options.
        if self._daemon.is_desktop or self._daemon.is_podman:
            return False
        # These characters would end the path within the mount's options.
        if not self._overlays or set(lower) & set(",:\\"):
            return False
        layers = f"lowerdir={lower},upperdir={self._new_folder()},workdir={self._new_folder()}"
        options = {"type": "overlay", "device": "overlay", "o": f"{layers},redirect_dir=on"}
        driver = docker.types.DriverConfig("local", options)
        self._add_new_volume(folder, no_copy=True, driver_config=driver)
        self.overlaid.append(folder)
        return True

    def fill(self, container: str) -> None:
        """Copies files into the container. Call this after creating and before starting it."""
        if not (self.overlaid or self._empty or self._copied or self._settings.files):
            return
        with tempfile.TemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w") as archive:
                for folder in (*self.overlaid, *self._empty):
                    # A new volume's top folder belongs to root, but the image's user must be able
                    # to write there.
                    top = tarfile.TarInfo(posixpath.relpath(folder, "/"))
                    top.type, top.mode = tarfile.DIRTYPE, 0o777
                    archive.addfile(top)
                for folder, source in sorted(self._copied.items()):
                    archive.add(source, posixpath.relpath(folder, "/"))
                for path, text in self._settings.file_contents.items():
                    entry, data = tarfile.TarInfo(posixpath.relpath(path, "/")), text.encode()
                    # The file may be a script, and the container may run as any user.
                    entry.size, entry.mode = len(data), 0o755
                    archive.addfile(entry, io.BytesIO(data))
            file.seek(0)
            self._daemon.api.put_archive(container, "/", file)

    def discard(self) -> None:
        """Removes the volumes once the container is gone. The next run removes any that remain."""
        while self._volumes:
            with contextlib.suppress(docker.errors.DockerException, OSError):
                self._daemon.api.remove_volume(self._volumes.pop(), force=True)
