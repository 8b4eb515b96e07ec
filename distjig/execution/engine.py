"""The execution interface: the only view that pipeline stages have of threads or of Ray."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Protocol

from distjig.core.arrays import IntArray
from distjig.execution.costs import TaskCost, run_metered
from distjig.execution.shard import Rows

Job = tuple[Any, ...]  # the positional arguments of one call of a task function


class ShardedTable(Protocol):
    """A small handle to rows that are stored in shards. It can be passed to tasks."""

    def fetch_rows(self, keys: IntArray) -> Rows:
        """Return all rows with the ascending `keys`, sorted by key; ties are in any order."""


class Engine(ABC):
    """Runs tasks and stores sharded tables. Results are in job order, whichever worker ran them."""

    name: str
    workers: int

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter(actors=0, tasks=0, shard_queries=0)
        self.wait_seconds = 0.0  # wall time that the driver spent waiting for workers
        self.work_seconds = 0.0  # CPU time of all tasks
        self.critical_path_seconds = 0.0  # sum over parallel steps of the longest task's CPU time

    @contextmanager
    def track_wait_time(self) -> Iterator[None]:
        """Add the wall time of the `with` block to `wait_seconds`."""
        start_time = time.perf_counter()
        yield
        self.wait_seconds += time.perf_counter() - start_time

    @contextmanager
    def run_in_background(
        self, function: Callable[..., object], jobs: Iterable[Job]
    ) -> Iterator[None]:
        """Run `function(*job)` for each job on driver threads, concurrently with the block."""
        initial_path_seconds = self.critical_path_seconds
        with ThreadPoolExecutor(self.workers) as pool:
            futures = [pool.submit(run_metered, function, *job) for job in jobs]
            yield
            job_seconds = [future.result()[1].seconds for future in futures]
        self.work_seconds += sum(job_seconds)
        background_path_seconds = initial_path_seconds + max(job_seconds, default=0)
        self.critical_path_seconds = max(self.critical_path_seconds, background_path_seconds)

    @abstractmethod
    def broadcast_value[Value](self, value: Value) -> Value:
        """Return a reference to a large `value`, which is then sent to each node only once.

        The reference is valid only as a top-level element of a job.
        """

    def map_tasks[Value](
        self, function: Callable[..., Value], jobs: Iterable[Job]
    ) -> Iterator[Value]:
        """Yield `function(*job)` for each job. `jobs` is consumed with a bounded lookahead."""
        return self._record_costs(self._run_jobs(function, jobs))

    @abstractmethod
    def _run_jobs[Value](
        self, function: Callable[..., Value], jobs: Iterable[Job]
    ) -> Iterator[tuple[Value, TaskCost]]:
        """Yield the value and the cost of `function(*job)` for each job, in order."""

    def _record_costs[Value](self, results: Iterable[tuple[Value, TaskCost]]) -> Iterator[Value]:
        """Yield the values of one parallel step, and add its costs to the totals."""
        max_seconds = 0.0
        for value, cost in results:
            self.counts.update(
                tasks=1, shard_queries=cost.shard_queries, bytes_from_shards=cost.bytes_from_shards
            )
            self.work_seconds += cost.seconds
            self.critical_path_seconds += max(cost.seconds - max_seconds, 0)
            max_seconds = max(max_seconds, cost.seconds)
            yield value

    @abstractmethod
    def map_to_table[Value](
        self,
        function: Callable[..., tuple[Rows, Value]],
        jobs: Iterable[Job],
        on_result: Callable[[Value], object] = lambda summary: None,
    ) -> ShardedTable:
        """Return a table of the rows that `function` returns for one or more `jobs`.

        `function` returns rows and a summary, which is passed to `on_result` in the driver. The
        rows never pass through the driver. Rows on a lost node are recomputed.
        """

    @abstractmethod
    def drop_table(self, table: ShardedTable) -> None:
        """Free the shards of `table`, which no later task may query."""

    @abstractmethod
    def map_unordered[Value](
        self, function: Callable[..., Value], jobs: Iterable[tuple[int, Job]]
    ) -> Iterator[tuple[int, Value]]:
        """Yield each job's index and `function(*job)`, in order of completion.

        `jobs` yields (required memory in bytes, job). The available memory limits the concurrency.
        """
