"""Temporary environment variables that configure Ray. It reads some of them only at import."""

import os
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

DEFAULT_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # otherwise older releases warn about GPUs
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # otherwise `uv run` makes it upload the directory
}
# Ray ignores max_retries for a task that its memory monitor kills, and by default has no limit.
# The driver reads the variable in `ray.init`. The delay starts at 1 s and doubles with each retry.
MAX_OOM_RETRIES = 5
_OOM_RETRIES_VARIABLE = "RAY_task_oom_retries"


@contextmanager
def set_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set the environment `variables` for the block, and then restore their previous values."""
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def apply_ray_settings(variables: Mapping[str, str]) -> Iterator[None]:
    """Set DEFAULT_SETTINGS and `variables` for a block that imports and initializes Ray.

    Afterwards, restore the environment and the SIGTERM handler, which `ray.init` replaces.
    """
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    oom_retries = os.environ.get(_OOM_RETRIES_VARIABLE, str(MAX_OOM_RETRIES))
    try:
        with set_environment({**DEFAULT_SETTINGS, _OOM_RETRIES_VARIABLE: oom_retries, **variables}):
            yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, sigterm_handler)
