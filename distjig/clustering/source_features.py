"""The input features of the source classifier.

A row describes a cluster, named by its main component, and its target: the larger cluster that it
would be merged into. The fitted weights depend on the order and the definition of the columns.
"""

from typing import NamedTuple

import numpy as np

from distjig.clustering.boundary_stats import BoundaryStats
from distjig.core.arrays import BoolArray, FloatArray, IntArray

SIZE_FEATURE_COUNT = 8  # the leading columns, which encode a prior on the sizes of sources
MIN_SOURCE_SIZE = 4  # pieces
TYPICAL_SOURCE_SIZE = 403  # pieces
PEER_COUNT = 8  # the largest clusters, whose sizes a cluster's size is compared with
ABSENT_PEER_SIZE = 0.01  # pieces; keeps the logarithms finite
TARGET_SHAPE_FEATURES = (
    "min_closed_fraction",
    "mean_closed_fraction",
    "fill_fraction",
    "pending_match_density",
)

type Features = dict[str, FloatArray]  # named columns, in order


class EdgeWeights(NamedTuple):
    """The summed weights of one kind of edge, with one value per cluster."""

    to_target: FloatArray
    total: FloatArray  # to all other clusters


class MergeCandidates(NamedTuple):
    """The clusters to classify, each with its target."""

    component: IntArray
    target: IntArray
    affinity: EdgeWeights
    best_buddies: EdgeWeights


class SourceFeatures:
    """Computes the features of clusters of one bag's components."""

    def __init__(
        self,
        stats: BoundaryStats,
        label: IntArray,
        is_core: BoolArray,
        missing_fraction: float,
        aspect: float,
    ) -> None:
        """`label` and `is_core` have shape (piece_count,). `aspect` is a piece's height / width."""
        self._stats = stats
        self._missing_fraction = missing_fraction
        self._border_length = (stats.closed_fraction * stats.edge_length).sum(1)
        self._shape_features = _compute_shape_features(stats, np.bincount(label, is_core), aspect)

    def compute_features(self, candidates: MergeCandidates, cluster_size: FloatArray) -> Features:
        """Return one value per candidate of each feature.

        `cluster_size` is the piece count of each component's cluster, or 0 if it has been merged.
        """
        shape = self._shape_features
        return {
            **_compute_size_features(candidates, cluster_size),
            **self._compute_merge_features(candidates, cluster_size),
            **self._compute_bag_features(len(candidates.component)),
            **{name: values[candidates.component] for name, values in shape.items()},
            **{f"target_{name}": shape[name][candidates.target] for name in TARGET_SHAPE_FEATURES},
        }

    def _compute_merge_features(
        self, candidates: MergeCandidates, cluster_size: FloatArray
    ) -> Features:
        """Describe how strongly a cluster is connected to its target, and how well it fits in."""
        component, target, affinity, best_buddies = candidates
        size = cluster_size[component]
        target_size = cluster_size[target]
        merged_size = size + target_size
        present_fraction = 1 - self._missing_fraction
        box_area = self._stats.extent.prod(1)
        capacity = box_area[target] * present_fraction
        border = self._border_length[component]
        target_border = self._border_length[target]
        return {
            "size_over_main_component": np.log(size / self._stats.size[component]),
            "size_over_box_area": np.log(size / box_area[component]),
            "target_affinity": np.log(affinity.to_target / size + 0.01),
            "total_affinity": np.log(affinity.total / size + 0.01),
            # Parts of one image share a boundary, whose length grows as the root of their size.
            "target_best_buddies": np.log(best_buddies.to_target / np.sqrt(size) + 0.02),
            "total_best_buddies": np.log(best_buddies.total / np.sqrt(size) + 0.02),
            "size_over_target": np.log(size / target_size).clip(-6),
            "merged_size_over_capacity": np.log(merged_size / capacity).clip(-2, 2),
            "free_capacity": np.tanh((capacity - target_size) / size),
            "border_ratio": _compute_border_ratio(border, size * present_fraction),
            "target_border_ratio": _compute_border_ratio(
                target_border, target_size * present_fraction
            ),
            "merged_border_ratio": _compute_border_ratio(
                border + target_border, merged_size * present_fraction
            ),
        }

    def _compute_bag_features(self, row_count: int) -> Features:
        """Describe how damaged and how fragmented the bag is. All rows are equal."""
        size = self._stats.size
        values = {
            "root_missing_fraction": np.sqrt(self._missing_fraction),
            "bag_fill_fraction": np.average(self._stats.fill_fraction, weights=size**1.5),
            "small_component_fraction": size[size < MIN_SOURCE_SIZE].sum() / size.sum(),
        }
        return {name: np.full(row_count, value) for name, value in values.items()}


