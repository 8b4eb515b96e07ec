"""Per-task cost accounting in CPU time, which does not depend on the load of the machine."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_thread_state = threading.local()  # its `cost` belongs to the task that this thread runs


@dataclass
class TaskCost:
    """The CPU seconds and the shard traffic of one task."""

    seconds: float = 0.0
    shard_queries: int = 0
    bytes_from_shards: int = 0


def run_metered[Value](function: Callable[..., Value], *arguments: Any) -> tuple[Value, TaskCost]:
    """Return `function(*arguments)` and its cost, which includes the work of shards."""
    cost = TaskCost()
    _thread_state.cost = cost
    start_time = time.thread_time()
    value = function(*arguments)
    cost.seconds += time.thread_time() - start_time
    return value, cost


def record_shard_cost(query_count: int, byte_count: int, seconds: float = 0.0) -> None:
    """Add the cost of shard queries to the task that this thread runs, if there is one."""
    cost = getattr(_thread_state, "cost", TaskCost())
    cost.shard_queries += query_count
    cost.bytes_from_shards += byte_count
    cost.seconds += seconds
