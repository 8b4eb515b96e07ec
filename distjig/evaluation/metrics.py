"""Accuracy metrics of a predicted layout, as `docs/metrics.md` defines them.

Direct and neighbor accuracy are from Cho et al. (2010), and EDAS, SEDAS and ENAS from Hammoudeh and
Pollett (2017). A "puzzle" of the truth is a source image. All take O(n log n) time for n pieces.

A predicted layout mirrors no piece: `TruthLayout.mirror_pieces` moves its mirroring to the truth.
"""

from typing import NamedTuple

import numpy as np

from distjig.core.arrays import Array, BoolArray, IntArray
from distjig.core.grouping import argmin_by_label
from distjig.core.layout import MAX_GRID_EXTENT, Layout, rotate_cells
from distjig.core.truth_layout import TruthLayout

# The classes of `classify_placements`.
CORRECT, WRONG_CELL, WRONG_ROTATION, WRONG_PUZZLE = range(4)

# Two nonnegative indices are packed into one int64, so that `np.unique` can count their pairs.
_INDEX_BITS = 32
_SYMMETRY_COUNT = 8  # four rotations, with and without mirroring


class _Overlaps(NamedTuple):
    """The pairs of a source image and a predicted puzzle that have pieces in common."""

    image: IntArray  # shape (pair_count,)
    puzzle: IntArray  # shape (pair_count,)
    union_size: IntArray  # shape (pair_count,): the pieces in the image, the puzzle or both
    pair_index: IntArray  # shape (placed_count,): the pair of each placed piece


class _Displacements(NamedTuple):
    """The errors of the placed pieces. Every array has shape (placed_count,)."""

    # The symmetry of its puzzle that restores the piece: a left-right mirroring, then a rotation.
    is_mirrored: BoolArray
    quarter_turns: IntArray
    # After that symmetry, its cell in the puzzle's bounding box minus its true cell.
    row_offset: IntArray
    col_offset: IntArray
    is_valid_origin: BoolArray  # whether SEDAS may shift the origin by these offsets

    @property
    def symmetry(self) -> IntArray:
        """The index of each piece's symmetry, below `_SYMMETRY_COUNT`."""
        symmetry: IntArray = self.quarter_turns + 4 * self.is_mirrored
        return symmetry


def compute_image_metrics(truth: Layout, predicted: Layout) -> dict[str, Array]:
    """Return each source image's metrics, as arrays of shape (image_count,).

    Each metric is the maximum over the predicted puzzles. `puzzle` is the one with the best ENAS,
    or -1 if no piece of the image is placed.
    """
    truth = TruthLayout.from_layout(truth)
    overlaps = _find_overlaps(truth, predicted)
    is_counted = ~truth.is_surplus[predicted.puzzle >= 0]
    pair_count = len(overlaps.image)
    image_sizes = truth.count_pieces()
    displacements = _compute_displacements(truth, predicted)
    _, _, row_offset, col_offset, is_valid_origin = displacements
    # One integer for each transform. Only those with nonnegative offsets are used.
    transform = (row_offset << 24 | col_offset) * _SYMMETRY_COUNT + displacements.symmetry

    def count_aligned_pieces(is_selected: BoolArray) -> IntArray:
        is_selected = is_selected & is_counted
        pair_index = overlaps.pair_index[is_selected]
        return _count_most_frequent(pair_index, transform[is_selected], pair_count)

    direct_count = count_aligned_pieces((row_offset == 0) & (col_offset == 0))
    is_correct_side = truth.find_correct_sides(predicted.compute_neighbor_sides())
    correct_sides_per_piece = (
        is_correct_side.reshape(-1, 4).sum(1)[predicted.puzzle >= 0] * is_counted
    )
    correct_side_count = np.bincount(overlaps.pair_index, correct_sides_per_piece, pair_count)
    pair_metrics = {
        "direct": direct_count / image_sizes[overlaps.image],
        "edas": direct_count / overlaps.union_size,
        "sedas": count_aligned_pieces(is_valid_origin) / overlaps.union_size,
        "enas": correct_side_count / (4 * overlaps.union_size),
    }

    metrics = {"pieces": image_sizes, "puzzle": np.full(len(image_sizes), -1)}
    best_pairs = argmin_by_label(overlaps.image, -pair_metrics["enas"])
    metrics["puzzle"][overlaps.image[best_pairs]] = overlaps.puzzle[best_pairs]
    for name, values in pair_metrics.items():
        metrics[name] = np.zeros(len(image_sizes))
        np.maximum.at(metrics[name], overlaps.image, values)
    return {**metrics, "perfect": metrics["sedas"] == 1}


