"""Reads the sizes of the thread pools that the libraries in this process share."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import sys

# The Python module and the function that give each pool's size.
_MODULE_POOLS = {"opencv": ("cv2", "getNumThreads"), "torch": ("torch", "get_num_threads")}
# The file name of each native library, and the functions that may give its pool's size. The wheels
# of NumPy and SciPy add a prefix and a suffix to OpenBLAS's names.
_NATIVE_POOLS = {
    "openmp": (r"lib[gi]?omp5?[-.]", ["omp_get_max_threads"]),
    "blas": (
        r"lib(scipy_)?openblas|libmkl_rt",
        [
            *(f"{a}openblas_get_num_threads{b}" for a in ("", "scipy_") for b in ("", "64_")),
            "MKL_Get_Max_Threads",
        ],
    ),
}


def _native_size(path: str, functions: list[str]) -> int:
    with contextlib.suppress(OSError):
        library = ctypes.CDLL(path, os.RTLD_NOLOAD)
        return next((int(getattr(library, f)()) for f in functions if hasattr(library, f)), 0)
    return 0


def pool_facts(memory_maps: str) -> dict[str, str]:
    """Returns the size of each pool whose library is in this process's `maps` file."""
    sizes = {
        pool: getattr(sys.modules.get(module), function, int)()
        for pool, (module, function) in _MODULE_POOLS.items()
    }
    for path in {line.split()[-1] for line in memory_maps.splitlines() if line}:
        for pool, (pattern, functions) in _NATIVE_POOLS.items():
            if re.match(pattern, os.path.basename(path)):
                sizes[pool] = max(sizes.get(pool, 0), _native_size(path, functions))
    return {f"pools.{pool}": str(size) for pool, size in sizes.items() if size}
