"""Time and memory for 100 environments against 10, and for a 1 GB model against 100 MB.

The memory is that of the matrix process. Every run stops at its first look.
"""

from pathlib import Path

from benchmarks import models
from benchmarks.harness import RUNTIME, matrix, options, scratch
from matrix.machine.parcel import parcel_of
from matrix.provision.machines import default_engine

SHARED = {"onnxruntime": RUNTIME, "threads": 1, "metric": "first", "budget": "1s"}


def stored_copies(model: str) -> int:
    """Counts the engine's volumes that hold the model, and removes them."""
    digest = parcel_of(Path(model)).digest
    volumes = default_engine().client.volumes.list(filters={"name": digest})
    for volume in volumes:
        volume.remove()
    return sum(volume.name.endswith(digest) for volume in volumes)


def main() -> None:
    options(__doc__)
    with scratch() as folder:
        cases = [(models.tiny(folder / "tiny.onnx"), count) for count in (10, 100)]
        cases += [(models.heavy(folder / f"{size}MB.onnx", size), 2) for size in (100, 1000)]
        matrix(folder, "build", {**SHARED, "model": cases[0][0]})
        for model, count in cases:
            ran = matrix(
                folder, "run", {**SHARED, "model": model, "matrix": {"env.N": list(range(count))}}
            )
            print(
                f"{count} environments, {Path(model).stem}: {ran.seconds:.0f} s, "
                f"{ran.peak_mb:.0f} MiB, {stored_copies(model)} stored copy",
                flush=True,
            )


if __name__ == "__main__":
    main()
