"""An inverted file (IVF) index over the search embeddings (Sivic and Zisserman, 2003).

k-means defines the lists. A query probes only the list of its nearest centroid, and recall comes
from multi-assignment: each database side is stored in the lists of several centroids. A small
search has one list per direction, and so compares all embeddings. The index, and therefore the
result, depends only on the bag and the seed.
"""

from collections.abc import Callable
from math import ceil
from typing import NamedTuple

import numpy as np

from distjig.compatibility.descriptors import DescriptorTable
from distjig.compatibility.measure import CompatibilityMeasure
from distjig.core.arrays import FloatArray, IntArray, argsort_stable
from distjig.core.batching import split_batches
from distjig.core.grouping import split_by_label
from distjig.search.candidates import QueryBlock, compute_side_embeddings
from distjig.search.nearest import MAX_POINTS, find_nearest

MAX_EXACT_SEARCH_SIDES = 20_000  # per direction; above it, an index with several lists is faster
LISTS_PER_SIDE = 8  # the multi-assignment of a database side
TRAINING_SAMPLES_PER_LIST = 16
KMEANS_ITERATIONS = 3  # so few that lists stay small in dense regions of low-texture sides
# A list above this multiple of the mean size holds near-duplicates, and is split arbitrarily.
MAX_LIST_SIZE_RATIO = 6
MAX_QUERIES_PER_BLOCK = 1024

# A function with the signature of `find_nearest`.
type NearestNeighborSearch = Callable[[FloatArray, FloatArray, int], IntArray]


class IvfIndex(NamedTuple):
    """The centroids of each direction. A side's direction is its index modulo `rotation_step`.

    List `direction * lists_per_direction + i` has the centroid `centroids[direction, i]`. Its
    queries have that direction, and its database sides have the opposite one.
    """

    # (direction_count, lists_per_direction, dimension). Consecutive centroids are close.
    centroids: FloatArray
    max_list_size: int

    @property
    def list_count(self) -> int:
        """The number of lists of all directions together."""
        return int(self.centroids.shape[0] * self.centroids.shape[1])


def count_ivf_lists(side_count: int, rotation_step: int) -> int:
    """Return the number of lists per direction for a search among `side_count` sides."""
    database_size = side_count // rotation_step
    if database_size <= MAX_EXACT_SEARCH_SIDES:
        return 1
    return int(np.sqrt(database_size * LISTS_PER_SIDE / 3))


def train_ivf_index(
    side_count: int,
    rotation_step: int,
    seed: int,
    embed_sample: Callable[[IntArray], list[FloatArray]],
    search_nearest: NearestNeighborSearch = find_nearest,
) -> IvfIndex:
    """Train an index for `side_count` sides on a sample of them.

    `embed_sample` returns `compute_sample_embeddings` for ascending indices below `side_count`. It
    and `search_nearest` do the expensive work, so that a caller can distribute it.
    """
    list_count = count_ivf_lists(side_count, rotation_step)
    if list_count == 1:
        return IvfIndex(np.zeros((rotation_step, 1, 0), np.float32), MAX_POINTS)
    sample_size = min(side_count, rotation_step * list_count * TRAINING_SAMPLES_PER_LIST)
    # Stratified sampling, with one side per stratum, cannot draw a side twice.
    strata_bounds = np.arange(sample_size + 1) * side_count // sample_size
    sample = np.random.default_rng(seed).integers(strata_bounds[:-1], strata_bounds[1:])
    centroids = []
    for embeddings in embed_sample(sample):
        # Points are repeated if a direction has fewer of them than lists.
        points = np.resize(embeddings, (max(len(embeddings), list_count), embeddings.shape[1]))
        centroids.append(_sort_by_locality(_run_kmeans(points, list_count, seed, search_nearest)))
    max_list_size = MAX_LIST_SIZE_RATIO * LISTS_PER_SIDE * side_count // rotation_step // list_count
    return IvfIndex(np.stack(centroids), min(MAX_POINTS, max_list_size))


def compute_sample_embeddings(
    measure: CompatibilityMeasure, table: DescriptorTable, sample: IntArray
) -> list[FloatArray]:
    """Return, for each query direction, the database embeddings of the opposite sides in `sample`.

    A direction without such a side gets the first side of `sample`, so that none is empty.
    """
    embeddings = []
    for direction in range(table.rotation_step):
        sides = sample[(sample + 2) % table.rotation_step == direction]
        if not len(sides):
            sides = sample[:1]
        embeddings.append(compute_side_embeddings(measure, table, sides, is_query=False))
    return embeddings


