"""Reads settings back from inside a worker, to show that each setting took effect.

Many settings already show in the facts, which are the named values (versions, limits and so on)
that fingerprint.py and the engines report. This module covers the other settings.
"""

from __future__ import annotations

import hashlib
import os
import re
import sys
from pathlib import Path
from typing import Iterable

from .fingerprint import file_hash
from .protocol import WorkerJob
from .system import read_text


def short_digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:12]


def _contents_digest(*paths: str | None) -> str:
    roots = [Path(path) for path in paths if path]
    files = [
        file for root in roots for file in (root, *sorted(root.glob("**/*"))) if file.is_file()
    ]
    return short_digest(file_hash(str(file)) for file in files)


def _native_code_digest() -> str:
    """Returns a digest of the names and sizes of the loaded native libraries.

    Two builds of one release have the same facts, but rarely have libraries of the same size.
    """
    paths = set(re.findall(r"(?m) r-xp .*? (/.*)$", read_text("/proc/self/maps")))
    return short_digest(
        sorted((Path(p).name, os.path.getsize(p)) for p in paths if os.path.isfile(p))
    )


def process_values() -> dict[str, str]:
    """Returns the read-back values that describe this process's Python and native libraries."""
    return {
        "interpreter": short_digest([sys.flags, getattr(sys, "_xoptions", {})]),
        "installation": _native_code_digest(),
    }


def _container_values(job: WorkerJob, workdir: str) -> dict[str, str]:
    if sys.platform != "linux":
        return {}
    mounted = {
        line.split()[4]: line.split()[3] for line in read_text("/proc/self/mountinfo").splitlines()
    }
    return {
        "user": short_digest([os.getuid(), os.getgid()]),
        "workdir": short_digest([workdir]),
        "ulimits": short_digest([read_text("/proc/self/limits")]),
        **{f"mounts.{folder}": short_digest([mounted.get(folder)]) for folder in job["mounts"]},
        **{f"files.{path}": short_digest([read_text(path)]) for path in job["public_files"]},
    }


def read_back_settings(job: WorkerJob, workdir: str, runs_in_worker: bool) -> dict[str, str]:
    """Returns the read-back value, usually a digest, of settings that the facts do not show.

    `runs_in_worker` is false if the timed work runs only in child processes. The libraries that
    this process has loaded then say nothing about the work.
    """
    stages = job["stages"]
    steps = list(filter(None, (stages["preprocess"], stages["postprocess"]))) if stages else []
    values = {
        **process_values(),
        "setup": _contents_digest(job["setup"]),
        "stages": short_digest(
            (s["name"], s["function"], _contents_digest(s["file"])) for s in steps
        ),
        "artifacts": _contents_digest("artifacts" if job["artifacts"] else None),
        "model": short_digest(
            (s["model"]["digest"], s["model"]["function"]) for s in job["streams"]
        ),
        "streams": str(len(job["streams"])),
        "devices": short_digest(sorted(os.listdir("/dev")) if os.path.isdir("/dev") else ()),
        "custom_ops": short_digest(
            _contents_digest(library) + Path(library).name for library in job["custom_ops"]
        ),
        # A program's worker replaces this value with a digest of the command line.
        "program": short_digest(()),
        **_container_values(job, workdir),
    }
    if not runs_in_worker:
        del values["installation"]
    return values
