"""Candidate search over the whole bag as a map-shuffle-reduce, in which no task holds all sides.

An index partition is a range of consecutive IVF lists. Map tasks assign sides to lists, and emit a
row for each side and index partition to a sharded table. Each reduce task fetches the rows of one
index partition and the descriptors of its sides, and searches its lists.
"""

from collections.abc import Iterator
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from distjig.compatibility.descriptors import DescriptorTable
from distjig.compatibility.measure import CompatibilityMeasure
from distjig.core.arrays import FloatArray, IntArray, argsort_stable
from distjig.core.batching import split_batches
from distjig.core.geometry import get_piece
from distjig.core.progress import Progress
from distjig.execution.engine import Engine, ShardedTable
from distjig.execution.shard import Rows
from distjig.search.candidates import Candidates, QueryBlock, concatenate_candidates, search_blocks
from distjig.search.ivf import (
    IvfIndex,
    assign_to_lists,
    build_query_blocks,
    compute_sample_embeddings,
    train_ivf_index,
)
from distjig.search.nearest import find_nearest
from distjig.search.store import BestMatches

QUERIES_PER_TASK_RANGE = (1024, 32_768)  # the minimum and maximum number of queries per reduce task
TARGET_TASK_COUNT = 16  # of reduce tasks, within those limits
# The mean queries of an index partition, relative to those of a task. Most partitions then need
# one task only; two tasks would fetch many descriptors twice.
PARTITION_LOAD_FACTOR = 0.8
# Task sizes while the index is trained.
EMBEDDINGS_PER_TASK = 6144
DISTANCES_PER_TASK = 2**25

# What a reduce task returns to the driver: its query sides, and their best matches.
type SearchSummary = tuple[IntArray, BestMatches]


class ShardedDescriptors(NamedTuple):
    """A handle to the descriptors of all sides."""

    measure: CompatibilityMeasure
    rotation_step: int
    table: ShardedTable  # keyed by side: descriptor and bias

    def fetch_descriptors(self, sides: IntArray) -> tuple[DescriptorTable, IntArray]:
        """Return a table with the descriptors of the ascending `sides`, and each side's row in it.

        Kernels derive a side's direction from its row, so each row is congruent to its side modulo
        `rotation_step`. The table has filler rows where that requires gaps.
        """
        _, descriptors, bias = self.table.fetch_rows(sides)
        step = self.rotation_step
        rows = np.arange(len(sides), dtype=np.int32)
        if step > 1 and (rows % step != sides % step).any():
            for direction in range(step):
                indices = np.flatnonzero(sides % step == direction)
                rows[indices] = step * np.arange(len(indices)) + direction
            source_index = np.zeros(rows.max() + 1, np.int32)
            source_index[rows] = np.arange(len(rows))
            descriptors = descriptors[source_index]
            bias = bias[source_index]
        return self.measure.make_descriptor_table(descriptors, bias, step), rows


class QuerySet(NamedTuple):
    """Sides that are both the queries and the database. Sides of one component are not paired."""

    side: IntArray  # (n,), ascending
    component: IntArray  # (n,)


class PartitionedIndex(NamedTuple):
    """An IVF index whose lists are grouped into index partitions."""

    ivf: IvfIndex
    lists_per_partition: int

    @property
    def partition_count(self) -> int:
        """The number of index partitions."""
        return ceil(self.ivf.list_count / self.lists_per_partition)

    def get_lists(self, partition: int) -> range:
        """Return the IVF lists of the index partition `partition`."""
        start = partition * self.lists_per_partition
        return range(start, min(start + self.lists_per_partition, self.ivf.list_count))


