"""The memory and core limits of this process, from the hardware, cgroups and Slurm.

Containers, systemd and most Slurm sites set limits on the process's cgroup or on an ancestor.
"""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path, PurePosixPath

import psutil

CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# Version 2 has the quota and the period in one file; version 1 has a file for each.
_CPU_QUOTA_FILES = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
_MEMORY_LIMIT_FILES = ("memory.max", "memory.limit_in_bytes")

_core_limit: ContextVar[int | None] = ContextVar("core_limit", default=None)


def get_memory_limit() -> int:
    """Return the number of bytes of memory that this process may use."""
    limits = [psutil.virtual_memory().total]
    for directory in _list_cgroup_directories("memory"):
        for name in _MEMORY_LIMIT_FILES:
            limits += _read_integers(directory / name)
    slurm_megabytes = _get_slurm_integer("MEM_PER_NODE")
    if not slurm_megabytes:
        slurm_megabytes = _get_slurm_integer("MEM_PER_CPU") * _get_slurm_integer("CPUS_ON_NODE")
    limits.append(slurm_megabytes * 2**20)
    return int(min(limit for limit in limits if limit > 0))


def get_core_count() -> int:
    """Return the number of cores that this context may use; see also `limit_cores`."""
    limits = [
        os.process_cpu_count() or 1,
        _get_slurm_integer("CPUS_PER_TASK") or _get_slurm_integer("CPUS_ON_NODE"),
        _core_limit.get() or 0,
    ]
    for directory in _list_cgroup_directories("cpu"):
        match [value for name in _CPU_QUOTA_FILES for value in _read_integers(directory / name)]:
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limit for limit in limits if limit > 0)


@contextmanager
def limit_cores(core_count: int | None) -> Iterator[None]:
    """Make `get_core_count` return at most `core_count` in this context. None adds no limit.

    The limit is a context variable, which pool threads and other processes do not inherit.
    """
    limits = [limit for limit in (core_count, _core_limit.get()) if limit]
    token = _core_limit.set(min(limits, default=None))
    try:
        yield
    finally:
        _core_limit.reset(token)


def _list_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup for `controller`, and of its ancestors.

    In a container, only the root directory exists, and it holds the container's limits.
    """
    with suppress(OSError):
        for line in CGROUP_MEMBERSHIP_FILE.read_text(errors="replace").splitlines():
            _, controllers, path = line.split(":", 2)
            is_version_2 = not controllers
            if is_version_2 or controller in controllers.split(","):
                root = CGROUP_ROOT if is_version_2 else CGROUP_ROOT / controller
                cgroup = PurePosixPath(path.lstrip("/"))
                yield from (root / ancestor for ancestor in (cgroup, *cgroup.parents))


def _read_integers(file: Path) -> list[int]:
    """Return the integers in `file`, or an empty list if it is missing or contains "max"."""
    with suppress(OSError, ValueError):
        return [int(field) for field in file.read_text().split()]
    return []


def _get_slurm_integer(name: str) -> int:
    """Return the environment variable SLURM_`name`, or 0 if it is unset or not an integer."""
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else 0
