"""Keeps TensorRT's engines between runs, on the machine that runs `matrix`.

The engines travel over the supervisor's connection, so a container needs no writable mount.
"""

import json
from pathlib import Path
from typing import cast

from matrix.launch.connection import LaunchTarget
from matrix.machine.cache_and_lock import cache_folder
from matrix.machine.file_set import text_hash, write_atomically
from matrix.protocol import BuildTensorRtReply
from matrix.spec.settings import Settings


def caches_tensorrt(settings: Settings) -> bool:
    """Returns whether matrix caches TensorRT engines, which is so unless the spec manages them."""
    has_own_build = settings.compile or settings.artifacts or settings.user_work
    has_options = any(name.startswith("trt_engine_cache") for name in settings.options)
    return settings.wants_tensorrt and not has_own_build and not has_options


class TensorRtCache:
    """The cached engines of one environment. `identity` lists what is installed there."""

    def __init__(self, target: LaunchTarget, identity: dict[str, str]) -> None:
        options = target.settings.options
        files = [file_set.digest for file_set in target.work_files.file_sets]
        key = text_hash(json.dumps([identity, options, files], sort_keys=True))
        self._path: Path = cache_folder("tensorrt") / f"{key[:24]}.json"

    def read(self) -> BuildTensorRtReply | None:
        try:
            return cast(BuildTensorRtReply, json.loads(self._path.read_bytes()))
        except (FileNotFoundError, ValueError):
            return None

    def write(self, built: BuildTensorRtReply) -> None:
        write_atomically(self._path, json.dumps(built).encode())
