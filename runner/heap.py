"""Puts glibc's heap into a known state, which would otherwise depend on earlier allocations.

glibc raises its mmap and trim thresholds to fit the largest block freed so far. While the
thresholds are low, glibc gives buffers back to the kernel after every inference, and the next
inference pays a page fault for each page.
"""

from __future__ import annotations

import ctypes
import sys

# Just under the largest block that still raises the thresholds.
_LARGE_BLOCK_BYTES = 2**25 - 2**16
# A heap with enough free space serves the first few large blocks without asking the kernel.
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
    """Returns an offset within a page, at the alignment that all allocators guarantee.

    `layout` is the random seed of a launch's memory layout.
    """
    return layout * _ALIGNMENT % _PAGE


def shift_allocations(layout: int) -> None:
    """Shifts later allocations within their pages, which address randomisation does not do."""
    if library := _glibc():
        library.malloc(16 * _PAGE + page_offset(layout))


def _maps_a_large_block(library: ctypes.CDLL) -> bool:
    """Returns whether glibc uses mmap for a large block.

    The function allocates until a block is mapped, and then frees every block. No page of the
    blocks is touched.
    """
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
    """Controls heap trimming, which gives the heap's free pages back to the kernel."""

    def __init__(self) -> None:
        """Raises glibc's thresholds to their maximum, as freeing 32 MiB does in any program.

        This has no effect on another allocator, or if the user has fixed a threshold. The other
        methods then do nothing either.
        """
        library = _glibc()
        adapts = library and _maps_a_large_block(library) and not _maps_a_large_block(library)
        self._library = library if adapts else None

    @property
    def has_raised_thresholds(self) -> bool:
        return self._library is not None

    def disable_trimming(self) -> None:
        """Makes glibc keep all free pages, however many there are.

        Call this only after loading, whose buffers would otherwise add to the peak memory.
        """
        if self._library:
            self._library.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)

    def trim(self) -> None:
        """Gives the heap's free pages back to the kernel now, once."""
        if self._library:
            self._library.malloc_trim(0)


def page_faults() -> int | None:
    """Returns this process's number of minor page faults so far, or None on Windows."""
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
