"""Reusable worker processes that run one call at a time, with timeouts and crash isolation."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from distjig.execution.limits import get_memory_limit
from distjig.execution.process_setup import configure_process

# By default loky restarts a worker that has grown by 300 MB. `configure_process` makes malloc
# retain freed memory for the next call, which loky would count as a leak.
_LEAK_LIMIT_VARIABLE = "LOKY_MAX_MEMORY_LEAK_SIZE"
_PARENT_POLL_SECONDS = 0.5
_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2

# Each pool has a single process, since a pool that loses a process fails all of its calls.
_idle_pools: list[Any] = []
_all_pools: set[Any] = set()


class WorkerLostError(Exception):
    """The worker process exited without returning a result."""


def run_in_subprocess[Value](
    function: Callable[..., Value], arguments: tuple[Any, ...], timeout: float | None
) -> Value:
    """Return `function(*arguments)`, computed in a worker process within `timeout` seconds.

    TimeoutError or WorkerLostError is raised only after the worker and its children have exited.
    """
    import loky

    try:
        pool = _idle_pools.pop()
    except IndexError:
        leak_limit = os.environ.get(_LEAK_LIMIT_VARIABLE, str(get_memory_limit()))
        pool = loky.ProcessPoolExecutor(
            1,
            initializer=_initialize_worker,
            initargs=(os.getpid(),),
            env={_LEAK_LIMIT_VARIABLE: leak_limit},
        )
        _all_pools.add(pool)
    try:
        value: Value = pool.submit(function, *arguments).result(timeout)
    except BaseException as error:
        _terminate_pool(pool)
        if isinstance(error, loky.BrokenProcessPool):
            raise WorkerLostError from None
        raise
    _idle_pools.append(pool)
    return value


@contextmanager
def terminate_workers_on_exit() -> Iterator[None]:
    """Terminate the idle workers after the block, and the busy ones too if it raises.

    After a block that succeeds, any busy worker belongs to a concurrent batch.
    """
    try:
        yield
    except BaseException:
        for pool in list(_all_pools):
            _terminate_pool(pool)
        raise
    finally:
        while _idle_pools:
            _terminate_pool(_idle_pools.pop())


def _terminate_pool(pool: Any) -> None:
    _all_pools.discard(pool)
    pool.shutdown(kill_workers=True)


def _initialize_worker(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles it, and kills this process
    configure_process()
    os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)  # stdout is reserved for the parent's results
    parent = psutil.Process(parent_pid)
    threading.Thread(target=_watch_parent, args=(parent,), daemon=True).start()


def _watch_parent(parent: psutil.Process) -> None:
    """Once `parent` has exited, kill this process's children and exit, even during a call."""
    with suppress(psutil.Error):
        while parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_POLL_SECONDS)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(0)
