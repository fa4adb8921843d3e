"""What a worker reads back to show that its settings took effect."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from pathlib import Path
from typing import Iterable

from .fingerprint import file_hash
from .protocol import Job
from .system import read


def _digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:12]


def _contents(*paths: str | None) -> str:
    roots = [Path(path) for path in paths if path]
    files = [
        file for root in roots for file in (root, *sorted(root.glob("**/*"))) if file.is_file()
    ]
    return _digest(file_hash(str(file)) for file in files)


def _native_code() -> str:
    """Two builds of one release have the same facts, but hardly libraries of the same size."""
    paths = set(re.findall(r"(?m) r-xp .*? (/.*)$", read("/proc/self/maps")))
    return _digest(sorted((Path(p).name, os.path.getsize(p)) for p in paths if os.path.isfile(p)))


def _of_container(job: Job, workdir: str) -> dict[str, str]:
    if sys.platform != "linux":
        return {}
    mounted = {
        line.split()[4]: line.split()[3] for line in read("/proc/self/mountinfo").splitlines()
    }
    return {
        "user": _digest([os.getuid(), os.getgid()]),
        "workdir": _digest([workdir]),
        "ulimits": _digest([read("/proc/self/limits")]),
        **{f"mounts.{folder}": _digest([mounted.get(folder)]) for folder in job["mounts"]},
    }


def of_worker(job: Job, workdir: str) -> dict[str, str]:
    stages, command, program = job["stages"], job["command"], job["program"]
    steps = list(filter(None, (stages["preprocess"], stages["postprocess"]))) if stages else []
    found = {
        "interpreter": _digest([sys.flags, getattr(sys, "_xoptions", {})]),
        "setup": _contents(job["setup"]),
        "stages": _digest((s["name"], s["function"], _contents(s["file"])) for s in steps),
        "artifacts": _contents("artifacts" if job["artifacts"] else None),
        "model": _digest((s["model"]["digest"], s["model"]["function"]) for s in job["streams"]),
        "streams": str(len(job["streams"])),
        "devices": _digest(sorted(os.listdir("/dev")) if os.path.isdir("/dev") else ()),
        "custom_ops": _digest(
            _contents(library) + Path(library).name for library in job["custom_ops"]
        ),
        "program": _digest([program["target"], program["arguments"]] if program else ()),
        **_of_container(job, workdir),
    }
    return found if command else {**found, "installation": _native_code()}
