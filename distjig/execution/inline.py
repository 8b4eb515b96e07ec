"""An engine that runs tasks on the calling thread, for a solve that is itself a task."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

from distjig.execution.costs import TaskCost
from distjig.execution.engine import Engine, Job
from distjig.execution.threads import ThreadEngine


class _InlineEngine(ThreadEngine):
    """Reports a cost of zero for each task, since its CPU time counts as the driver's."""

    def _run_jobs[Value](
        self, function: Callable[..., Value], jobs: Iterable[Job]
    ) -> Iterator[tuple[Value, TaskCost]]:
        return ((function(*job), TaskCost()) for job in jobs)


@contextmanager
def start_inline_engine() -> Iterator[Engine]:
    """Yield a single-threaded engine.

    While all cores are busy, each handoff to a pool thread would wait for the OS scheduler.
    """
    with threadpool_limits(1), ThreadPoolExecutor(1) as pool:
        yield _InlineEngine(pool, 1)
