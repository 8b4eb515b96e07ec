"""The Ray engine: jobs run as tasks and shards as actors, which Ray restarts if a node dies."""

import platform
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import batched, chain, islice
from typing import Any, cast

import numpy as np
import ray
from threadpoolctl import threadpool_limits

from distjig.core.errors import DistjigError
from distjig.execution.costs import TaskCost, run_metered
from distjig.execution.engine import Engine, Job, ShardedTable
from distjig.execution.ray_backend.environment import MAX_OOM_RETRIES
from distjig.execution.ray_backend.nodes import NodeMonitor, describe_local_build, require_build
from distjig.execution.ray_backend.shard_actors import MAX_RETRIES, RayTable, ShardPool
from distjig.execution.shard import Rows

# Ray moves a larger argument to the object store and frees it after use, so that the task could
# not be run again to rebuild its result.
MAX_INLINE_ARGUMENT_BYTES = 50_000
# Each task costs driver time, so after this many single jobs per worker, a step batches its jobs.
UNBATCHED_JOBS_PER_WORKER = 2
JOBS_PER_BATCHED_TASK = 2
# The number of unconsumed results is limited to this multiple of the number of tasks in flight.
REORDER_BUFFER_FACTOR = 8
# A task gets these errors when a shard or an argument is lost with its node.
RETRYABLE_ERRORS = [ray.exceptions.RayActorError, ray.exceptions.ObjectLostError]
OOM_MESSAGE = (
    "A Ray node ran out of memory, and Ray killed a task repeatedly. "
    "Lower `workers` (--workers) or give the nodes more memory per CPU, then run again."
)


@cache
def _limit_blas_threads() -> None:
    threadpool_limits(1)


def _check_attempt_count() -> None:
    """Bound the retries in a Ray that the calling program started, without MAX_OOM_RETRIES."""
    worker: Any = ray.get_runtime_context().worker
    get_attempt_number = getattr(worker.core_worker, "get_current_task_attempt_number", None)
    if get_attempt_number and get_attempt_number() > MAX_RETRIES + MAX_OOM_RETRIES:
        raise DistjigError(OOM_MESSAGE)


def _run_task[Value](driver_build: str, function: Callable[..., Value], *arguments: Any) -> Value:
    """Return `function(*arguments)`. This is the entry point of every task on a worker."""
    # Ray may schedule a task on a new node before NodeMonitor has verified it.
    require_build(driver_build, describe_local_build(), platform.node())
    _check_attempt_count()
    _limit_blas_threads()
    return function(*arguments)


def _run_job_batch[Value](
    function: Callable[..., Value], argument_counts: list[int], *arguments: Any
) -> list[tuple[Value, TaskCost]]:
    """Return the value and the cost of each job in a batch.

    The jobs' `arguments` are concatenated, since Ray resolves only top-level object references.
    """
    remaining = iter(arguments)
    return [run_metered(function, *islice(remaining, count)) for count in argument_counts]


def _run_table_task(driver_build: str, *arguments: Any) -> tuple[list[Any], list[Rows]]:
    """Return a job batch's summaries and costs, for the driver, and its rows, for a shard."""
    results = _run_task(driver_build, _run_job_batch, *arguments)
    summaries = [(summary, cost) for (_, summary), cost in results]
    blocks = [rows for (rows, _), _ in results]
    return summaries, blocks


