"""Keeps the C allocator from adding noise to steps on a CPU."""

import ctypes
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MAX_MMAP_THRESHOLD_BYTES = 32 * 2**20


def keep_freed_memory() -> None:
    """For the whole process, as a GPU's caching allocator does.

    glibc returns a step's activations to the system and faults them in again on the next step. What
    that costs, a few percent, depends on the luck of the heap's layout rather than on any knob.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
