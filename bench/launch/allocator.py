"""Keeping freed memory for the next training step."""

import atexit
import ctypes
import gc
import platform

# The numbers of two parameters of glibc's `mallopt`.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3

_KEPT_BYTES = 1 << 30
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
"""At Python's 700, that search takes much of the time of imports and of reading JSON."""


def keep_freed_memory() -> None:
    """Tell glibc to keep freed memory in the process, and Python to look for cycles less often.

    glibc would hand large blocks back, and each step would pay their page faults again.
    This is a policy of the whole process, so only our own commands and workers set it.
    """
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # or the exit would search all of torch for cycles
    glibc = _glibc()
    if glibc:
        glibc.mallopt(_TRIM_THRESHOLD, _KEPT_BYTES)
        glibc.mallopt(_MMAP_THRESHOLD, _KEPT_BYTES)


def give_back_freed_memory() -> None:
    """Hand the memory that glibc has kept to the system."""
    glibc = _glibc()
    if glibc:
        glibc.malloc_trim(0)


def _glibc() -> ctypes.CDLL | None:
    library, _version = platform.libc_ver()
    return ctypes.CDLL(None) if library == "glibc" else None
