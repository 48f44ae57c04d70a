"""Keeping freed memory for the next training step."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # the parameters of `mallopt`
_KEPT_BYTES = 1 << 30


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, and each step then pays their page faults again.

    It is a policy of the whole process, so only our own commands and workers set it.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter in (_TRIM_THRESHOLD, _MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, _KEPT_BYTES)