def find_candidates(
    engine: Engine,
    descriptors: ShardedDescriptors,
    piece_count: int,
    seed: int,
    progress: Progress,
    query_set: QuerySet | None = None,
) -> tuple[ShardedTable, BestMatches]:
    """Return a sharded table of `Candidates`, and their summary with shape (4 * piece_count,).

    Without `query_set`, every side is searched among the sides of all other pieces.
    """
    side_count = len(query_set.side) if query_set else 4 * piece_count
    shared_descriptors = engine.broadcast_value(descriptors)
    ivf = train_ivf_index(
        side_count,
        descriptors.rotation_step,
        seed,
        partial(_embed_sample_in_tasks, engine, shared_descriptors, query_set),
        partial(_find_nearest_in_tasks, engine),
    )
    queries_per_task = int(np.clip(ceil(side_count / TARGET_TASK_COUNT), *QUERIES_PER_TASK_RANGE))
    lists_per_partition = PARTITION_LOAD_FACTOR * ivf.list_count * queries_per_task / side_count
    index = PartitionedIndex(ivf, max(1, int(lists_per_partition)))
    shared_index = engine.broadcast_value(index)

    query_counts = np.zeros(index.partition_count, np.int64)
    map_jobs = (
        (shared_descriptors, shared_index, batch) for batch in _split_queries(side_count, query_set)
    )
    assignments = engine.map_to_table(
        _assign_to_partitions, map_jobs, lambda counts: np.add(query_counts, counts, query_counts)
    )

    best_matches = BestMatches(
        np.full(4 * piece_count, -1, np.int32),
        np.zeros(4 * piece_count, np.float16),
        np.full(4 * piece_count, -1, np.int32),
    )

    def record_summary(summary: SearchSummary) -> None:
        sides, matches = summary
        for column, values in zip(best_matches, matches, strict=True):
            column[sides] = values
        progress.advance_steps(len(sides) // 4)

    task_counts = [ceil(count / queries_per_task) for count in query_counts.tolist()]
    reduce_jobs = (
        (shared_descriptors, shared_index, assignments, partition, task_index, task_count)
        for partition, task_count in enumerate(task_counts)
        for task_index in range(task_count)
    )
    candidates = engine.map_to_table(_search_partition, reduce_jobs, record_summary)
    engine.drop_table(assignments)
    return candidates, best_matches


def _embed_sample_in_tasks(
    engine: Engine, descriptors: ShardedDescriptors, query_set: QuerySet | None, sample: IntArray
) -> list[FloatArray]:
    """Run `compute_sample_embeddings` in tasks. `sample` indexes `query_set`, or all sides."""
    sides = query_set.side[sample] if query_set else sample
    jobs = ((descriptors, batch) for batch in split_batches(sides, EMBEDDINGS_PER_TASK))
    results = engine.map_tasks(_embed_sample, jobs)
    return [np.concatenate(batches) for batches in zip(*results, strict=True)]


def _embed_sample(descriptors: ShardedDescriptors, sides: IntArray) -> list[FloatArray]:
    return compute_sample_embeddings(descriptors.measure, *descriptors.fetch_descriptors(sides))


def _find_nearest_in_tasks(
    engine: Engine, queries: FloatArray, points: FloatArray, count: int
) -> IntArray:
    batches = np.array_split(queries, 1 + len(queries) * len(points) // DISTANCES_PER_TASK)
    jobs = ((batch, points, count) for batch in batches)
    return np.concatenate(list(engine.map_tasks(find_nearest, jobs)))


def _split_queries(side_count: int, query_set: QuerySet | None) -> Iterator[QuerySet | slice]:
    """Yield the input of each map task: part of `query_set`, or a slice of all sides."""
    batch_size = (
        QUERIES_PER_TASK_RANGE[1] // 2
    )  # a map task has no fixed cost that a larger one amortizes
    for start in range(0, side_count, batch_size):
        batch = slice(start, min(start + batch_size, side_count))
        yield QuerySet(query_set.side[batch], query_set.component[batch]) if query_set else batch


def _assign_to_partitions(
    descriptors: ShardedDescriptors, index: PartitionedIndex, batch: QuerySet | slice
) -> tuple[Rows, IntArray]:
    """Return rows of (index partition, side, component, lists), and the queries per partition."""
    if isinstance(batch, slice):
        sides = np.arange(batch.start, batch.stop, dtype=np.int32)
        batch = QuerySet(sides, get_piece(sides))
    lists = assign_to_lists(
        descriptors.measure, *descriptors.fetch_descriptors(batch.side), index.ivf
    )
    partitions = np.sort(lists // np.uint16(index.lists_per_partition), 1).astype(np.int32)
    rows, slots = np.nonzero(np.diff(partitions, prepend=-1))  # each side's distinct partitions
    keys = partitions[rows, slots]
    order = argsort_stable(keys)  # a shard needs only one index entry for consecutive equal keys
    rows = rows[order]
    query_partitions = lists[:, 0] // index.lists_per_partition
    query_counts = np.bincount(query_partitions, minlength=index.partition_count)
    return (keys[order], batch.side[rows], batch.component[rows], lists[rows]), query_counts


def _search_partition(
    descriptors: ShardedDescriptors,
    index: PartitionedIndex,
    assignments: ShardedTable,
    partition: int,
    task_index: int,
    task_count: int,
) -> tuple[Rows, SearchSummary]:
    """Search one of `task_count` ranges of blocks with about equal numbers of queries."""
    _, sides, components, lists = assignments.fetch_rows(np.array([partition]))
    order = np.argsort(sides)
    members = QuerySet(sides[order], components[order])
    member_indices = np.arange(len(sides), dtype=np.int32)
    blocks = build_query_blocks(
        member_indices, lists[order], index.get_lists(partition), index.ivf.max_list_size
    )
    query_offsets = np.cumsum([0, *(len(block.queries) for block in blocks)])
    block_task = query_offsets[:-1] * task_count // query_offsets[-1]
    task_blocks = [blocks[block] for block in np.flatnonzero(block_task == task_index)]
    candidates = _fetch_and_search(descriptors, members, task_blocks)
    return candidates, (candidates.side, BestMatches.from_candidates(candidates))


def _fetch_and_search(
    descriptors: ShardedDescriptors, members: QuerySet, blocks: list[QueryBlock]
) -> Candidates:
    """Search `blocks`, which hold indices into `members`. The result has the bag's side indices."""
    if not blocks:
        return concatenate_candidates([])
    is_used = np.zeros(len(members.side), bool)
    for block in blocks:
        is_used[block.queries] = True
        is_used[block.database] = True
    table, rows = descriptors.fetch_descriptors(members.side[is_used])
    member_row = np.empty(len(is_used), np.int32)
    member_row[is_used] = rows
    # The additional last entry maps the partner -1 of an empty slot to -1.
    row_side, row_component = np.full((2, len(table.descriptors) + 1), -1, np.int32)
    row_side[rows] = members.side[is_used]
    row_component[rows] = members.component[is_used]
    row_blocks = [
        QueryBlock(member_row[queries], member_row[database]) for queries, database in blocks
    ]
    candidates = search_blocks(descriptors.measure, table, row_blocks, row_component)
    return Candidates(row_side[candidates.side], row_side[candidates.partner], candidates.score)
