"""The input features of the confidence classifier, with one row for each side.

Each group of features is a dictionary from the feature's name to its column. The trained weights
depend on the order of the columns and on the scales inside `tanh`.
"""

from typing import NamedTuple

import numpy as np

from distjig.assembly.partition import Partition
from distjig.assembly.scoring import compute_margins, normalize_match_scores
from distjig.assembly.state import AssemblyState, get_component_sizes
from distjig.core.arrays import Array, FloatArray, IntArray
from distjig.core.geometry import (
    COL_STEP,
    ROW_STEP,
    get_direction,
    get_piece,
    reduce_per_piece,
    repeat_per_side,
    rotate_side,
)
from distjig.core.layout import Layout
from distjig.stitching.mini_assemblies import keep_confident_matches

MAX_MARGIN = 8.0  # nats; a margin of greater magnitude carries no further information

type FeatureColumns = dict[str, Array]


class SeamStats(NamedTuple):
    """The seams of a layout. All arrays have shape (side_count,)."""

    neighbor_side: IntArray
    scores: FloatArray
    margins: FloatArray

    @classmethod
    def from_layout(cls, partition: Partition, layout: Layout) -> SeamStats:
        """Score the seams of `layout`, which places the pieces of `partition`."""
        neighbor_side = layout.compute_neighbor_sides()
        scores = partition.score_matches(neighbor_side)
        margins = compute_margins(neighbor_side, scores, partition.candidates)
        return cls(neighbor_side, scores, margins)


def compute_side_features(
    partition: Partition, layout: Layout, seams: SeamStats, unplaced_fraction: float
) -> FloatArray:
    """Return the columns of `compute_feature_columns` as a (side_count, feature_count) array."""
    columns = compute_feature_columns(partition, layout, seams, unplaced_fraction)
    return np.array(list(columns.values()), np.float32).T


def compute_feature_columns(
    partition: Partition, layout: Layout, seams: SeamStats, unplaced_fraction: float
) -> FeatureColumns:
    """Return the features of each side by name, in the classifier's order.

    `layout` must hold complete puzzles. `unplaced_fraction` refers to the whole bag.
    """
    neighbor_side = seams.neighbor_side
    is_matched = neighbor_side >= 0
    confident = keep_confident_matches(neighbor_side, seams.margins)
    margins = np.where(is_matched, seams.margins.clip(-MAX_MARGIN, MAX_MARGIN), 0)
    seams = seams._replace(margins=margins)
    puzzle = np.unique(layout.puzzle, return_inverse=True)[1]
    piece_features = _compute_piece_features(layout, puzzle, confident, margins)
    return {
        "is_matched": is_matched,
        **_mask_columns(is_matched, _compute_seam_features(partition, seams)),
        **_mask_columns(is_matched, _compute_connection_features(confident, seams)),
        **_mask_columns(~is_matched, _compute_unmatched_features(partition, layout, puzzle, seams)),
        **{name: repeat_per_side(column) for name, column in piece_features.items()},
        "unplaced_fraction": np.full(len(neighbor_side), np.sqrt(unplaced_fraction)),
        **_mask_columns(~is_matched, _compute_border_prior_features(partition)),
    }


def _mask_columns(mask: Array, columns: FeatureColumns) -> FeatureColumns:
    return {name: mask * column for name, column in columns.items()}


def _compute_seam_features(partition: Partition, seams: SeamStats) -> FeatureColumns:
    """Describe each seam, its two 2 × 2 loops, and the other seams of its two pieces."""
    neighbor_side, scores, margins = seams
    candidates = partition.candidates
    is_best = candidates.partner[:, 0] == neighbor_side
    one_sided_margin = scores - np.where(is_best, candidates.score[:, 1], candidates.score[:, 0])
    normalized_score = normalize_match_scores(neighbor_side, scores, partition.background_score)
    loop_margin = _compute_loop_margins(neighbor_side, margins)
    other_margins = repeat_per_side(reduce_per_piece(np.add, margins)) - margins
    return {
        "saturated_margin": np.tanh(margins / 2),
        "margin": margins / MAX_MARGIN,
        "min_one_sided_margin": np.tanh(
            np.minimum(one_sided_margin, one_sided_margin[neighbor_side]) / 3
        ),
        "score": np.tanh(scores / 12),
        "normalized_score": np.tanh(normalized_score / MAX_MARGIN),
        "min_loop_margin": np.tanh(np.minimum(loop_margin, loop_margin[neighbor_side]) / 4),
        "max_loop_margin": np.tanh(np.maximum(loop_margin, loop_margin[neighbor_side]) / 4),
        "min_other_margins": np.tanh(
            np.minimum(other_margins, other_margins[neighbor_side]) / MAX_MARGIN
        ),
        "max_other_margins": np.tanh(
            np.maximum(other_margins, other_margins[neighbor_side]) / MAX_MARGIN
        ),
    }