def _run_kmeans(
    points: FloatArray, cluster_count: int, seed: int, search_nearest: NearestNeighborSearch
) -> FloatArray:
    """Return (cluster_count, dimension) centroids by Lloyd's algorithm. Empty ones do not move."""
    centroids = np.random.default_rng(seed).permutation(points)[:cluster_count]
    for _ in range(KMEANS_ITERATIONS):
        labels = search_nearest(points, centroids, 1)[:, 0]
        sizes = np.bincount(labels, minlength=cluster_count)[:, None]
        sums = np.column_stack([np.bincount(labels, values, cluster_count) for values in points.T])
        centroids = np.where(sizes, sums / sizes.clip(1), centroids).astype(np.float32)
    return centroids


def _sort_by_locality(points: FloatArray) -> FloatArray:
    """Order `points` by recursive median splits on the principal axis, so ranges are compact."""
    if len(points) <= LISTS_PER_SIDE:
        return points
    centered = points - points.mean(0)
    principal_axis = np.linalg.eigh(centered.T @ centered).eigenvectors[:, -1]
    halves = np.array_split(points[np.argsort(centered @ principal_axis, kind="stable")], 2)
    return np.concatenate([_sort_by_locality(half) for half in halves])


def assign_to_lists(
    measure: CompatibilityMeasure, table: DescriptorTable, sides: IntArray, index: IvfIndex
) -> IntArray:
    """Return a uint16 row for each of `sides`: the list it probes, then those that store it."""
    direction_count, lists_per_direction = index.centroids.shape[:2]
    assignment_count = min(LISTS_PER_SIDE, lists_per_direction)
    lists = np.zeros((len(sides), 1 + assignment_count), np.uint16)
    for direction, indices in enumerate(split_by_label(sides % direction_count)):
        opposite = (direction + 2) % direction_count
        lists[indices, 0] = direction * lists_per_direction
        lists[indices, 1:] = opposite * lists_per_direction
        if lists_per_direction == 1 or not len(indices):
            continue
        for batch in split_batches(indices, MAX_QUERIES_PER_BLOCK):
            queries = compute_side_embeddings(measure, table, sides[batch], is_query=True)
            database = compute_side_embeddings(measure, table, sides[batch], is_query=False)
            query_lists = find_nearest(queries, index.centroids[direction], 1)
            database_lists = find_nearest(database, index.centroids[opposite], assignment_count)
            lists[batch] += np.hstack([query_lists, database_lists]).astype(np.uint16)
    return lists


def build_query_blocks(
    sides: IntArray, lists: IntArray, list_range: range, max_list_size: int
) -> list[QueryBlock]:
    """Return blocks that contain each query of the lists in `list_range` once.

    `lists` is the result of `assign_to_lists` for `sides`. A list of more than `max_list_size`
    database sides is split into interleaved sublists, and each query probes only one of them.
    """
    queries_by_list = _group_by_list(sides, lists[:, :1], list_range)
    database_by_list = _group_by_list(sides, lists[:, 1:], list_range)
    blocks = []
    for queries, database in zip(queries_by_list, database_by_list, strict=True):
        sublist_count = max(1, ceil(len(database) / max_list_size))
        for sublist in range(min(sublist_count, len(queries))):
            sublist_queries = queries[sublist::sublist_count].copy()
            sublist_database = database[sublist::sublist_count].copy()
            block_count = ceil(len(sublist_queries) / MAX_QUERIES_PER_BLOCK)
            for batch in np.array_split(sublist_queries, block_count):
                blocks.append(QueryBlock(batch, sublist_database))
    return blocks


def _group_by_list(sides: IntArray, lists: IntArray, list_range: range) -> list[IntArray]:
    """Return, for each list in `list_range`, the `sides` whose row of `lists` contains it."""
    rows, slots = np.nonzero((lists >= list_range.start) & (lists < list_range.stop))
    list_indices = lists[rows, slots]
    order = argsort_stable(list_indices)
    return np.split(sides[rows[order]], np.searchsorted(list_indices[order], list_range[1:]))


def plan_search(
    measure: CompatibilityMeasure, table: DescriptorTable, sides: IntArray, seed: int
) -> list[QueryBlock]:
    """Index the rows `sides` of `table` in this process, and return the blocks of their search."""
    index = train_ivf_index(
        len(sides),
        table.rotation_step,
        seed,
        lambda sample: compute_sample_embeddings(measure, table, sides[sample]),
    )
    lists = assign_to_lists(measure, table, sides, index)
    return build_query_blocks(sides, lists, range(index.list_count), index.max_list_size)
