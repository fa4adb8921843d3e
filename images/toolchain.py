"""Helpers that the source builds of onnxruntime and OpenCV share."""

from __future__ import annotations

import os
from pathlib import Path

CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def job_count(gigabytes_per_job: float) -> int:
    """Returns how many compiler processes fit on the available cores and in memory."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for limit in map(Path, CGROUP_LIMITS):
        if limit.exists() and limit.read_text().strip().isdigit():
            memory = min(memory, int(limit.read_text()))
    return max(1, min(len(os.sched_getaffinity(0)), int(memory / (gigabytes_per_job * 2**30))))


def link_cudnn() -> Path | None:
    """Returns the path of libcudnn.so in a cuDNN that matrix installed, if there is one.

    NVIDIA's wheels lack the unversioned name, so this function adds a link.
    """
    home = os.environ.get("CUDNN_HOME") or os.environ.get("CUDA_HOME", "/usr/local/cuda")
    for library in sorted(Path(home).glob("lib/libcudnn.so*"))[:1]:
        unversioned = library.with_name("libcudnn.so")
        if library != unversioned:
            unversioned.symlink_to(library.name)
        return unversioned
    return None
