"""Gets files into containers through the daemon, which need not see this machine's disk."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import docker

from matrix.machine.daemon import LABEL, Daemon, run_labels
from matrix.machine.parcel import COMPLETE, Parcel, packed

PORTABLE = "/portable"
_filling = threading.Lock()
_RECEIPT = "-filled"
_FILLED_AS_OF = f"{LABEL}.filled"


def folder_of(parcel: Parcel) -> str:
    return f"/matrix/{parcel.digest}"


def _mount(volume: str, folder: str, read_only: bool) -> Any:
    labels = {LABEL: "files"}
    return docker.types.Mount(folder, volume, read_only=read_only, labels=labels)


def _volume_of(parcel: Parcel) -> str:
    return f"matrix-{parcel.digest}"


def _parcel_mount(parcel: Parcel, read_only: bool) -> Any:
    return _mount(_volume_of(parcel), folder_of(parcel), read_only)


@contextlib.contextmanager
def _courier(daemon: Daemon, image: str, mounts: list[Any]) -> Iterator[Any]:
    """A container that is never started: it only makes volumes reachable."""
    container = daemon.client.containers.create(
        image, ["true"], mounts=mounts, labels=run_labels(daemon), network_mode="none"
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


def _has_receipt(daemon: Daemon, parcel: Parcel) -> bool:
    """A look inside a volume takes a container. An empty volume beside it says the same sooner."""
    try:
        created = daemon.api.inspect_volume(_volume_of(parcel))["CreatedAt"]
        labels = daemon.api.inspect_volume(_volume_of(parcel) + _RECEIPT)["Labels"]
    except docker.errors.NotFound:
        return False
    return bool(labels.get(_FILLED_AS_OF) == created)


def _write_receipt(daemon: Daemon, parcel: Parcel) -> None:
    """It names the volume's date, so it does not vouch for a later one of the same name."""
    volume = _volume_of(parcel)
    labels = {LABEL: "files", _FILLED_AS_OF: daemon.api.inspect_volume(volume)["CreatedAt"]}
    with contextlib.suppress(docker.errors.APIError):
        daemon.api.remove_volume(volume + _RECEIPT)
    daemon.api.create_volume(volume + _RECEIPT, labels=labels)


def mounts_for(daemon: Daemon, parcels: list[Parcel], image: str) -> list[Any]:
    """A read-only volume for each parcel, filled once and shared by every container."""
    distinct = {parcel.digest: parcel for parcel in parcels}.values()
    with _filling:
        if new := [parcel for parcel in distinct if not _has_receipt(daemon, parcel)]:
            writable = [_parcel_mount(parcel, False) for parcel in new]
            with _courier(daemon, image, writable) as courier:
                for parcel in new:
                    if not _is_complete(courier, parcel):
                        with packed(parcel) as archive:
                            courier.put_archive(folder_of(parcel), archive)
                    _write_receipt(daemon, parcel)
    return [_parcel_mount(parcel, True) for parcel in distinct]


def portable_python_mount(daemon: Daemon, carrier: str) -> Any:
    volume = f"matrix-python-{carrier.rpartition(':')[2]}"
    # The daemon fills an empty volume from the image that first mounts it.
    with _filling, _courier(daemon, carrier, [_mount(volume, PORTABLE, False)]):
        return _mount(volume, PORTABLE, True)