def compute_bag_metrics(
    truth: Layout, predicted: Layout, source_count: int | None = None
) -> dict[str, float | int]:
    """Return the recall (`neighbour`) and precision of the seams, and the bag's counts.

    `source_count` is the solver's estimate of the image count; by default, its puzzle count.
    """
    truth = TruthLayout.from_layout(truth)
    true_neighbor_side = truth.compute_neighbor_sides()
    neighbor_side = predicted.compute_neighbor_sides()
    has_true_neighbor = true_neighbor_side >= 0
    is_correct_side = truth.find_correct_sides(neighbor_side)
    correct_count = int((is_correct_side & has_true_neighbor).sum())
    image_count = int(np.count_nonzero(truth.count_pieces()))
    puzzle_count = int(np.count_nonzero(predicted.count_pieces()))
    if source_count is None:
        source_count = puzzle_count
    return {
        "neighbour": correct_count / max(int(has_true_neighbor.sum()), 1),
        "precision": correct_count / max(int((neighbor_side >= 0).sum()), 1),
        "pictures": image_count,
        "puzzles": puzzle_count,
        "count_error": source_count - image_count,
        "leftovers": int(((predicted.puzzle < 0) & ~truth.is_surplus).sum()),
    }


def compute_buddy_metrics(
    truth: Layout, buddy_side: IntArray | None
) -> dict[str, float | int | None]:
    """Return the fraction of sides that have a best buddy, and the counts of wrong buddies.

    `buddy_side` has shape (side_count,), with -1 for no best buddy. If it is None, as for an
    external solver, so are the metrics.
    """
    if buddy_side is None:
        return dict.fromkeys(["buddy_density", "wrong_interior_buddies", "wrong_border_buddies"])
    true_neighbor_side = truth.compute_neighbor_sides()
    is_wrong = (buddy_side >= 0) & (buddy_side != true_neighbor_side)
    return {
        "buddy_density": float((buddy_side >= 0).mean()),
        "wrong_interior_buddies": int((is_wrong & (true_neighbor_side >= 0)).sum()),
        "wrong_border_buddies": int((is_wrong & (true_neighbor_side < 0)).sum()),
    }


def classify_placements(truth: Layout, predicted: Layout) -> IntArray:
    """Return each piece's class, such as WRONG_CELL, or -1 if unplaced; shape (piece_count,).

    Each puzzle is aligned to the image, symmetry and offset on which most of its pieces agree.
    """
    truth = TruthLayout.from_layout(truth)
    is_placed = predicted.puzzle >= 0
    puzzle = predicted.puzzle[is_placed]
    image = truth.puzzle[is_placed]
    displacements = _compute_displacements(truth, predicted)
    is_mirrored, quarter_turns, row_offset, col_offset, _ = displacements
    symmetry = displacements.symmetry
    transform = (row_offset * 4 * MAX_GRID_EXTENT + col_offset) * _SYMMETRY_COUNT + symmetry
    pair_index = _find_overlaps(truth, predicted).pair_index
    _, first_pieces, vote_counts = np.unique(
        _pack_with_value_ranks(pair_index, transform), return_index=True, return_counts=True
    )
    # For each piece, the index of a piece that has the winning alignment of their puzzle.
    anchor = first_pieces[argmin_by_label(puzzle[first_pieces], -vote_counts)][puzzle]

    row = predicted.row[is_placed]
    col = predicted.col[is_placed]
    true_row = truth.row[is_placed]
    true_col = truth.col[is_placed]
    col = np.where(is_mirrored[anchor], -col, col)
    relative_row, relative_col = rotate_cells(
        row - row[anchor], col - col[anchor], quarter_turns[anchor]
    )
    is_wrong_row = relative_row != true_row - true_row[anchor]
    is_wrong_col = relative_col != true_col - true_col[anchor]
    is_wrong_rotation = symmetry != symmetry[anchor]
    classes = np.full(len(truth), -1)
    classes[is_placed] = np.select(
        [image != image[anchor], is_wrong_row | is_wrong_col, is_wrong_rotation],
        [WRONG_PUZZLE, WRONG_CELL, WRONG_ROTATION],
        CORRECT,
    )
    return classes


