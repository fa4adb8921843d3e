"""Tensors in one file, as runner/tensors.py reads and writes it."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

_UNIX = 3
NamedTensors = dict[str, Any]


def pack_tensors(cycle: list[NamedTensors]) -> bytes:
    """By position, since a tensor's name need not be a valid file name."""
    arrays: NamedTensors = {
        f"{position}_{index}": array
        for position, tensors in enumerate(cycle)
        for index, array in enumerate(tensors.values())
    }
    arrays = {"names": np.array(json.dumps([list(tensors) for tensors in cycle])), **arrays}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            # As np.savez, but with the same bytes, and so the same hash, on Windows.
            member.create_system = _UNIX
            with archive.open(member, "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asanyarray(array))
    return buffer.getvalue()


def unpack_tensors(path: Path, most: int) -> list[NamedTensors]:
    """The tensors of the first inferences in a file laid out as by `pack`."""
    with np.load(path, allow_pickle=False) as file:
        return [
            {name: file[f"{position}_{index}"] for index, name in enumerate(names)}
            for position, names in enumerate(json.loads(str(file["names"]))[:most])
        ]


def unpack_first(path: Path) -> NamedTensors:
    return unpack_tensors(path, 1)[0]
