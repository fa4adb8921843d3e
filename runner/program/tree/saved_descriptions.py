"""Merges the facts, outputs and layer times that the inspected processes have saved.

The module needs no NumPy, because the worker may run on the portable Python.
"""

from __future__ import annotations

import io
import json
import struct
import zipfile
from pathlib import Path
from typing import Any

from ...protocol import DescriptionReply, ProfileReply

_MAX_OUTPUTS = 256


def npy_of(dtype: str, shape: tuple[int, ...], data: bytes) -> bytes:
    """Returns the content of a .npy file."""
    header = f"{{'descr': '{dtype}', 'fortran_order': False, 'shape': {shape}, }}\n".encode()
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + data


def npz_of(arrays: dict[str, bytes]) -> bytes:
    """Packs the contents of .npy files in the layout of `tensors.encode_outputs`."""
    buffer, names = io.BytesIO(), json.dumps([list(arrays)])
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(
            zipfile.ZipInfo("names.npy"), npy_of(f"<U{len(names)}", (), names.encode("utf-32-le"))
        )
        for index, content in enumerate(arrays.values()):
            archive.writestr(zipfile.ZipInfo(f"0_{index}.npy"), content)
    return buffer.getvalue()


class SavedDescriptions:
    """What the processes have saved so far. `inspection` writes the files."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self.models = {model["name"]: model for model in self._load("model")}
        # The process that describes the program best comes first.
        self._processes = sorted(self._load("process"), key=lambda p: p["rank"], reverse=True)

    def _load(self, kind: str) -> list[Any]:
        return [json.loads(path.read_bytes()) for path in self._folder.glob(f"{kind}-*.json")]

    @property
    def has_process(self) -> bool:
        return bool(self._processes)

    @property
    def module_files(self) -> list[str]:
        return sorted({path for process in self._processes for path in process["files"]})

    def other_python(self, prefix: str) -> str | None:
        """Returns the prefix of the main process's Python, if that is not `prefix`."""
        used = self._processes[0]["prefix"] if self._processes else prefix
        return None if Path(used).resolve() == Path(prefix).resolve() else used

    def outputs(self) -> dict[str, bytes]:
        """Returns the content of each output's .npy file, by the output's name."""
        saved = sorted(self._load("output"), key=lambda output: output["name"])[:_MAX_OUTPUTS]
        return {output["name"]: (self._folder / output["file"]).read_bytes() for output in saved}

    def description(self) -> DescriptionReply:
        """Returns the facts of the main process and of all models, without the outputs."""
        reply: DescriptionReply = {"facts": {}}
        models = [self.models[name]["description"] for name in sorted(self.models)]
        for model in reversed(models):
            reply["facts"].update(model["facts"])
        if models:
            reply["build_information"] = models[0]["build_information"]
            found = [model["found"] for model in models]
            reply["found"] = {
                "hashes": [digest for one in found for digest in one["hashes"]],
                "inputs": "; ".join(one["inputs"] for one in found),
                "nodes": [node for one in found for node in one["nodes"]],
            }
        for process in self._processes[:1]:
            reply["facts"].update(process["facts"])
            reply["witnesses"] = process["witnesses"]
        reply["loaded"] = sorted({name for one in self._processes for name in one["loaded"]})
        return reply

    def profile(self, calls: dict[str, float], unit_ms: dict[str, float]) -> ProfileReply | None:
        """Returns the layer times of one frame or request, or None if no model has layers.

        `calls` has each model's calls in one frame or request, and `unit_ms` its time in each
        model. The key "" of `unit_ms` holds the time outside all models.
        """
        profiles = {
            name: model["profile"]
            for name, model in sorted(self.models.items())
            if model["profile"] and calls.get(name)
        }
        if not profiles:
            return None
        rest_ms = sum(ms for name, ms in unit_ms.items() if name not in profiles)
        walls = ([ms * calls[name] for ms in one["wall_ms"]] for name, one in profiles.items())
        layers: list[Any] = [
            {**layer, "ms": [round(ms * calls[name], 5) for ms in layer["ms"]]}
            for name, one in profiles.items()
            for layer in one["layers"]
        ]
        return {"layers": layers, "wall_ms": [sum(block) + rest_ms for block in zip(*walls)]}
