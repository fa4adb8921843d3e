"""Writes and reads the .npz file of tensors, in the same layout as runner/tensors.py."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

_ZIP_SYSTEM_UNIX = 3
NamedTensors = dict[str, Any]


def pack_tensors(cycle: list[NamedTensors]) -> bytes:
    """Returns the file's bytes. Arrays are stored by position, as a name may not be a valid file
    name.
    """
    arrays: NamedTensors = {
        f"{position}_{index}": array
        for position, tensors in enumerate(cycle)
        for index, array in enumerate(tensors.values())
    }
    arrays = {"names": np.array(json.dumps([list(tensors) for tensors in cycle])), **arrays}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")
            # This is the one difference from np.savez: Windows writes the same bytes, and so gets
            # the same hash.
            entry.create_system = _ZIP_SYSTEM_UNIX
            with archive.open(entry, "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asanyarray(array))
    return buffer.getvalue()


def unpack_tensors(path: Path, limit: int) -> list[NamedTensors]:
    """Returns the tensors of the first `limit` inferences in a file that `pack_tensors` wrote."""
    with np.load(path, allow_pickle=False) as file:
        return [
            {name: file[f"{position}_{index}"] for index, name in enumerate(names)}
            for position, names in enumerate(json.loads(str(file["names"]))[:limit])
        ]


def unpack_first(path: Path) -> NamedTensors:
    return unpack_tensors(path, 1)[0]
