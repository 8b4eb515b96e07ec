"""The shift test, which separates images that are joined border to border.

Images with the same plain border match with high scores, but no higher than when one image is
shifted along the other. A true line of seams scores less when shifted, even in a low-texture region
where none of its matches has a margin.
"""

import numpy as np

from distjig.assembly.partition import Partition
from distjig.assembly.state import (
    COL,
    ROTATION,
    ROW,
    AssemblyState,
    compute_bounding_boxes,
    cut_seams,
)
from distjig.compatibility.descriptors import score_pairs
from distjig.config.parameters import FRAMING, SCORING, STITCHING
from distjig.core.arrays import BoolArray, FloatArray, IntArray
from distjig.core.geometry import get_direction, get_piece
from distjig.core.layout import MAX_GRID_EXTENT

SHIFT_CELLS = 4  # keeps JPEG's block grid aligned, so that block artifacts cannot decide the test


def split_false_joins(partition: Partition, state: AssemblyState) -> AssemblyState:
    """Cut the lines of seams that fail the shift test, until none is left."""
    margins = partition.compute_margins(state.neighbor_side)
    while (is_false_join := find_false_joins(partition, state, margins)).any():
        state = cut_seams(state.neighbor_side, is_false_join)
    return state


def find_false_joins(partition: Partition, state: AssemblyState, margins: FloatArray) -> BoolArray:
    """Return a mask, of shape (side_count,), of one side of each seam on a line that fails.

    A line is all seams of a component on one grid line. It fails if its mean margin is low, and a
    cyclic shift of the partners lowers its mean score by less than `min_shift_loss`.
    """
    side, line, position = _list_seam_lines(state)
    length = np.bincount(line)
    has_low_margin = np.bincount(line, margins[side] - STITCHING.confident_margin) < 0
    is_tested = (has_low_margin & (length >= SHIFT_CELLS))[line]
    order = np.argsort(line[is_tested] * 2 * MAX_GRID_EXTENT + position[is_tested])
    side = side[is_tested][order]
    line = line[is_tested][order]
    line_start = np.searchsorted(line, line)
    shift = np.where(length[line] > SHIFT_CELLS, SHIFT_CELLS, 1)  # a full cycle would be no shift
    shifted_index = line_start + (np.arange(len(side)) - line_start + shift) % length[line]
    partner = state.neighbor_side[side]
    descriptors = partition.descriptor_table
    loss = score_pairs(descriptors, side, partner)
    loss = loss - score_pairs(descriptors, side, partner[shifted_index])
    loss = loss.clip(SCORING.min_normalized_score, -SCORING.min_normalized_score)
    is_true_line = np.bincount(line, loss - FRAMING.min_shift_loss) >= 0
    is_false_join = np.zeros(len(state.neighbor_side), bool)
    is_false_join[side] = ~is_true_line[line]
    return is_false_join


def _list_seam_lines(state: AssemblyState) -> tuple[IntArray, IntArray, IntArray]:
    """Return each seam's right- or down-facing side, its line's index, and its position on it."""
    side = np.flatnonzero(state.neighbor_side >= 0)
    direction = get_direction(side, state.poses[get_piece(side), ROTATION])
    faces_right_or_down = direction % 3 > 0
    side = side[faces_right_or_down]
    axis = direction[faces_right_or_down] % 2  # 0 for a seam between rows, 1 between columns
    piece = get_piece(side)
    low, high = compute_bounding_boxes(state, state.component)
    extent = np.maximum(high - low + 1, 0)
    line_offset = np.cumsum(extent).reshape(-1, 2) - extent - low  # by component and axis
    row = state.poses[piece, ROW]
    col = state.poses[piece, COL]
    line = line_offset[state.component[piece], axis] + np.where(axis, col, row)
    return side, line, np.where(axis, row, col)
