"""Compiles onnxruntime's wheel for the Python that runs this file.

build_onnxruntime.py SOURCE OUTPUT [ARGUMENT ...]
"""

from __future__ import annotations

import hashlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

from toolchain import job_count, link_cudnn

_EIGEN = re.compile(r"^eigen;(\S+)/-/archive/([^/\s]+)/\S+;\w+", re.MULTILINE)


def fetch_eigen_by_commit(source: Path, scratch: Path) -> None:
    """Fetches Eigen with Git, and points onnxruntime's list of dependencies at that copy.

    GitLab has repacked Eigen's archives, so the hashes that older releases list are wrong.
    """
    listing = source / "cmake" / "deps.txt"
    text = listing.read_text() if listing.is_file() else ""
    found = _EIGEN.search(text)
    if not found:
        return
    archive, git = scratch / "eigen.zip", ["git", "-C", str(scratch / "eigen")]
    subprocess.check_call(["git", "init", "-q", str(scratch / "eigen")])
    subprocess.check_call([*git, "fetch", "-q", "--depth", "1", "--", *found.groups()])
    subprocess.check_call([*git, "archive", "--prefix=eigen/", "-o", str(archive), "FETCH_HEAD"])
    digest = hashlib.sha1(archive.read_bytes()).hexdigest()
    listing.write_text(text.replace(found[0], f"eigen;{archive};{digest}"))


def main(source: Path, output: Path, arguments: list[str]) -> None:
    build = source.parent / "build"
    fetch_eigen_by_commit(source, source.parent)
    link_cudnn()
    command = [
        *(sys.executable, str(source / "tools/ci_build/build.py"), "--build_dir", str(build)),
        *("--config", "Release", "--build_wheel", "--skip_tests", "--allow_running_as_root"),
        *("--cmake_generator", "Ninja", "--use_cache", "--skip_submodule_sync"),
        *("--parallel", str(job_count(gigabytes_per_job=4)), *arguments),
    ]
    if subprocess.call(command):
        sys.exit("error: onnxruntime did not compile; the compiler's message is in the log")
    output.mkdir(parents=True, exist_ok=True)
    for wheel in build.glob("*/dist/*.whl"):
        shutil.copy(wheel, output)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
