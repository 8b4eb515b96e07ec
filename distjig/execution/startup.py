"""Selecting and starting an engine: local threads, an embedded Ray, or an existing Ray."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

from distjig.config.options import ENGINES, check_choice, check_number
from distjig.core.errors import InputError
from distjig.core.progress import Progress
from distjig.execution.engine import Engine
from distjig.execution.limits import get_core_count
from distjig.execution.threads import start_thread_engine

MAX_WORKERS = 4096


def check_engine(kind: str, address: str | None, workers: int | None) -> None:
    """Raise InputError if the arguments of `start_engine` are invalid or contradictory."""
    check_choice("--engine", kind, ENGINES)
    if workers is not None:
        check_number("--workers", workers, 1, MAX_WORKERS, whole=True)
    if address and kind == "local":
        raise InputError(
            f"`address` (--address) is {address!r}, a Ray cluster, "
            "so it cannot go with engine 'local' (--engine local)."
        )


@contextmanager
def start_engine(
    kind: str,
    address: str | None,
    workers: int | None,
    progress: Progress | None = None,
    useful_cores: int = 1,
) -> Iterator[Engine]:
    """Yield an engine of `kind` "auto", "local" or "ray", with `workers` workers or all cores.

    A Ray engine uses the Ray that this process has initialized, or else the cluster at `address`,
    or else an embedded Ray. On one machine, threads were faster than Ray at every size measured,
    so "auto" never starts an embedded Ray. A cluster's autoscaler is asked for `useful_cores`.
    """
    check_engine(kind, address, workers)
    report_message = _get_message_handler(progress)
    is_ray_initialized = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    if kind != "local" and not is_ray_initialized:
        address = address or _get_address_from_environment(report_message)
    thread_count = 0  # stays 0 if Ray is used
    if kind == "auto" and is_ray_initialized and not address:
        from distjig.execution.ray_backend.nodes import choose_fallback_thread_count

        thread_count = choose_fallback_thread_count(report_message)
    elif kind != "ray" and not address:
        thread_count = get_core_count()
    with ExitStack() as stack:
        # The engines provide the parallelism, and results must not depend on BLAS's thread count.
        stack.enter_context(threadpool_limits(1))
        if thread_count:
            yield stack.enter_context(start_thread_engine(workers or thread_count))
            return
        from distjig.execution.ray_backend import cluster, embedded

        if not is_ray_initialized and address and address != "local":
            stack.enter_context(cluster.connect_to_cluster(address))
            stack.enter_context(cluster.request_cpus(min(useful_cores, workers or MAX_WORKERS)))
        elif not is_ray_initialized:
            stack.enter_context(embedded.start_embedded_ray(workers or get_core_count()))
        # This imports Ray, which must happen after the environment variables are set above.
        from distjig.execution.ray_backend.ray_engine import start_ray_engine

        yield stack.enter_context(start_ray_engine(workers, report_message))


def _get_message_handler(progress: Progress | None) -> Callable[[str], None]:
    """Return `progress.report_message`, or a logger if that is the no-op, so no wait is silent."""
    if progress is None or type(progress).report_message is Progress.report_message:
        return logging.getLogger("distjig").warning
    return progress.report_message


def _get_address_from_environment(report_message: Callable[[str], None]) -> str:
    """Return RAY_ADDRESS, or "" if it is unset or a URL."""
    address = os.environ.get("RAY_ADDRESS", "").strip()
    if "://" not in address:
        return address
    report_message(
        "RAY_ADDRESS is a URL, for Ray's Jobs API or client, so the work stays on this machine."
    )
    return ""
