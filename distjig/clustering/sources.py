"""Agglomerative hierarchical clustering of the components into their source images.

From the smallest component to the largest, each one's cluster is merged into a larger cluster, its
target, unless a classifier predicts from its boundary and its edges that it is a source.

The target is the cluster that the mini-assemblies overlap most, and such an overlap is evidence
against a separate source. Without an overlap, it is the cluster with the most affinity: the count
of sides whose best false match lies there. Those mostly come from a side's own image, since they
share its colors, grain and compression.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distjig.assembly.agglomeration import (
    ClusterSizes,
    EdgeList,
    MergeRule,
    agglomerate_clusters,
    contract_edges,
    sum_parallel_edges,
)
from distjig.assembly.partitioning import build_match_edges
from distjig.assembly.state import AssemblyState
from distjig.clustering.boundaries import BoundaryEstimate
from distjig.clustering.boundary_stats import (
    BoundaryStats,
    compute_boundary_stats,
    estimate_hole_fraction,
)
from distjig.clustering.component_overlap import build_overlap_edges
from distjig.clustering.source_features import (
    MIN_SOURCE_SIZE,
    SIZE_FEATURE_COUNT,
    EdgeWeights,
    MergeCandidates,
    SourceFeatures,
)
from distjig.config.options import Options
from distjig.core.arrays import FloatArray, IntArray
from distjig.core.geometry import get_piece
from distjig.core.grouping import argmin_by_label
from distjig.models.binary_classifiers import predict_logits
from distjig.search.store import BestMatches
from distjig.stitching.mini_assemblies import MiniAssemblies

LARGE_CLUSTER_SIZE = 1000  # pieces
MAX_MISSING_FRACTION = 0.5
# The evidence that an overlap gives for a common source. It is finite, because mini-assemblies also
# connect images with similar borders, which the shift test separates and the classifier recognizes.
OVERLAP_LOG_ODDS = 2.0
# Levels per doubling of the component size. Large components get narrow levels, so that two parts
# of one image are rarely classified at the same level, where neither would see the other's merge.
LEVELS_PER_OCTAVE = 2
LARGE_LEVELS_PER_OCTAVE = 8

# From the main components of clusters, and one row of features each, to their source logits.
SourceClassifier = Callable[[IntArray, FloatArray], FloatArray]


def predict_source_logits(components: IntArray, features: FloatArray) -> FloatArray:
    """Return the log-odds that each cluster is a source, and not a part of its target.

    Large clusters are rare in training, so a network would overfit them. Their model is linear,
    and has enough evidence without the prior on sizes.
    """
    is_large = features[:, 0] > np.log(LARGE_CLUSTER_SIZE)
    large_logits = predict_logits("large_source", features[:, SIZE_FEATURE_COUNT:])
    return np.where(is_large, large_logits, predict_logits("source", features))


class SourceClusters(NamedTuple):
    """One value per component, in the order of `ComponentGraph`."""

    logit: FloatArray  # log-odds that it is the main component of a source
    main_component: IntArray  # of its source, or -1 if it has none


class ComponentGraph:
    """The components, numbered in descending order of size, and the edges between them."""

    def __init__(
        self,
        state: AssemblyState,
        boundary: BoundaryEstimate,
        best_matches: BestMatches,
        mini_assemblies: MiniAssemblies,
        options: Options,
        aspect: float,
    ) -> None:
        """`aspect` is a piece's height divided by its width."""
        count = np.count_nonzero(state.component_size)
        # The identifier in `state` of each component.
        self.root_piece = np.argsort(-state.component_size, kind="stable")[:count]
        component_index = np.empty(len(state.component_size), np.int32)
        component_index[self.root_piece] = np.arange(count)
        self.label = component_index[state.component]  # (piece_count,)
        self.boundary_stats = compute_boundary_stats(
            state, self.label, boundary.interior_probability
        )
        self.missing_fraction = _estimate_missing_fraction(state, self.boundary_stats)
        self.overlap_edges = build_overlap_edges(
            mini_assemblies, self.label, options.clustering, options.constants
        )
        self._affinity_edges = _build_affinity_edges(state.neighbor_side, best_matches, self.label)
        self._buddy_edges = sum_parallel_edges(
            build_match_edges(best_matches, self.label, True), len(self.root_piece)
        )
        self._features = SourceFeatures(
            self.boundary_stats, self.label, boundary.is_core, self.missing_fraction, aspect
        )

    def cluster_sources(
        self, classifier: SourceClassifier, overlap_log_odds: float = 0.0
    ) -> SourceClusters:
        """Merge the clusters level by level, in ascending order of their main components' sizes.

        `overlap_log_odds` is subtracted from the logit of a cluster that overlaps its target. The
        largest component is always a source. Time is about linear in the number of edges.
        """
        size = self.boundary_stats.size
        openness = self.boundary_stats.openness
        count = len(size)
        main_component = self._cluster_small_components()
        logit = np.full(count, -np.inf)
        edge_lists = [self.overlap_edges, self._affinity_edges, self._buddy_edges]
        resolution = np.where(size > LARGE_CLUSTER_SIZE, LARGE_LEVELS_PER_OCTAVE, LEVELS_PER_OCTAVE)
        level = np.floor(resolution * np.log2(size)).astype(int)
        for current_level in np.unique(level).tolist():
            edge_lists = [
                sum_parallel_edges(contract_edges(edges, main_component), count)
                for edges in edge_lists
            ]
            overlap_edges, affinity_edges, buddy_edges = edge_lists
            overlap_target = _select_targets(overlap_edges, openness)
            has_overlap = overlap_target >= 0
            target = np.where(
                has_overlap, overlap_target, _select_targets(affinity_edges, openness)
            )
            components = np.flatnonzero((level == current_level) & (size >= MIN_SOURCE_SIZE))
            candidates = MergeCandidates(
                components,
                target[components].clip(0),
                _sum_edge_weights(affinity_edges, target, components),
                _sum_edge_weights(buddy_edges, target, components),
            )
            cluster_size = np.bincount(main_component, size, count)
            columns = self._features.compute_features(candidates, cluster_size)
            features = np.column_stack(list(columns.values())).astype(np.float32)
            logit[components] = classifier(components, features)
            logit[components] -= overlap_log_odds * has_overlap[components]
            logit[0] = np.inf
            is_merged = (level <= current_level) & (logit <= 0) & (target >= 0)
            parent = np.where(is_merged, target, np.arange(count)).astype(np.int32)
            main_component = _find_roots(parent)[main_component]
        return SourceClusters(logit, np.where(logit[main_component] > 0, main_component, -1))

    def cluster_around_sources(self, sources: IntArray) -> SourceClusters:
        """Return the clusters whose main components are `sources`, with infinite logits."""
        clusters = self.cluster_sources(
            lambda components, _: np.where(np.isin(components, sources), np.inf, -np.inf)
        )
        # Components below `MIN_SOURCE_SIZE` never reach the classifier.
        clusters.logit[sources] = np.inf
        clusters.main_component[sources] = sources
        return clusters

    def _cluster_small_components(self) -> IntArray:
        """Return each component's main component, after merging those too small to be sources."""
        size = self.boundary_stats.size
        only_small = MergeRule(MIN_SOURCE_SIZE, 2**62, np.inf)
        cluster = agglomerate_clusters(self._affinity_edges, ClusterSizes(size, size), only_small)
        _, largest_member = np.unique(cluster, return_index=True)
        return largest_member[cluster].astype(np.int32)


