"""Statistics of each component's boundary.

A complete image has four straight edges, whose sides have no good candidates.
"""

from typing import NamedTuple

import numpy as np

from distjig.assembly.state import (
    COL,
    ROTATION,
    ROW,
    AssemblyState,
    compute_bounding_boxes,
    get_component_sizes,
)
from distjig.core.arrays import FloatArray, IntArray
from distjig.core.geometry import COL_STEP, ROW_STEP, get_direction, get_piece, reduce_per_piece
from distjig.core.grouping import argmin_by_label
from distjig.core.layout import MAX_GRID_EXTENT

PRIOR_CELL_COUNT = (
    20  # pseudocount of occupied cells, so that one hole in a tiny bag has little weight
)
MIN_ENCLOSING_SIZE = 7  # pieces of the smallest component that can surround a cell
MIN_OPENNESS = 0.05
FILL_EXPONENT = 10  # a few empty cells in the bounding box already make a component open


class BoundaryStats(NamedTuple):
    """One row per component.

    Its edge in a direction is the grid line with the most unmatched sides that face this direction.
    """

    size: IntArray  # pieces
    extent: IntArray  # (component_count, 2): rows and columns of the bounding box
    straight_fraction: FloatArray  # (component_count, 4): sides on each edge, over the box's length
    closed_fraction: FloatArray  # the same, with each side weighted by its border probability
    # Expected numbers of unmatched sides off the edges with and without a neighbor in the bag.
    pending_match_count: FloatArray
    missing_neighbor_count: FloatArray

    @property
    def edge_length(self) -> IntArray:
        """The length of the bounding box's edge in each direction, shape (component_count, 4)."""
        return _get_edge_lengths(self.extent)

    @property
    def fill_fraction(self) -> FloatArray:
        """The fraction of the bounding box that is occupied."""
        fraction: FloatArray = self.size / self.extent.prod(1)
        return fraction

    @property
    def openness(self) -> FloatArray:
        """Near 0 for a full rectangle with four straight edges, and 1 for an irregular shape."""
        rectangularity = self.straight_fraction.min(1) * self.fill_fraction**FILL_EXPONENT
        openness: FloatArray = np.minimum(1 + MIN_OPENNESS - rectangularity, 1)
        return openness

    @property
    def incomplete_probability(self) -> FloatArray:
        """The probability that unplaced pieces which would complete a larger rectangle belong here.

        The longer the rows and columns are, the less likely such pieces complete one by chance.
        """
        openness = self.openness
        probability: FloatArray = np.maximum(
            openness, np.minimum(openness * self.extent.min(1), 0.5)
        )
        return probability


def estimate_hole_fraction(state: AssemblyState) -> float:
    """Return the fraction of the cells with four neighbors in one component that are empty."""
    side = np.flatnonzero(state.neighbor_side < 0)
    side = side[get_component_sizes(state)[get_piece(side)] >= MIN_ENCLOSING_SIZE]
    component, row, col, quarter_turns = state.poses[get_piece(side)].T.astype(np.int64)
    direction = get_direction(side, quarter_turns)
    row = row + np.take(ROW_STEP, direction)
    col = col + np.take(COL_STEP, direction)
    order = np.lexsort((row * 2 * MAX_GRID_EXTENT + col, component))
    faced_cells = np.stack([component, row, col])[:, order]
    # A hole is faced by four unmatched sides, which are consecutive after sorting.
    hole_count = (faced_cells[:, 3:] == faced_cells[:, :-3]).all(0).sum()
    interior_count = reduce_per_piece(np.logical_and, state.neighbor_side >= 0).sum()
    return float(hole_count / (hole_count + interior_count + PRIOR_CELL_COUNT))


def compute_boundary_stats(
    state: AssemblyState, label: IntArray, interior_probability: FloatArray
) -> BoundaryStats:
    """Return the statistics of the components of `state`.

    `label`, of shape (piece_count,), numbers them consecutively from 0. `interior_probability` has
    shape (side_count,).
    """
    low, high = compute_bounding_boxes(state, label)
    extent = high - low + 1
    side = np.flatnonzero(state.neighbor_side < 0)
    poses = state.poses[get_piece(side)]
    component = label[get_piece(side)]
    probability = interior_probability[side]
    direction = get_direction(side, poses[:, ROTATION])
    edge = 4 * component.astype(np.int64) + direction
    coordinate = np.where(direction % 2, poses[:, COL], poses[:, ROW]) + MAX_GRID_EXTENT
    line_keys, line, side_count = np.unique(
        edge * 2 * MAX_GRID_EXTENT + coordinate, return_inverse=True, return_counts=True
    )
    edge_line = argmin_by_label(line_keys // (2 * MAX_GRID_EXTENT), -side_count)
    is_on_edge = line == edge_line[edge]
    closed_count = np.bincount(edge, is_on_edge * (1 - probability))
    edge_length = _get_edge_lengths(extent)
    return BoundaryStats(
        size=np.bincount(label),
        extent=extent,
        straight_fraction=side_count[edge_line].reshape(-1, 4) / edge_length,
        closed_fraction=closed_count.reshape(-1, 4) / edge_length,
        pending_match_count=np.bincount(component, ~is_on_edge * probability),
        missing_neighbor_count=np.bincount(component, ~is_on_edge * (1 - probability)),
    )


def _get_edge_lengths(extent: IntArray) -> IntArray:
    """Return the lengths of the top, right, bottom and left edges of boxes of (rows, columns)."""
    return extent[:, [1, 0, 1, 0]]
