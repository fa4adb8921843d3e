"""Gets files into containers through the engine, which need not see this machine's disk."""

import contextlib
import io
import os
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

import docker

from matrix.machine.engine import LABEL, client
from matrix.machine.local import lock_identity
from matrix.machine.parcel import Parcel

PORTABLE = "/portable"
_COMPLETE = ".complete"
_filling = threading.Lock()
_filled: set[str] = set()


def run_labels() -> dict[str, str]:
    return {LABEL: "run", f"{LABEL}.lock": lock_identity()}


def folder_of(parcel: Parcel) -> str:
    return f"/matrix/{parcel.digest}"


def _mount(volume: str, folder: str, read_only: bool) -> Any:
    labels = {LABEL: "files"}
    return docker.types.Mount(folder, volume, read_only=read_only, labels=labels)


def _parcel_mount(parcel: Parcel, read_only: bool) -> Any:
    return _mount(f"matrix-{parcel.digest}", folder_of(parcel), read_only)


@contextlib.contextmanager
def _courier(image: str, mounts: list[Any]) -> Iterator[Any]:
    """A container that is never started: it only makes volumes reachable."""
    container = client().containers.create(
        image, ["true"], mounts=mounts, labels=run_labels(), network_mode="none"
    )
    try:
        yield container
    finally:
        container.remove(force=True, v=True)


def _is_complete(courier: Any, parcel: Parcel) -> bool:
    try:
        b"".join(courier.get_archive(f"{folder_of(parcel)}/{_COMPLETE}")[0])
    except docker.errors.NotFound:
        return False
    return True


def _fill(courier: Any, parcel: Parcel) -> None:
    with tempfile.TemporaryFile() as packed:
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for name, _ in parcel.hashes:
                path = parcel.path.parent / name
                member = tarfile.TarInfo(name)
                # Readable by whichever user an image runs as.
                member.mode = 0o755 if os.access(path, os.X_OK) else 0o644
                member.size = path.stat().st_size
                with path.open("rb") as file:
                    archive.addfile(member, file)
            # Last, so that a copy that was cut short is made again.
            archive.addfile(tarfile.TarInfo(_COMPLETE), io.BytesIO())
        packed.seek(0)
        courier.put_archive(folder_of(parcel), packed)


def mounts_for(parcels: list[Parcel], image: str) -> list[Any]:
    """A read-only volume for each parcel, filled once and shared by every container."""
    distinct = {parcel.digest: parcel for parcel in parcels}
    with _filling:
        if new := [parcel for digest, parcel in distinct.items() if digest not in _filled]:
            with _courier(image, [_parcel_mount(parcel, False) for parcel in new]) as courier:
                for parcel in new:
                    if not _is_complete(courier, parcel):
                        _fill(courier, parcel)
                    _filled.add(parcel.digest)
    return [_parcel_mount(parcel, True) for parcel in distinct.values()]


def portable_python_mount(carrier: str) -> Any:
    volume = f"matrix-python-{carrier.rpartition(':')[2]}"
    # The engine fills an empty volume from the image that first mounts it.
    with _filling, _courier(carrier, [_mount(volume, PORTABLE, False)]):
        return _mount(volume, PORTABLE, True)
