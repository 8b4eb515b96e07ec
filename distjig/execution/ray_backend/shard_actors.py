"""Sharded tables on Ray: actors hold the shards, and reload them from lineage after a restart."""

import asyncio
import math
import time
from collections import Counter
from concurrent.futures import wait
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distjig.core.arrays import IntArray
from distjig.execution.costs import record_shard_cost
from distjig.execution.shard import Rows, Shard, merge_rows

MAX_RETRIES = 8  # of a task or call whose worker died; more would hide a task that always crashes
QUERY_TIMEOUT_SECONDS = 5.0  # a healthy shard replies within this time
CPUS_PER_SHARD = 4  # a shard only copies rows, so one can serve several workers

# A one-element list with a reference to the list of references to a shard's blocks. Ray does not
# resolve a reference inside a list, so passing this as an argument fetches nothing.
Lineage = list[Any]


class ShardActor:
    """Holds one shard of each table.

    It is asynchronous, since the task that rebuilds a lost block may query this same actor.
    """

    def __init__(self) -> None:
        self._load_tasks: dict[int, asyncio.Task[tuple[Shard, float]]] = {}

    async def load_shard(self, table_id: int, lineage: Lineage) -> float:
        """Load the shard of `table_id` from `lineage`, and return the CPU seconds of loading."""
        _, seconds = await self._await_shard(table_id, lineage)
        return seconds

    async def fetch_rows(
        self, table_id: int, lineage: Lineage, keys: IntArray
    ) -> tuple[Rows, float] | None:
        """Return the rows with `keys` and the CPU seconds of the query.

        Return None if the shard is not loaded, as after a restart, and `lineage` is empty.
        """
        if not lineage and not self._has_load_task(table_id):
            return None
        shard, _ = await self._await_shard(table_id, lineage)
        start_time = time.thread_time()
        rows = shard.fetch_rows(keys)
        return rows, time.thread_time() - start_time

    async def drop_shard(self, table_id: int) -> None:
        """Free the shard of `table_id`."""
        self._load_tasks.pop(table_id, None)

    async def get_node_id(self) -> str:
        """Return the ID of the node that runs this actor."""
        return ray.get_runtime_context().get_node_id()

    async def _await_shard(self, table_id: int, lineage: Lineage) -> tuple[Shard, float]:
        if not self._has_load_task(table_id):
            self._load_tasks[table_id] = asyncio.create_task(_build_shard(lineage))
        return await self._load_tasks[table_id]

    def _has_load_task(self, table_id: int) -> bool:
        """Return whether the shard is loaded or being loaded. A failed load does not count."""
        task = self._load_tasks.get(table_id)
        return task is not None and not (task.done() and task.exception())


async def _build_shard(lineage: Lineage) -> tuple[Shard, float]:
    """Return the shard with the blocks of `lineage`, and the CPU seconds of building it."""
    shard = Shard()
    start_time = time.thread_time()
    for block_reference in await lineage[0]:
        for rows in await block_reference:
            # A view would pin the block in the object store.
            shard.add_rows(tuple(column.copy() for column in rows))
    shard.build_index()
    return shard, time.thread_time() - start_time


def _fetch_without_releasing_cpu(references: list[Any]) -> Any:
    """Return the values of `references`.

    `ray.get` releases the task's CPU, and Ray starts a new worker process to use it. It is thus
    only the fallback after a timeout, when rebuilding a lost block may need that CPU.
    """
    futures = [reference.future() for reference in references]
    if wait(futures, QUERY_TIMEOUT_SECONDS).not_done:
        return ray.get(references)
    return [future.result() for future in futures]


class RayTable(NamedTuple):
    """A `ShardedTable` on Ray: the actor handle and the lineage of each shard."""

    table_id: int
    shards: list[tuple[Any, Lineage]]

    def fetch_rows(self, keys: IntArray) -> Rows:
        """Query every shard for the ascending `keys`, and return the merged rows."""
        # Each forwarded reference costs driver time, so lineage is sent only after a miss.
        first_replies = _fetch_without_releasing_cpu(
            [actor.fetch_rows.remote(self.table_id, [], keys) for actor, _ in self.shards]
        )
        replies = [
            reply or ray.get(actor.fetch_rows.remote(self.table_id, lineage, keys))
            for reply, (actor, lineage) in zip(first_replies, self.shards, strict=True)
        ]
        shard_rows, shard_seconds = zip(*replies, strict=True)
        rows = merge_rows(list(shard_rows))
        record_shard_cost(len(replies), sum(column.nbytes for column in rows), sum(shard_seconds))
        return rows

    def drop_shards(self) -> None:
        """Make the actors free this table's shards, without waiting for them."""
        for actor, _ in self.shards:
            actor.drop_shard.remote(self.table_id)


class ShardPool:
    """Owns the shard actors, and references to the blocks of every table.

    The blocks of a dropped table are kept too, since rebuilding another table may need them.
    """

    def __init__(self) -> None:
        self.actors: dict[tuple[str, int], Any] = {}  # by node ID and index within the node
        self._tables: list[tuple[RayTable, list[Any]]] = []

    def create_table(
        self, block_references: list[Any], slot_node_ids: list[str]
    ) -> tuple[RayTable, list[Any]]:
        """Return a table of the blocks, and the pending `load_shard` call of each shard.

        `slot_node_ids` has one entry per CPU in use. Blocks are assigned to shards round-robin.
        """
        locations = sorted(
            (actor_index, node_id)
            for node_id, cpu_count in Counter(slot_node_ids).items()
            for actor_index in range(math.ceil(cpu_count / CPUS_PER_SHARD))
        )
        shard_count = min(len(locations), len(block_references))
        shards = []
        for shard_index, (actor_index, node_id) in enumerate(locations[:shard_count]):
            actor = self._ensure_actor(node_id, actor_index)
            lineage = [ray.put(block_references[shard_index::shard_count])]
            shards.append((actor, lineage))
        table = RayTable(len(self._tables), shards)
        self._tables.append((table, block_references))
        load_calls = [actor.load_shard.remote(table.table_id, lineage) for actor, lineage in shards]
        return table, load_calls

    def _ensure_actor(self, node_id: str, actor_index: int) -> Any:
        """Return the handle of an actor on `node_id`, which is started on first use."""
        if (node_id, actor_index) not in self.actors:
            options: Any = {
                "num_cpus": 0,  # reserving a CPU would starve the tasks
                "memory": 2**20,  # Ray ignores the soft affinity of an actor without resources
                "max_restarts": MAX_RETRIES,
                "max_task_retries": MAX_RETRIES,
                # The affinity is soft, so that the actor can restart on another node.
                "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=True),
            }
            actor_class: Any = ray.remote(**options)(ShardActor)
            self.actors[node_id, actor_index] = actor_class.remote()
        return self.actors[node_id, actor_index]

    def release_actors(self) -> None:
        """Kill the actors and release the blocks, since Ray may outlive the engine."""
        while self.actors:
            ray.kill(self.actors.popitem()[1])
        self._tables.clear()
