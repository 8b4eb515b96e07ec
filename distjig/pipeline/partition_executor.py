"""Scatter and gather of tasks that each work on one partition of the bag."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import tee

import numpy as np

from distjig.assembly.partition import Partition
from distjig.core.arrays import Array, IntArray, view_as_items
from distjig.core.geometry import get_piece
from distjig.core.layout import Layout
from distjig.core.progress import Progress
from distjig.execution.engine import Engine, Job, ShardedTable
from distjig.search.distributed import QuerySet, ShardedDescriptors, find_candidates
from distjig.search.ivf import count_ivf_lists
from distjig.search.store import BestMatches, CompatibilityStore

# One or more arrays, each with one row per piece or one per side.
type PieceArrays = Array | Layout | Sequence[Array]


class PartitionExecutor:
    """Runs functions of a `Partition` as tasks of an engine."""

    def __init__(
        self,
        engine: Engine,
        store: CompatibilityStore,
        best_matches: BestMatches,
        progress: Progress,
    ) -> None:
        self.engine = engine
        self.store = store
        self.best_matches = best_matches
        self._shared_store = engine.broadcast_value(store)
        self._progress = progress

    @contextmanager
    def search_unmatched_sides(
        self, neighbor_side: IntArray, component: IntArray
    ) -> Iterator[tuple[ShardedTable | None, BestMatches]]:
        """Yield new candidates of the bag's unmatched sides, among those of other components.

        The table is None while most sides of a large bag are unmatched. A search of the whole bag
        would then give nearly the same partitions as the first search, at a superlinear cost, so
        each task searches its own partition instead.
        """
        store = self.store
        sides = np.flatnonzero(neighbor_side < 0).astype(np.int32)
        is_mostly_unmatched = 2 * len(sides) > len(neighbor_side)
        if is_mostly_unmatched and count_ivf_lists(len(sides), store.rotation_step) > 1:
            yield None, self.best_matches
            return
        descriptors = ShardedDescriptors(store.measure, store.rotation_step, store.descriptors)
        queries = QuerySet(sides, component[get_piece(sides)].astype(np.int32))
        table, best_matches = find_candidates(
            self.engine, descriptors, store.piece_count, store.seed, Progress(), queries
        )
        yield table, best_matches
        self.engine.drop_table(table)

    def map_partitions[Value](
        self, task: Callable[..., Value], jobs: Iterable[Job]
    ) -> Iterator[Value]:
        """Yield `task(partition, *arguments)` for each job `(piece_indices, *arguments)`."""
        engine_jobs = ((self._shared_store, task, job) for job in jobs)
        for value in self.engine.map_tasks(run_partition_task, engine_jobs):
            self._progress.advance_steps()
            yield value

    def gather_into(
        self, outputs: PieceArrays, task: Callable[..., PieceArrays], jobs: Iterable[Job]
    ) -> None:
        """Run `map_partitions`, and write each result into its partition's rows of `outputs`.

        The rows of pieces that are in no partition keep their values.
        """
        targets = [array.reshape(self.store.piece_count, -1) for array in _list_arrays(outputs)]
        submitted_jobs, finished_jobs = tee(jobs)
        results = self.map_partitions(task, submitted_jobs)
        for result, (piece_indices, *_) in zip(results, finished_jobs, strict=True):
            for target, values in zip(targets, _list_arrays(result), strict=True):
                rows = np.ascontiguousarray(values, target.dtype).reshape(len(piece_indices), -1)
                view_as_items(target)[piece_indices, 0] = view_as_items(rows)[:, 0]


def _list_arrays(arrays: PieceArrays) -> list[Array]:
    if isinstance(arrays, Layout):
        return list(vars(arrays).values())
    return [arrays] if isinstance(arrays, np.ndarray) else list(arrays)


def run_partition_task[Value](
    store: CompatibilityStore, task: Callable[..., Value], job: Job
) -> Value:
    """Run one job. It is a single argument, because Ray stores each large argument separately."""
    return task(Partition(store, job[0]), *job[1:])
