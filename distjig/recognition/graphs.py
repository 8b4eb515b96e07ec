"""Connected components, and the two-coloring that best satisfies signed edges."""

import numpy as np

from distjig.core.arrays import BoolArray, FloatArray, IntArray
from distjig.core.grouping import argmin_by_label


def label_connected_components(node_count: int, first: IntArray, second: IntArray) -> IntArray:
    """Return a component label for each node of the graph with the edges (`first`, `second`)."""
    # Imported here, because SciPy is slow to import and most bags do not need it.
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(first), bool), (first, second)), (node_count, node_count))
    labels: IntArray = csgraph.connected_components(graph, directed=False)[1]
    return labels.astype(np.int64)


def synchronize_signs(
    node_count: int, first: IntArray, second: IntArray, weight: FloatArray
) -> BoolArray:
    """Return whether each node's sign is opposite to that of the last node, the reference.

    A positive `weight` asks for equal signs, and a negative one for opposite signs. As in Borůvka's
    algorithm, each cluster joins the one to which the sum of its edges has the greatest magnitude.
    The reference's cluster does not choose, so its weak edges decide only what nothing else does.
    """
    cluster = np.arange(node_count)
    is_flipped = np.zeros(node_count, bool)
    while True:
        cluster_count = int(cluster.max()) + 1
        keys = np.minimum(first, second).astype(np.int64) * cluster_count
        keys, labels = np.unique(keys + np.maximum(first, second), return_inverse=True)
        weight = np.bincount(labels, weight)
        first, second = np.divmod(keys, cluster_count)
        is_crossing = (first != second) & (weight != 0)
        if not is_crossing.any():
            is_flipped[cluster == cluster[-1]] ^= is_flipped[-1]
            return is_flipped
        first = first[is_crossing]
        second = second[is_crossing]
        weight = weight[is_crossing]

        # Ties go to the lowest edge index from both ends, so the chosen edges form a forest.
        endpoints = np.column_stack([first, second]).ravel()
        choices = argmin_by_label(endpoints, -np.abs(weight).repeat(2))
        chosen = choices[endpoints[choices] != cluster[-1]] // 2
        # In the double cover, node `2 * c + 1` is cluster `c` with its signs flipped.
        starts = 2 * first[chosen]
        ends = 2 * second[chosen] + (weight[chosen] < 0)
        cover_labels = label_connected_components(
            2 * cluster_count, np.append(starts, starts ^ 1), np.append(ends, ends ^ 1)
        ).reshape(-1, 2)
        needs_flip = cover_labels[:, 0] > cover_labels[:, 1]
        merged_cluster = np.unique(cover_labels.min(1), return_inverse=True)[1]
        is_flipped ^= needs_flip[cluster]
        cluster = merged_cluster[cluster]
        weight = np.where(needs_flip[first] != needs_flip[second], -weight, weight)
        first = merged_cluster[first]
        second = merged_cluster[second]
