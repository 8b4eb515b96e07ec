"""The single-machine engine: a thread pool, which suffices since the kernels release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import Any

from distjig.core.arrays import IntArray
from distjig.execution.costs import TaskCost, record_shard_cost, run_metered
from distjig.execution.engine import Engine, Job, ShardedTable
from distjig.execution.limits import get_memory_limit
from distjig.execution.shard import Rows, Shard

USABLE_MEMORY_FRACTION = 0.8  # of the memory limit, for the concurrent jobs of `map_unordered`
MAX_PENDING_TASKS_PER_WORKER = 4


class _LocalTable:
    """A table with a single shard, in this process."""

    def __init__(self) -> None:
        self.shard = Shard()

    def fetch_rows(self, keys: IntArray) -> Rows:
        rows = self.shard.fetch_rows(keys)
        record_shard_cost(1, sum(column.nbytes for column in rows))
        return rows


class ThreadEngine(Engine):
    """Runs tasks on a `pool` of `workers` threads. See `Engine` for the methods."""

    name = "local"

    def __init__(self, pool: ThreadPoolExecutor, workers: int) -> None:
        super().__init__()
        self._pool = pool
        self.workers = workers

    def broadcast_value[Value](self, value: Value) -> Value:
        return value

    def _run_jobs[Value](
        self, function: Callable[..., Value], jobs: Iterable[Job]
    ) -> Iterator[tuple[Value, TaskCost]]:
        pending: deque[Future[tuple[Value, TaskCost]]] = deque()
        for job in jobs:
            pending.append(self._pool.submit(run_metered, function, *job))
            if len(pending) > MAX_PENDING_TASKS_PER_WORKER * self.workers:
                yield self._wait_for_result(pending.popleft())
        while pending:
            yield self._wait_for_result(pending.popleft())

    def map_to_table[Value](
        self,
        function: Callable[..., tuple[Rows, Value]],
        jobs: Iterable[Job],
        on_result: Callable[[Value], object] = lambda summary: None,
    ) -> ShardedTable:
        table = _LocalTable()
        self.counts["actors"] = 1

        def keep(*job: Any) -> Value:
            rows, summary = function(*job)
            table.shard.add_rows(rows)
            return summary

        for summary in self.map_tasks(keep, jobs):
            on_result(summary)
        table.shard.build_index()
        return table

    def drop_table(self, table: ShardedTable) -> None:
        vars(table).clear()  # frees the shard although references to the handle remain

    def map_unordered[Value](
        self, function: Callable[..., Value], jobs: Iterable[tuple[int, Job]]
    ) -> Iterator[tuple[int, Value]]:
        job_indices: dict[Future[Value], int] = {}
        reserved_bytes: dict[Future[Value], int] = {}
        memory_budget = USABLE_MEMORY_FRACTION * get_memory_limit()
        for index, (required_bytes, job) in enumerate(jobs):
            # A job that exceeds the budget runs alone.
            while job_indices and (
                len(job_indices) == self.workers
                or required_bytes + sum(reserved_bytes.values()) > memory_budget
            ):
                completed = next(as_completed(job_indices))
                del reserved_bytes[completed]
                yield job_indices.pop(completed), completed.result()
            future = self._pool.submit(function, *job)
            job_indices[future] = index
            reserved_bytes[future] = required_bytes
        for completed in as_completed(job_indices):
            yield job_indices[completed], completed.result()

    def _wait_for_result[Value](self, future: Future[Value]) -> Value:
        with self.track_wait_time():
            return future.result()


@contextmanager
def start_thread_engine(workers: int) -> Iterator[Engine]:
    """Yield an engine with `workers` threads. On exit, tasks that have not started are canceled."""
    pool = ThreadPoolExecutor(workers, thread_name_prefix="distjig")
    try:
        yield ThreadEngine(pool, workers)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
