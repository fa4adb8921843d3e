"""The state of glibc's heap, which would otherwise follow from whatever was freed before.

glibc raises its thresholds to the largest block freed so far. Below them it hands buffers back to
the kernel after every inference, and the next one pays a page fault for each page.
"""

from __future__ import annotations

import ctypes
import sys

# Just under the largest block that still raises the thresholds.
_LARGE_BLOCK_BYTES = 2**25 - 2**16
# A heap with that much room serves the first few itself.
_MAX_ALLOCATIONS = 16
_M_TRIM_THRESHOLD = -1
_PAGE, _ALIGNMENT = 4096, 16


class _Mallinfo(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_int * 3),
        ("mapped_blocks", ctypes.c_int),
        ("after", ctypes.c_int * 6),
    )


def _glibc() -> ctypes.CDLL | None:
    if sys.platform != "linux":
        return None
    library = ctypes.CDLL(None)
    if not hasattr(library, "gnu_get_libc_version"):
        return None
    library.malloc.restype, library.malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
    library.free.restype, library.free.argtypes = None, [ctypes.c_void_p]
    library.malloc_trim.argtypes = [ctypes.c_size_t]
    library.mallinfo.restype = _Mallinfo
    return library


def page_offset(layout: int) -> int:
    """A place in a page, at the alignment that any allocator guarantees."""
    return layout * _ALIGNMENT % _PAGE


def shift_allocations(layout: int) -> None:
    """Moves later allocations within their pages, which the kernel's randomisation does not."""
    if library := _glibc():
        library.malloc(16 * _PAGE + page_offset(layout))


def _maps_a_large_block(library: ctypes.CDLL) -> bool:
    """Allocates until a block comes from the kernel, and frees all. No page of them is touched."""
    before = library.mallinfo().mapped_blocks
    blocks: list[int] = []
    mapped = False
    while not mapped and len(blocks) < _MAX_ALLOCATIONS:
        blocks.append(library.malloc(_LARGE_BLOCK_BYTES))
        mapped = library.mallinfo().mapped_blocks > before
    for block in reversed(blocks):
        library.free(block)
    return mapped


class HeapControl:
    def __init__(self) -> None:
        """Raises the thresholds to their ceiling, as any program does that frees 32 MiB.

        That does nothing to another allocator, or once the user has fixed a threshold.
        """
        library = _glibc()
        adapts = library and _maps_a_large_block(library) and not _maps_a_large_block(library)
        self._library = library if adapts else None

    @property
    def has_raised_thresholds(self) -> bool:
        return self._library is not None

    def disable_trimming(self) -> None:
        """However many there are. Only after loading, whose buffers would add to the peak."""
        if self._library:
            self._library.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)

    def enable_trimming(self) -> None:
        if self._library:
            self._library.malloc_trim(0)


def page_faults() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