def _compute_size_features(candidates: MergeCandidates, cluster_size: FloatArray) -> Features:
    """Compare the sizes with those of other clusters, since a bag's images often have one size."""
    component, target, affinity, _ = candidates
    size = cluster_size[component]
    target_size = cluster_size[target]
    merged_size = size + target_size
    largest = np.argsort(-cluster_size, kind="stable")[:PEER_COUNT]
    # Shape (candidate_count, PEER_COUNT). Peers exclude the cluster; bystanders its target too.
    peer_sizes = np.where(largest != component[:, None], cluster_size[largest], 0)
    peer_sizes = peer_sizes.clip(ABSENT_PEER_SIZE)
    bystander_sizes = np.where(largest != target[:, None], peer_sizes, ABSENT_PEER_SIZE)
    max_bystander_size = bystander_sizes.max(1)
    log_affinity = np.log(affinity.to_target / size + 0.01)
    return {
        "log_size": np.log(size),
        # A small image has few similar sides of its own, so low affinity is weak evidence.
        "size_affinity_interaction": np.log(size / TYPICAL_SOURCE_SIZE) * log_affinity,
        "target_size_over_bag": np.log(target_size / cluster_size.sum()).clip(-4),
        "size_over_bystander": np.log(size / max_bystander_size).clip(-3, 3),
        "merged_size_over_bystander": np.log(merged_size / max_bystander_size).clip(-1, 3),
        "size_distance": _compute_size_distance(size, peer_sizes),
        "target_size_distance": _compute_size_distance(target_size, bystander_sizes),
        "merged_size_distance": _compute_size_distance(merged_size, bystander_sizes),
    }


def _compute_shape_features(stats: BoundaryStats, core_size: FloatArray, aspect: float) -> Features:
    """Describe how much each component alone looks like a complete image."""
    sorted_closed_fraction = np.sort(stats.closed_fraction, 1)
    perimeter = 2 * stats.extent.sum(1)
    return {
        "min_closed_fraction": sorted_closed_fraction[:, 0],
        "second_closed_fraction": sorted_closed_fraction[:, 1],
        "mean_closed_fraction": stats.closed_fraction.mean(1),
        "min_straight_fraction": stats.straight_fraction.min(1),
        "mean_straight_fraction": stats.straight_fraction.mean(1),
        "fill_fraction": stats.fill_fraction,
        "core_fraction": core_size / stats.size,
        "pending_match_density": np.log1p(stats.pending_match_count / perimeter),
        "missing_neighbor_density": np.log1p(stats.missing_neighbor_count / perimeter),
        "component_size": np.tanh(np.log(stats.size) / 4),
        "elongation": np.abs(np.log(stats.extent[:, 0] / stats.extent[:, 1] * aspect)),
        "size_over_largest": np.log(stats.size / stats.size[0]).clip(-6),
    }


def _compute_size_distance(size: FloatArray, other_sizes: FloatArray) -> FloatArray:
    """Return the root of the log-ratio to the nearest size in each row, clipped to 1."""
    distance: FloatArray = np.abs(np.log(size[:, None] / other_sizes)).min(1).clip(max=1)
    return np.sqrt(distance)


def _compute_border_ratio(border_length: FloatArray, area: FloatArray) -> FloatArray:
    """Return the log-ratio of `border_length` to the perimeter of a square of `area` cells."""
    ratio: FloatArray = np.log(border_length / (4 * np.sqrt(area)) + 0.05)
    return ratio
