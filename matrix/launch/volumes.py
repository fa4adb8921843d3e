"""Gets files into containers through the engine, which need not see this machine's disk."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import docker

from matrix.machine.engine import LABEL, Engine
from matrix.machine.local import lock_identity
from matrix.machine.parcel import COMPLETE, Parcel, packed

PORTABLE = "/portable"
_filling = threading.Lock()
_filled: set[tuple[Engine, str]] = set()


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
def _courier(engine: Engine, image: str, mounts: list[Any]) -> Iterator[Any]:
    """A container that is never started: it only makes volumes reachable."""
    container = engine.client.containers.create(
        image, ["true"], mounts=mounts, labels=run_labels(), network_mode="none"
    )
    try:
        yield container
    finally:
        container.remove(force=True, v=True)


def _is_complete(courier: Any, parcel: Parcel) -> bool:
    try:
        b"".join(courier.get_archive(f"{folder_of(parcel)}/{COMPLETE}")[0])
    except docker.errors.NotFound:
        return False
    return True


def mounts_for(engine: Engine, parcels: list[Parcel], image: str) -> list[Any]:
    """A read-only volume for each parcel, filled once and shared by every container."""
    distinct = {parcel.digest: parcel for parcel in parcels}
    with _filling:
        if new := [
            parcel for digest, parcel in distinct.items() if (engine, digest) not in _filled
        ]:
            with _courier(
                engine, image, [_parcel_mount(parcel, False) for parcel in new]
            ) as courier:
                for parcel in new:
                    if not _is_complete(courier, parcel):
                        with packed(parcel) as archive:
                            courier.put_archive(folder_of(parcel), archive)
                    _filled.add((engine, parcel.digest))
    return [_parcel_mount(parcel, True) for parcel in distinct.values()]


def portable_python_mount(engine: Engine, carrier: str) -> Any:
    volume = f"matrix-python-{carrier.rpartition(':')[2]}"
    # The engine fills an empty volume from the image that first mounts it.
    with _filling, _courier(engine, carrier, [_mount(volume, PORTABLE, False)]):
        return _mount(volume, PORTABLE, True)