def _estimate_missing_fraction(state: AssemblyState, stats: BoundaryStats) -> float:
    """Return the greater of two estimates of the fraction of source pieces that the bag lacks.

    Holes underestimate it if very many pieces are missing, since few cells are then surrounded.
    Sides without a candidate underestimate it for eroded pieces, which all have plausible ones.
    """
    is_large = stats.size >= MIN_SOURCE_SIZE
    side_count = max(4 * stats.size[is_large].sum(), 1)
    side_estimate = float(stats.missing_neighbor_count[is_large].sum() / side_count)
    return min(max(side_estimate, estimate_hole_fraction(state)), MAX_MISSING_FRACTION)


def _build_affinity_edges(
    neighbor_side: IntArray, best_matches: BestMatches, label: IntArray
) -> EdgeList:
    """Return a unit edge per side: to its best candidate if unmatched, or else to its second."""
    edge_lists = []
    for side_offset in range(4):  # one side of each piece at a time, for a quarter of the memory
        sides = slice(side_offset, None, 4)
        partner = np.where(
            neighbor_side[sides] < 0,
            best_matches.partner[sides],
            best_matches.second_partner[sides],
        )
        partner_label = label.take(get_piece(partner))
        crossing = np.flatnonzero((partner_label != label) & (partner >= 0))
        weight = np.ones(len(crossing), np.float32)
        edges = EdgeList(label[crossing], partner_label[crossing], weight)
        edge_lists.append(sum_parallel_edges(edges, label.max() + 1))
    return EdgeList(*map(np.concatenate, zip(*edge_lists, strict=True)))


def _select_targets(edges: EdgeList, openness: FloatArray) -> IntArray:
    """Return the larger cluster with the most weight times openness for each cluster, or -1.

    In each edge, `first` is the lower index, and so has the larger main component.
    """
    best = argmin_by_label(edges.second, -edges.weight * openness[edges.first])
    target = np.full(len(openness), -1)
    target[edges.second[best]] = edges.first[best]
    return target


def _sum_edge_weights(edges: EdgeList, target: IntArray, components: IntArray) -> EdgeWeights:
    """Return the weights of the edges of the clusters whose main components are `components`."""
    count = len(target)
    is_to_target = target[edges.second] == edges.first
    to_target = np.bincount(edges.second, is_to_target * edges.weight, count)
    to_smaller = np.bincount(edges.first, edges.weight, count)
    to_larger = np.bincount(edges.second, edges.weight, count)
    return EdgeWeights(to_target[components], to_smaller[components] + to_larger[components])


def _find_roots(parent: IntArray) -> IntArray:
    """Return the root of each node in a forest, by pointer jumping."""
    while (parent != parent[parent]).any():
        parent = parent[parent]
    return parent
