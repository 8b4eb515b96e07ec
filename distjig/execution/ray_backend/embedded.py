"""A private Ray instance for one run: loopback only, token-protected, with no outbound traffic."""

import logging
import os
import secrets
import shutil
import site
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from distjig.execution.limits import get_memory_limit
from distjig.execution.ray_backend.environment import apply_ray_settings, set_environment

# Holds the session directory in the environment of the instance's processes, to identify them.
_SESSION_VARIABLE = "DISTJIG_RAY_HOME"
# Variables that Ray reads only at import, each with its name in `ray_constants` and its default.
_IMPORT_TIME_VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": ("ENABLE_RAY_CLUSTER", sys.platform == "linux"),
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": ("RAY_ENABLE_UV_RUN_RUNTIME_ENV", True),
}
_MAX_TMPDIR_BYTES = 20  # Ray creates sockets below it, whose paths are limited to 107 bytes
_OBJECT_STORE_FRACTION = 0.3  # Ray's default
_MAX_SHARED_MEMORY_FRACTION = 0.95  # of the free space in /dev/shm
_MIN_OBJECT_STORE_BYTES = 80 * 2**20  # Ray refuses less than 75 MiB
_MAX_DISK_STORE_BYTES = 2**33  # Ray refuses a store of over 10 GB that does not fit in /dev/shm
_KILL_TIMEOUT_SECONDS = 0.5


@contextmanager
def start_embedded_ray(core_count: int) -> Iterator[None]:
    """Run a private single-node Ray with `core_count` CPUs for the duration of the block."""
    with isolate_ray() as set_node_environment:
        import ray

        # Workers need the real HOME, for the user's cloud credentials and the kernel cache.
        runtime_environment = {"env_vars": {"HOME": str(Path.home())}}
        with set_node_environment(is_head=True):
            ray.init(
                address="local",
                num_cpus=core_count,
                num_gpus=0,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                runtime_env=runtime_environment,
                **_compute_memory_options(),
            )
        yield


def _compute_memory_options() -> dict[str, Any]:
    """Return arguments for `ray.init`, which ignores the limits of Slurm and of nested cgroups."""
    memory_limit = get_memory_limit()
    machine_memory = psutil.virtual_memory()
    if memory_limit >= machine_memory.total:
        return {}
    driver_bytes = psutil.Process().memory_info().rss
    available_bytes = min(memory_limit - driver_bytes, machine_memory.available)
    shared_bytes = shutil.disk_usage("/dev/shm").free if Path("/dev/shm").is_dir() else 0
    max_store_bytes = max(_MAX_SHARED_MEMORY_FRACTION * shared_bytes, _MAX_DISK_STORE_BYTES)
    store_bytes = int(min(_OBJECT_STORE_FRACTION * available_bytes, max_store_bytes))
    store_bytes = max(store_bytes, _MIN_OBJECT_STORE_BYTES)
    task_bytes = max(available_bytes - store_bytes, store_bytes)
    return {"object_store_memory": store_bytes, "_memory": task_bytes}


@contextmanager
def isolate_ray() -> Iterator[Callable[..., AbstractContextManager[None]]]:
    """Configure Ray for private use, and remove its processes and files after the block.

    Yields `set_node_environment(is_head)`, a context manager in which each node must be started.
    """
    settings = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this means loopback only
    }
    with ExitStack() as stack:
        session_directory = stack.enter_context(_create_session_directory())
        Path(session_directory, "ray").mkdir()
        stack.callback(_reload_ray_configuration)  # runs after the environment is restored
        stack.enter_context(apply_ray_settings(settings | {"RAY_TMPDIR": session_directory}))
        _reload_ray_configuration()
        import ray

        def set_node_environment(is_head: bool) -> AbstractContextManager[None]:
            variables = {_SESSION_VARIABLE: session_directory}
            if is_head:
                variables |= _create_head_home(session_directory)
            return set_environment(variables)

        try:
            yield set_node_environment
        finally:
            # The shutdown orphans the workers, which are then not descendants of this process.
            processes = _find_session_processes(session_directory)
            try:
                ray.shutdown()
            finally:
                _kill_processes(processes + _find_session_processes(session_directory))


@contextmanager
def _create_session_directory() -> Iterator[str]:
    """Yield a short path to a private directory in TMPDIR, for logs, spilled objects and sockets.

    If TMPDIR is too long for a socket's path, the short path is a symbolic link in /tmp.
    """
    with tempfile.TemporaryDirectory(prefix="dj", ignore_cleanup_errors=True) as directory:
        if len(os.fsencode(tempfile.gettempdir())) <= _MAX_TMPDIR_BYTES:
            yield directory
            return
        with tempfile.TemporaryDirectory(prefix="dj", dir="/tmp") as symlink_directory:
            symlink = Path(symlink_directory, "tmp")
            symlink.symlink_to(directory)
            yield str(symlink)


def _create_head_home(directory: str) -> dict[str, str]:
    """Prepare `directory` as the head's HOME, and return the environment variables for that.

    A head queries cloud metadata addresses unless its HOME has the cluster launcher's file.
    """
    Path(directory, "ray_bootstrap_config.yaml").write_text("{}")
    return {"HOME": directory, "PYTHONUSERBASE": site.getuserbase()}


def _reload_ray_configuration() -> None:
    """Make an already imported Ray read its settings from the current environment again."""
    from ray import _raylet
    from ray._private import ray_constants

    for variable, (constant_name, default) in _IMPORT_TIME_VARIABLES.items():
        text = os.environ.get(variable)
        value = default if text is None else text.lower() in ("1", "true")
        setattr(ray_constants, constant_name, value)
    _raylet.Config.initialize("")  # type: ignore[attr-defined]
    _raylet.AuthenticationTokenLoader.instance().reset_cache()  # type: ignore[attr-defined]


def _find_session_processes(session_directory: str) -> list[psutil.Process]:
    """Return this process's children that belong to the session, and their descendants."""
    processes = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.environ().get(_SESSION_VARIABLE) == session_directory:
                processes += [child, *child.children(recursive=True)]
    return processes


def _kill_processes(processes: list[psutil.Process]) -> None:
    """Kill `processes`: `ray.shutdown` neither waits for workers nor undoes a partial start."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=_KILL_TIMEOUT_SECONDS)