class RayEngine(Engine):
    """Runs tasks on the Ray nodes that `nodes` tracks. See `Engine` for the methods."""

    name = "ray"

    def __init__(self, nodes: NodeMonitor) -> None:
        super().__init__()
        self.nodes = nodes
        self.shards = ShardPool()
        options: Any = {"max_retries": MAX_RETRIES, "retry_exceptions": RETRYABLE_ERRORS}
        self._remote_task: Any = ray.remote(**options)(_run_task)
        self._remote_table_task: Any = ray.remote(**options, num_returns=2)(_run_table_task)
        self._lineage: list[Job] = []  # keeps the arguments of table tasks alive for a rerun

    def broadcast_value[Value](self, value: Value) -> Value:
        self.counts["bytes_shared"] += _count_bytes(value)
        return cast(Value, ray.put(value))  # the driver owns it, so it outlives any worker

    def _run_jobs[Value](
        self, function: Callable[..., Value], jobs: Iterable[Job]
    ) -> Iterator[tuple[Value, TaskCost]]:
        task = self._remote_task.options(name=function.__name__)

        def submit_batch(arguments: Job) -> Any:
            return task.remote(describe_local_build(), _run_job_batch, function, *arguments)

        return self._run_in_order(submit_batch, jobs)

    def map_to_table[Value](
        self,
        function: Callable[..., tuple[Rows, Value]],
        jobs: Iterable[Job],
        on_result: Callable[[Value], object] = lambda summary: None,
    ) -> ShardedTable:
        task = self._remote_table_task.options(name=function.__name__)
        block_references = []

        def submit_batch(arguments: Job) -> Any:
            arguments = tuple(
                ray.put(value) if _count_bytes(value) > MAX_INLINE_ARGUMENT_BYTES else value
                for value in arguments
            )
            self._lineage.append(arguments)
            summary_reference, block_reference = task.remote(
                describe_local_build(), function, *arguments
            )
            block_references.append(block_reference)
            return summary_reference

        for summary in self._record_costs(self._run_in_order(submit_batch, jobs)):
            on_result(summary)
        table, load_calls = self.shards.create_table(block_references, self.nodes.slot_node_ids)
        self.counts["actors"] = len(self.shards.actors)
        load_costs = [TaskCost(seconds=self._fetch_result(call)) for call in load_calls]
        list(self._record_costs((None, cost) for cost in load_costs))
        return table

    def drop_table(self, table: ShardedTable) -> None:
        cast(RayTable, table).drop_shards()

    def _run_in_order(
        self, submit_batch: Callable[[Job], Any], jobs: Iterable[Job]
    ) -> Iterator[Any]:
        """Submit `jobs` in batches, with backpressure, and yield their results in job order."""
        unconsumed: deque[Any] = deque()
        running: list[Any] = []
        for arguments in self._group_jobs(jobs):
            self.counts["bytes_sent"] += _count_bytes(arguments)
            unconsumed.append(submit_batch(arguments))
            running.append(unconsumed[-1])
            while len(running) >= self.nodes.max_in_flight_tasks:
                running = self._wait_for_any(running)[1]
            while unconsumed and (
                unconsumed[0] not in running
                or len(unconsumed) > REORDER_BUFFER_FACTOR * self.nodes.max_in_flight_tasks
            ):
                yield from self._fetch_result(unconsumed.popleft())
        while unconsumed:
            yield from self._fetch_result(unconsumed.popleft())

    def _group_jobs(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Yield the `argument_counts` and the `arguments` of `_run_job_batch` for each task."""
        jobs = iter(jobs)
        unbatched = ((job,) for job in islice(jobs, UNBATCHED_JOBS_PER_WORKER * self.workers))
        for batch in chain(unbatched, batched(jobs, JOBS_PER_BATCHED_TASK, strict=False)):
            yield [len(job) for job in batch], *chain(*batch)

    def map_unordered[Value](
        self, function: Callable[..., Value], jobs: Iterable[tuple[int, Job]]
    ) -> Iterator[tuple[int, Value]]:
        job_indices: dict[Any, int] = {}

        def pop_completed_job() -> tuple[int, Value]:
            (reference,), _ = self._wait_for_any(list(job_indices))
            return job_indices.pop(reference), ray.get(reference)

        for index, (required_bytes, job) in enumerate(jobs):
            # Round up to a power of two, since Ray keeps a queue and a worker lease per size.
            rounded_bytes = 1 << required_bytes.bit_length()
            # A job that fits no node reserves all of the largest one, or it would never start.
            reserved_bytes = min(rounded_bytes, self.nodes.max_node_memory_bytes)
            task = self._remote_task.options(memory=reserved_bytes)
            job_indices[task.remote(describe_local_build(), function, *job)] = index
            while len(job_indices) >= self.nodes.max_in_flight_tasks:
                yield pop_completed_job()
        while job_indices:
            yield pop_completed_job()

    def update_worker_count(self) -> None:
        """Set `workers` and the node count from the latest poll of the cluster."""
        self.workers = len(self.nodes.slot_node_ids)
        self.counts["nodes"] = len(self.nodes.used_node_ids)

    def _wait_for_any(self, references: list[Any]) -> tuple[list[Any], list[Any]]:
        with self.track_wait_time():
            ready, remaining = self.nodes.wait_for_any(references)
        self.update_worker_count()
        return ready, remaining

    def _fetch_result(self, reference: Any) -> Any:
        self._wait_for_any([reference])
        with self.track_wait_time():
            value = ray.get(reference)
        self.counts["bytes_returned"] += _count_bytes(value)
        return value


def _count_bytes(value: object) -> int:
    """Return the total size of the arrays and byte strings in nested tuples and lists."""
    if isinstance(value, tuple | list):
        return sum(map(_count_bytes, value))
    if isinstance(value, np.ndarray):
        return value.nbytes
    return len(value) if isinstance(value, bytes) else 0


@contextmanager
def start_ray_engine(
    workers: int | None, report_message: Callable[[str], None]
) -> Iterator[Engine]:
    """Yield an engine that uses at most `workers` CPUs of the initialized Ray.

    A failure of Ray in the block is raised as DistjigError. A bug in a task keeps its traceback.
    """
    nodes = NodeMonitor(workers, report_message)
    engine = RayEngine(nodes)
    try:
        nodes.wait_for_first_node()
        engine.update_worker_count()
        yield engine
    except ray.exceptions.RayError as error:
        if isinstance(error, ray.exceptions.RayTaskError):
            nodes.raise_on_build_mismatch()
        cause = getattr(error, "cause", error)
        if isinstance(cause, DistjigError):
            raise cause from None
        if isinstance(cause, ray.exceptions.OutOfMemoryError):
            raise DistjigError(OOM_MESSAGE) from error
        if not isinstance(cause, ray.exceptions.RayError):
            raise
        last_line = str(cause).strip().rpartition("\n")[2]
        raise DistjigError(
            f"Ray could not finish: {last_line} Run the same command to resume."
        ) from error
    finally:
        engine.shards.release_actors()