def _find_overlaps(truth: TruthLayout, predicted: Layout) -> _Overlaps:
    is_placed = predicted.puzzle >= 0
    keys = (truth.puzzle[is_placed].astype(np.int64) << _INDEX_BITS) | predicted.puzzle[is_placed]
    keys, pair_index = np.unique(keys, return_inverse=True)
    intersection_size = np.bincount(pair_index[~truth.is_surplus[is_placed]], minlength=len(keys))
    image, puzzle = np.divmod(keys, 1 << _INDEX_BITS)
    union_size = truth.count_pieces()[image] + predicted.count_pieces()[puzzle] - intersection_size
    return _Overlaps(image, puzzle, union_size, pair_index)


def _compute_displacements(truth: TruthLayout, predicted: Layout) -> _Displacements:
    is_placed = predicted.puzzle >= 0
    puzzle = predicted.puzzle[is_placed]
    is_mirrored = truth.is_mirrored[is_placed]
    sign = np.where(is_mirrored, -1, 1)  # mirroring reverses the columns and the rotations
    quarter_turns = (truth.quarter_turns[is_placed] - sign * predicted.quarter_turns[is_placed]) % 4
    row_offset, col_offset, max_shift = np.zeros((3, len(puzzle)), np.int64)
    symmetry = quarter_turns + 4 * is_mirrored
    for index in np.flatnonzero(np.bincount(symmetry)).tolist():
        mirror_count, rotation = divmod(index, 4)
        col = -predicted.col[is_placed] if mirror_count else predicted.col[is_placed]
        row, col = rotate_cells(predicted.row[is_placed], col, rotation)
        row = row - _broadcast_label_minimum(row, puzzle)
        col = col - _broadcast_label_minimum(col, puzzle)
        has_symmetry = symmetry == index
        row_offset[has_symmetry] = (row - truth.row[is_placed])[has_symmetry]
        col_offset[has_symmetry] = (col - truth.col[is_placed])[has_symmetry]
        # The Manhattan distance from the top left corner to the puzzle's nearest piece.
        max_shift[has_symmetry] = _broadcast_label_minimum(row + col, puzzle)[has_symmetry]
    is_valid_origin = (row_offset >= 0) & (col_offset >= 0) & (row_offset + col_offset <= max_shift)
    return _Displacements(is_mirrored, quarter_turns, row_offset, col_offset, is_valid_origin)


def _broadcast_label_minimum(coordinates: IntArray, labels: IntArray) -> IntArray:
    """Return, for each element, the minimum of the `coordinates` with the same label."""
    minima = np.full(labels.max(initial=0) + 1, 2 * MAX_GRID_EXTENT)
    np.minimum.at(minima, labels, coordinates)
    return minima[labels]


def _pack_with_value_ranks(labels: IntArray, values: IntArray) -> IntArray:
    """Return an int64 key for each (label, value). A value's rank fits where the value may not."""
    ranks = np.unique(values, return_inverse=True)[1]
    return (labels << _INDEX_BITS) | ranks


def _count_most_frequent(labels: IntArray, values: IntArray, label_count: int) -> IntArray:
    """Return the count of each label's most frequent value, shape (label_count,)."""
    keys, counts = np.unique(_pack_with_value_ranks(labels, values), return_counts=True)
    max_counts = np.zeros(label_count, np.int64)
    np.maximum.at(max_counts, keys >> _INDEX_BITS, counts)
    return max_counts
