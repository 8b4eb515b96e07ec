"""Disabling the thread pools of OpenCV and BLAS, so that only the engines create parallelism."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

import cv2
from threadpoolctl import threadpool_limits

# The settings are process-wide, so concurrent readers share one reference-counted limit.
_lock = Lock()
_restore_stack = ExitStack()
_reference_count = 0


@contextmanager
def limit_native_threads() -> Iterator[None]:
    """Run OpenCV and BLAS on their calling threads, then restore the previous thread counts."""
    global _reference_count
    with _lock:
        if not _reference_count:
            _restore_stack.callback(cv2.setNumThreads, cv2.getNumThreads())
            _restore_stack.enter_context(threadpool_limits(1))
            cv2.setNumThreads(1)
        _reference_count += 1
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if not _reference_count:
                _restore_stack.close()
