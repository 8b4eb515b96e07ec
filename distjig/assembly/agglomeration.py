"""Size-capped agglomeration of a weighted graph, in rounds as in Borůvka's algorithm."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from distjig.core.arrays import FloatArray, IntArray, argsort_stable
from distjig.kernels.jit import jit_helper, jit_kernel, to_int64


class EdgeList(NamedTuple):
    """Undirected edges with positive weights. Each array has shape (edge_count,)."""

    first: IntArray
    second: IntArray
    weight: FloatArray


class ClusterSizes(NamedTuple):
    """Two additive quantities of each cluster, shape (cluster_count,)."""

    size: IntArray  # pieces
    load: IntArray  # the quantity that `MergeRule.max_load` bounds


class MergeRule(NamedTuple):
    """The conditions under which two clusters may merge."""

    small_cluster_size: int  # a cluster with fewer pieces merges along an edge of any weight
    max_load: int  # of the merged cluster
    # Otherwise the weight must exceed this times the square root of the smaller size, which is
    # proportional to the length of a border that the two would share.
    min_weight_per_side_length: float = 0.5


def agglomerate_clusters(edges: EdgeList, clusters: ClusterSizes, rule: MergeRule) -> IntArray:
    """Return the final label of each of `clusters`, numbered from 0.

    In each round, every cluster merges along its heaviest edge that `rule` allows, and parallel
    edges are then summed. The rounds end when no merge is allowed.
    """
    relabelings = []
    while len(edges.weight):
        count = len(clusters.size)
        edges = sum_parallel_edges(edges, count)
        best_neighbor = np.full(count, -1, np.int32)
        best_weight = np.zeros(count, np.float32)
        _find_heaviest_edges(edges, clusters, rule, best_neighbor, best_weight)

        # Non-negative floats sort as their bit patterns do.
        heaviest_first = argsort_stable(-best_weight.view(np.int32))
        clusters = ClusterSizes(clusters.size.copy(), clusters.load.copy())
        parent = np.arange(count, dtype=np.int32)
        if not _merge_clusters(heaviest_first, best_neighbor, best_weight, clusters, rule, parent):
            break

        roots = np.flatnonzero(parent == np.arange(count))
        root_label = np.empty_like(parent)
        root_label[roots] = np.arange(len(roots))
        relabelings.append(root_label.take(parent))
        edges = contract_edges(edges, relabelings[-1])
        clusters = ClusterSizes(clusters.size[roots], clusters.load[roots])
    return reduce(np.take, relabelings[::-1], np.arange(len(clusters.size), dtype=np.int32))


def contract_edges(edges: EdgeList, label: IntArray) -> EdgeList:
    """Return the edges between the nodes' labels, without those that join equal labels."""
    first = label.take(edges.first)
    second = label.take(edges.second)
    kept = np.flatnonzero(first != second)
    return EdgeList(first.take(kept), second.take(kept), edges.weight.take(kept))


def sum_parallel_edges(edges: EdgeList, node_count: int) -> EdgeList:
    """Return one edge for each connected pair of nodes, with `first` < `second`, in linear time."""
    lower_node = np.minimum(edges.first, edges.second)
    bucket_end = np.cumsum(np.bincount(lower_node, minlength=node_count))
    del lower_node
    output = EdgeList(*(np.empty_like(column) for column in edges))
    edge_count = _sum_edge_weights(edges, bucket_end, np.zeros(node_count, np.float32), output)
    return EdgeList(*(column[:edge_count] for column in output))


@jit_kernel
def _sum_edge_weights(
    edges: EdgeList, bucket_bound: IntArray, accumulator: FloatArray, output: EdgeList
) -> int:
    """Sort the edges into `output` by their lower node, and sum each bucket by the higher node.

    The counting sort moves `bucket_bound` from the end of each bucket to its start.
    """
    for index in range(len(edges.weight)):
        lower = min(edges.first[index], edges.second[index])
        bucket_bound[lower] -= 1
        output.second[bucket_bound[lower]] = max(edges.first[index], edges.second[index])
        output.weight[bucket_bound[lower]] = edges.weight[index]
    edge_count = 0
    for node in range(len(bucket_bound)):
        start = bucket_bound[node]
        stop = bucket_bound[node + 1] if node + 1 < len(bucket_bound) else len(edges.weight)
        for position in range(start, stop):
            accumulator[output.second[position]] += output.weight[position]
        for position in range(start, stop):
            higher = output.second[position]
            if accumulator[higher]:
                output.first[edge_count] = node
                output.second[edge_count] = higher
                output.weight[edge_count] = accumulator[higher]
                accumulator[higher] = 0
                edge_count += 1
    return edge_count


@jit_helper
def _can_merge(
    clusters: ClusterSizes, rule: MergeRule, first: int, second: int, weight: float
) -> bool:
    size = min(clusters.size[first], clusters.size[second])
    is_heavy_enough = (
        size < rule.small_cluster_size or weight > rule.min_weight_per_side_length * np.sqrt(size)
    )
    return bool(is_heavy_enough and clusters.load[first] + clusters.load[second] <= rule.max_load)


@jit_kernel
def _find_heaviest_edges(
    edges: EdgeList,
    clusters: ClusterSizes,
    rule: MergeRule,
    best_neighbor: IntArray,
    best_weight: FloatArray,
) -> None:
    for index in range(len(edges.weight)):
        first = to_int64(edges.first[index])
        second = to_int64(edges.second[index])
        weight = edges.weight[index]
        if _can_merge(clusters, rule, first, second, weight):
            if weight > best_weight[first]:
                best_neighbor[first] = second
                best_weight[first] = weight
            if weight > best_weight[second]:
                best_neighbor[second] = first
                best_weight[second] = weight


@jit_kernel
def _merge_clusters(
    order: IntArray,
    best_neighbor: IntArray,
    best_weight: FloatArray,
    clusters: ClusterSizes,
    rule: MergeRule,
    parent: IntArray,
) -> int:
    """Run union-find along the best edges. Leave each root in `parent`, and count the merges."""
    merge_count = 0
    for cluster in order:
        if best_neighbor[cluster] < 0:
            continue
        root = _find_root(parent, cluster)
        target = _find_root(parent, to_int64(best_neighbor[cluster]))
        if root != target and _can_merge(clusters, rule, root, target, best_weight[cluster]):
            parent[root] = target
            clusters.size[target] += clusters.size[root]
            clusters.load[target] += clusters.load[root]
            merge_count += 1
    for cluster in range(len(parent)):
        parent[cluster] = _find_root(parent, cluster)
    return merge_count


@jit_helper
def _find_root(parent: IntArray, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]  # path halving
        node = parent[node]
    return node
