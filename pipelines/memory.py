"""Making the command reuse its memory. Touching fresh pages would be a quarter of a replay's time.

Only the command does this: a library must leave its process's allocator alone.
"""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # glibc's names for its settings


def reuse_freed_memory() -> None:
    """Call it before Arrow is imported."""
    if platform.libc_ver()[0] != "glibc":
        return
    # One heap for Arrow, numpy and all threads, so that what one frees the next can have.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_ARENA_MAX, 1)
    mallopt(_MMAP_THRESHOLD, 32 << 20)  # the most that it takes
    mallopt(_TRIM_THRESHOLD, 256 << 20)
