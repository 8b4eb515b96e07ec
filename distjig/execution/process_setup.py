"""Process-wide settings for the command line and its workers. The Python API applies none."""

import ctypes
import gc
import os
import platform

# Parameter numbers of `mallopt`, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
# By default, glibc returns each freed array to the kernel, and the next one causes page faults.
_MALLOC_SETTINGS = {
    _M_TRIM_THRESHOLD: 2**30,
    _M_TOP_PAD: 2**25,
    _M_MMAP_THRESHOLD: 2**28,
    _M_ARENA_MAX: 1,  # only the main arena can reuse a contiguous block of over 64 MB
}
_GC_THRESHOLD = 100_000  # imports create many objects, and nearly all of them stay alive


def configure_process() -> None:
    """Configure BLAS, the garbage collector and malloc. Call this before importing NumPy.

    Each setting saves up to 10% of the time of a short run.
    """
    # The engines provide the parallelism, and a BLAS thread pool is slow to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(_GC_THRESHOLD)
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in _MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(parameter, value)