def _compute_loop_margins(neighbor_side: IntArray, margins: FloatArray) -> FloatArray:
    """Return the minimum margin of the other three seams at each side's clockwise corner.

    It is 0 if they close no 2 × 2 loop.
    """
    first = rotate_side(np.arange(len(neighbor_side)), 1)
    second = np.where(neighbor_side[first] >= 0, rotate_side(neighbor_side[first], 1), -1)
    third = rotate_side(neighbor_side, 3)
    min_margin = np.minimum(np.minimum(margins[first], margins[second]), margins[third])
    return np.where((second >= 0) & (neighbor_side[second] >= 0), min_margin, 0)


def _compute_connection_features(confident: AssemblyState, seams: SeamStats) -> FeatureColumns:
    """Describe all seams between two confident components, which are right or wrong together."""
    neighbor_side, _, margins = seams
    side_count = len(neighbor_side)
    component = repeat_per_side(confident.component).astype(np.int64)
    component_size = repeat_per_side(get_component_sizes(confident))
    is_internal = component == component[neighbor_side]
    crossing = np.flatnonzero((neighbor_side >= 0) & ~is_internal)
    pair_key = component[crossing] * side_count + component[neighbor_side[crossing]]
    connection = np.unique(pair_key, return_inverse=True)[1]
    total_margin, mean_margin = np.zeros((2, side_count))
    total_margin[crossing] = np.bincount(connection, margins[crossing])[connection]
    mean_margin[crossing] = total_margin[crossing] / np.bincount(connection)[connection]
    smaller_size = np.minimum(component_size, component_size[neighbor_side])
    return {
        "is_within_component": is_internal,
        "smaller_component_size": np.tanh(np.log(smaller_size) / 4),
        "connection_total_margin": np.tanh(total_margin / 12),
        "connection_mean_margin": np.tanh(mean_margin / 2),
    }


def _compute_unmatched_features(
    partition: Partition, layout: Layout, puzzle: IntArray, seams: SeamStats
) -> FeatureColumns:
    """Describe how much each side's best candidate prefers it, and the border that it lies on."""
    best_side = partition.candidates.partner[:, 0]
    best_score = partition.candidates.score[:, 0]
    # The current seam of a candidate outside the partition is unknown; assume 1 nat less.
    current_score = np.where(best_side < 0, best_score - 1, seams.scores[best_side])
    regret = np.tanh((best_score - np.maximum(current_score, partition.background_score)) / 3)

    side = np.arange(len(best_side))
    piece = get_piece(side)
    direction = get_direction(side, layout.quarter_turns[piece])
    row = layout.row[piece] + np.take(ROW_STEP, direction)
    col = layout.col[piece] + np.take(COL_STEP, direction)
    row_count, col_count = layout.compute_shapes()[layout.puzzle[piece]].T
    is_on_border = (row < 0) | (col < 0) | (row >= row_count) | (col >= col_count)
    border = 4 * puzzle[piece] + direction
    border_side_count = np.bincount(border, is_on_border)[border]
    border_regret = np.bincount(border, is_on_border * regret)[border]
    border_length = np.where(direction % 2, row_count, col_count)
    return {
        "best_candidate_regret": regret,
        "best_candidate_score": np.tanh(best_score / 6),
        "is_on_border": is_on_border,
        "border_mean_regret": is_on_border * border_regret / border_side_count.clip(1),
        "border_occupancy": is_on_border * border_side_count / border_length,
    }


def _compute_border_prior_features(partition: Partition) -> FeatureColumns:
    """Describe the prior of an image border: lower if textureless, higher at a strip's end."""
    background_score = np.tanh(partition.background_score / 6)
    piece_width, piece_height = partition.measure.side_lengths
    sign = np.resize([1, -1], len(background_score))
    return {
        "background_score": background_score,
        "side_length_ratio": np.tanh(np.log(piece_width / piece_height)) * sign,
    }


def _compute_piece_features(
    layout: Layout, puzzle: IntArray, confident: AssemblyState, margins: FloatArray
) -> FeatureColumns:
    """Describe each piece's seams, component and puzzle. Columns have shape (piece_count,)."""
    puzzle_size = np.bincount(puzzle)
    component_size = get_component_sizes(confident)
    total_margin = reduce_per_piece(np.add, margins)
    largest_component_size = np.zeros(len(puzzle_size), component_size.dtype)
    np.maximum.at(largest_component_size, puzzle, component_size)
    mean_total_margin = np.bincount(puzzle, total_margin) / puzzle_size
    hole_fraction = 1 - puzzle_size[puzzle] / layout.compute_shapes().prod(1)[layout.puzzle]
    return {
        "piece_total_margin": np.tanh(total_margin / 12),
        "component_size": np.tanh(np.log(component_size) / 4),
        "component_fraction": component_size / puzzle_size[puzzle],
        "largest_component_fraction": (largest_component_size / puzzle_size)[puzzle],
        "puzzle_mean_margin": mean_total_margin[puzzle] / (2 * MAX_MARGIN),
        "puzzle_hole_fraction": np.sqrt(hole_fraction),
        "puzzle_size": np.tanh(np.log(puzzle_size) / 4)[puzzle],
    }
