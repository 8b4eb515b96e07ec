"""Partitioning a bag into tasks, so that pieces that may belong together share one.

The partitions depend only on the bag, never on the workers, and so do the results.
"""

import numpy as np

from distjig.assembly.agglomeration import (
    ClusterSizes,
    EdgeList,
    MergeRule,
    agglomerate_clusters,
)
from distjig.core.arrays import IntArray
from distjig.core.geometry import get_piece, reduce_per_piece
from distjig.core.grouping import split_by_label
from distjig.kernels.jit import as_readonly, jit_kernel
from distjig.search.store import BestMatches

PARTITION_COUNT = 16  # the target, within the next limits
MIN_PARTITION_SIZES = 2048, 8192  # pieces, in a small bag and in a large one
MAX_UNMATCHED_SIDES = 24_576  # per partition; it determines the longest task of a merge stage
WORK_PER_UNMATCHED_SIDE = 4  # in units of the work per piece
SMALL_CLUSTER_SIZE = 64  # pieces; a smaller cluster follows its heaviest edge, however light
ONE_WAY_MATCH_WEIGHT = 0.25  # for a best match that need not be mutual, and so is often wrong
MIN_MATCH_PROBABILITY = 0.01  # so that flat pieces, whose candidates tie, stay with similar ones


def partition_pieces(
    best_matches: BestMatches, component: IntArray, neighbor_side: IntArray
) -> list[IntArray]:
    """Return the ascending piece indices of each partition, largest partition first.

    No label of `component` (piece_count,) is split. A task's time is proportional to its unmatched
    sides, so their number is what is bounded.
    """
    piece_count = len(component)
    min_size = int(np.clip(piece_count // PARTITION_COUNT, *MIN_PARTITION_SIZES))
    if piece_count <= 2 * min_size:
        return [np.arange(piece_count, dtype=np.int32)]

    component_size = np.bincount(component)
    roots = np.flatnonzero(component_size)
    root_label = np.zeros(piece_count, np.int32)
    root_label[roots] = np.arange(len(roots), dtype=np.int32)
    label = root_label[component]
    unmatched_count = reduce_per_piece(np.add, (neighbor_side < 0).view(np.int8))
    load = np.bincount(label, unmatched_count).astype(np.int64)
    clusters = ClusterSizes(component_size[roots], load)

    # Images first form along mutual matches alone. Otherwise a small cluster that resembles several
    # images would connect them all.
    for requires_mutual, rule in (
        (True, MergeRule(0, MAX_UNMATCHED_SIDES // 2)),
        (False, MergeRule(SMALL_CLUSTER_SIZE, MAX_UNMATCHED_SIDES)),
    ):
        merged_label = agglomerate_clusters(
            build_match_edges(best_matches, label, requires_mutual), clusters, rule
        )
        clusters = ClusterSizes(
            np.bincount(merged_label, clusters.size).astype(np.int64),
            np.bincount(merged_label, clusters.load).astype(np.int64),
        )
        label = merged_label[label]

    work = clusters.size + WORK_PER_UNMATCHED_SIDE * clusters.load
    target_size = max(min_size, get_default_partition_size(piece_count))
    return pack_into_partitions(label, target_size * work.sum() // piece_count, work)


def build_match_edges(
    best_matches: BestMatches, label: IntArray, requires_mutual: bool
) -> EdgeList:
    """Return an edge between two labels for each best match between their pieces.

    `label` has shape (piece_count,). The weight is the match's probability; with `requires_mutual`,
    the product of its probabilities from both sides.
    """
    best_partner = as_readonly(best_matches.partner)
    sides = np.empty(len(best_partner), np.int32)
    sides = sides[: _list_crossing_sides(best_partner, label, requires_mutual, sides)]
    partners = best_partner.take(sides)
    weight = best_matches.probability.take(sides).astype(np.float32)
    weight = np.maximum(weight, MIN_MATCH_PROBABILITY)
    weight *= best_matches.probability.take(partners) if requires_mutual else ONE_WAY_MATCH_WEIGHT
    return EdgeList(label.take(get_piece(sides)), label.take(get_piece(partners)), weight)


@jit_kernel
def _list_crossing_sides(
    best_partner: IntArray, label: IntArray, requires_mutual: bool, output: IntArray
) -> int:
    """Write the sides whose best partner has another label to `output`, and return their count."""
    count = 0
    for side in range(len(best_partner)):
        partner = best_partner[side]
        if partner > (side if requires_mutual else -1):  # a mutual match is listed once
            # Writing always and counting conditionally avoids an unpredictable branch.
            output[count] = side
            is_crossing = label[get_piece(partner)] != label[get_piece(side)]
            count += is_crossing & ((best_partner[partner] == side) | (not requires_mutual))
    return count


def pack_into_partitions(
    label: IntArray, target_size: int | None = None, work: IntArray | None = None
) -> list[IntArray]:
    """Pack whole labels into partitions of about `target_size`, in order of decreasing size.

    A label's size is its entry in `work` or, by default, its piece count. Pieces with the label -1
    are in no partition. Returns the ascending piece indices of each partition.
    """
    size = np.bincount(label + 1)[1:] if work is None else work
    target_size = target_size or get_default_partition_size(len(label))
    largest_first = np.argsort(-size, kind="stable")
    offset = np.cumsum(size[largest_first]) - size[largest_first]
    label_partition = np.full(len(size) + 1, -1, np.int32)
    label_partition[largest_first] = np.unique(offset // target_size, return_inverse=True)[1]
    partitions = split_by_label(label_partition[label])
    return [indices.astype(np.int32) for indices in partitions if len(indices)]


def get_default_partition_size(piece_count: int) -> int:
    """Return a size that gives enough tasks for the workers, without overloading the driver."""
    min_size = MIN_PARTITION_SIZES[0] // 4
    max_size = 2 * MIN_PARTITION_SIZES[1]
    return int(np.clip(piece_count // PARTITION_COUNT, min_size, max_size))
