"""A mapped file's name without what changes from build to build."""

import functools
import re

from matrix.engines import ENGINES

GENERATED = "JIT code"
_KNOWN = {
    r"(lib)?python\d?": "Python",
    r"lib(scipy_)?openblas": "OpenBLAS",
    r"libc?blas[.-]": "the reference BLAS",
    r"libmkl": "MKL",
    r"libblis": "BLIS",
    r"_(multiarray_umath|umath_linalg)": "NumPy",
    r"ld-musl|libc[.-]": "libc",
    r"lib[gi]?omp": "OpenMP",
    r"libtbb": "TBB",
    **{engine.binaries: name for name, engine in ENGINES.items() if engine.binaries},
}


@functools.cache
def library_of(file: str) -> str:
    known = next((name for pattern, name in _KNOWN.items() if re.match(pattern, file)), None)
    return known or re.split(r"\.|-[\da-f]", file)[0] or GENERATED
