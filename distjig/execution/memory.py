"""Pre-flight checks of memory and temporary disk space, and measurement of peak memory."""

import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from distjig.core.errors import InputError
from distjig.execution.limits import get_memory_limit

MAX_UNCHECKED_BYTES = 2**26  # less than the imports use, so the limits need not be read
_BYTES_PER_GIGABYTE = 2**30
_RESET_PEAK_RSS = "5"  # a command of /proc/PID/clear_refs; see proc(5)


def require_memory(required_bytes: float, operation: str, remedy: str) -> None:
    """Raise InputError if `required_bytes` exceeds the memory limit of this process.

    `operation` is the subject of the message, and `remedy` is its last sentence.
    """
    if required_bytes <= MAX_UNCHECKED_BYTES:
        return
    memory_limit = get_memory_limit()
    if required_bytes > memory_limit:
        raise InputError(
            f"{operation} needs about {_format_gigabytes(required_bytes)} of memory, "
            f"and this process may use {_format_gigabytes(memory_limit)}. {remedy}"
        )


def require_temporary_space(required_bytes: int, operation: str) -> None:
    """Raise InputError if the temporary directory has less than `required_bytes` free."""
    if not required_bytes:
        return
    directory = tempfile.gettempdir()
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise InputError(
            f"{operation} needs about {_format_gigabytes(required_bytes)} in {directory}, "
            f"which has {_format_gigabytes(free_bytes)} free. "
            "Set TMPDIR to a directory with more free space."
        )


def _format_gigabytes(byte_count: float) -> str:
    return f"{byte_count / _BYTES_PER_GIGABYTE:,.1f} GB"


def reset_peak_memory() -> None:
    """Reset the peak resident set size of this process. This has an effect only on Linux."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text(_RESET_PEAK_RSS)


def get_peak_memory() -> int:
    """Return the peak resident bytes since `reset_peak_memory`; outside Linux, the current ones."""
    with suppress(OSError, IndexError):
        status = Path("/proc/self/status").read_bytes()
        peak_kilobytes = int(re.findall(rb"VmHWM:\s*(\d+)", status)[0])
        return 1024 * peak_kilobytes
    return int(psutil.Process().memory_info().rss)
