"""Compares time and memory for 100 and 10 environments, and for a 1 GB and a 100 MB model.

The memory is the peak of the matrix process. The disk figure is the largest growth of the daemon's
file system during the run, which would show any copy of the model. Every run stops at its first
interim analysis.
"""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks import models
from benchmarks.harness import RUNTIME, matrix, options, scratch
from matrix.machine.file_set import file_set_of
from matrix.machine.lookup import default_daemon

SHARED = {"onnxruntime": RUNTIME, "threads": 1, "metric": "first", "budget": "1s"}
MIB = 2**20


def resident_bytes() -> int:
    # The peak from wait4 is not used, because a child inherits that peak from this process.
    try:
        return sum(child.memory_info().rss for child in psutil.Process().children())
    except psutil.NoSuchProcess:
        return 0


def measure(folder: Path, model: Path, count: int) -> None:
    client = default_daemon().client
    store = client.info()["DockerRootDir"]
    before, memory, disk = shutil.disk_usage(store).used, 0, 0
    spec = {**SHARED, "model": str(model), "matrix": {"env.N": list(range(count))}}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(matrix, folder, "run", spec)
        while not running.done():
            memory = max(memory, resident_bytes())
            disk = max(disk, shutil.disk_usage(store).used - before)
            time.sleep(0.05)
    print(
        f"{count} environments, {model.stat().st_size / MIB:.0f} MiB model: "
        f"{running.result().seconds:.0f} s, memory {memory // MIB} MiB, disk {disk // MIB} MiB",
        flush=True,
    )
    # Remove the model's volume, so that the next run has to send the model again.
    for volume in client.volumes.list(filters={"name": file_set_of(model).digest}):
        volume.remove()


def main() -> None:
    options(__doc__)
    with scratch() as folder:
        tiny = models.tiny(folder / "tiny.onnx")
        small, large = (models.heavy(folder / f"{size}.onnx", size) for size in (100, 1000))
        matrix(folder, "build", {**SHARED, "model": tiny})
        for model, count in ((tiny, 10), (tiny, 100), (small, 2), (small, 8), (large, 2)):
            measure(folder, Path(model), count)


if __name__ == "__main__":
    main()
